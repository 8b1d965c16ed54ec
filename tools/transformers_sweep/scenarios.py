"""The ways a model is run: padded or not, packed, and with caches."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from .inputs import BATCH, Inputs

Scenario = Callable[[Any], list[Tensor]]

_SEQUENCES = "input_ids", "inputs_embeds", "input_features", "input_values", "flattened_patches"
_POOLED = "pooler_output", "text_embeds", "logits_per_image", "logits_per_text", "logits_per_video"


def scenarios(model: Any, inputs: Inputs, generate: bool) -> Iterator[tuple[str, Scenario]]:
    names = inspect.signature(model.forward).parameters
    yield "unpadded", partial(_forward, inputs)
    padded = {side: inputs | _masks(inputs, names, side) for side in ("right", "left")}
    for side, arguments in padded.items():
        if _masks(inputs, names, side):
            yield f"padded {side}", partial(_forward, arguments)
    if set(inputs) == {"input_ids"} and "position_ids" in names:
        places = torch.arange(inputs["input_ids"].shape[1]).remainder(10)[None]
        packed = {"input_ids": inputs["input_ids"][:1], "position_ids": places, "use_cache": False}
        yield "packed", partial(_forward, packed)
    if "logits_to_keep" in names:
        yield "last logits", partial(_forward, inputs | {"logits_to_keep": 3})
    for label, arguments in ("unpadded", inputs), ("padded", padded["left"]):
        if cache := next((name for name in ("cache", "past_key_values") if name in names), None):
            yield f"continued, {label}", partial(_continue, arguments, cache)
        if generate and model.can_generate():
            for kind in "dynamic", "static":
                yield f"{kind} cache, {label}", partial(_generate, arguments, kind)


def _masks(inputs: Inputs, names: Any, side: str) -> Inputs:
    def mask(length: int) -> Tensor:
        seen = torch.arange(length) < torch.tensor([[length], [length - max(length // 5, 1)]])
        return (seen if side == "right" else seen.flip(1)).long()

    masks = {}
    if main := next((name for name in _SEQUENCES if name in inputs), None):
        shape = inputs[main].shape
        if main == "input_ids" or shape[0] == BATCH:
            masks["attention_mask"] = mask(max(shape[1:]) if main in _SEQUENCES[2:4] else shape[1])
    for name in "decoder_input_ids", "qformer_input_ids", "encoder_hidden_states":
        if name in inputs:
            masks[name.split("_")[0] + "_attention_mask"] = mask(inputs[name].shape[1])
    if "input_features_mask" in inputs and "input_ids" not in inputs:
        masks["input_features_mask"] = mask(inputs["input_features_mask"].shape[1]).bool()
    if "pixel_values" in inputs:
        height, width = inputs["pixel_values"].shape[-2:]
        masks["pixel_mask"] = mask(width)[:, None].expand(-1, height, -1)
    return {name: value for name, value in masks.items() if name in names}


def _forward(arguments: Inputs, model: Any) -> list[Tensor]:
    return _real_positions(model(**deepcopy(arguments)), arguments)


def _continue(arguments: Inputs, cache_name: str, model: Any) -> list[Tensor]:
    """A prefix, then five more tokens at once, then one."""
    prefix = "decoder_" if "decoder_input_ids" in arguments else ""
    tokens, mask = f"{prefix}input_ids", f"{prefix}attention_mask"
    length = arguments[tokens].shape[1]
    cache, results = None, []
    for start, stop in (0, length - 6), (length - 6, length - 1), (length - 1, length):
        step = dict(arguments) if prefix or not start else {}
        for name in {"mm_token_type_ids", "token_type_ids"} & set(step):
            step[name] = step[name][:, :stop]
        step[tokens] = arguments[tokens][:, start:stop]
        if mask in arguments:
            step[mask] = arguments[mask][:, :stop]
        output = model(**step, **{cache_name: cache}, use_cache=True)
        cache = output[cache_name]
        results += _real_positions(output, step)
    return results


def _generate(arguments: Inputs, cache: str, model: Any) -> list[Tensor]:
    options: Any = {"max_new_tokens": 2, "do_sample": False, "cache_implementation": cache}
    options |= {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    options |= {"pad_token_id": 0, "decoder_start_token_id": 1}
    config = GenerationConfig(**options)  # type: ignore[no-untyped-call]
    output = model.generate(**deepcopy(arguments), generation_config=config)
    return list(output.logits)


def _real_positions(output: Any, arguments: Inputs) -> list[Tensor]:
    """The floating-point results, less the rows that stand for padding."""
    if isinstance(output, Mapping):
        masks = [mask for name, mask in arguments.items() if name.endswith("attention_mask")]
        # A pooler reads the first position, whether or not it is padding.
        first_is_real = all(mask[:, 0].all() for mask in masks)
        output = [
            part
            for name, part in output.items()
            if (first_is_real or name not in _POOLED) and not name.endswith("attentions")
        ]
    if isinstance(output, list | tuple):
        return [tensor for part in output for tensor in _real_positions(part, arguments)]
    if not isinstance(output, Tensor) or not output.is_floating_point():
        return []
    masks = [mask for name, mask in arguments.items() if name.endswith("attention_mask")]
    masks += [mask[:, 1:] for mask in masks]  # some models give nothing for the first token
    if "encoder_attention_mask" in arguments and "attention_mask" in arguments:
        # Others put the encoder's states before their own.
        masks.append(
            torch.cat([arguments["encoder_attention_mask"], arguments["attention_mask"]], 1)
        )
    if output.ndim > 2 and (codebooks := len(output) // BATCH) > 1:
        masks = [mask.repeat_interleave(codebooks, 0) for mask in masks]
    rows = next(
        (mask for mask in masks if output.ndim > 2 and mask.shape == output.shape[:2]), None
    )
    return [output if rows is None else output[rows.bool()]]
