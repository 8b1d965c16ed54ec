"""Finds a configuration's model, and builds it with weights under which attention matters."""

from __future__ import annotations

import importlib
import inspect
from copy import deepcopy
from typing import Any

import torch
from transformers import PreTrainedModel

from .configs import Settings

_MOST_WEIGHTS = 110_000_000
# Heads that generate come first, as they bring the caches with them.
_ENDINGS = "ForConditionalGeneration", "ForCausalLM", "LMHeadModel", "Model"


def model_classes(config_class: Any) -> list[Any]:
    """The models that take this configuration, best first."""
    module = importlib.import_module(
        config_class.__module__.replace(".configuration_", ".modeling_")
    )
    classes = [
        member
        for member in vars(module).values()
        if isinstance(member, type)
        and issubclass(member, PreTrainedModel)
        and member.__module__ == module.__name__
        and "PreTrainedModel" not in member.__name__
        and member.config_class is config_class
    ]
    stem = config_class.__name__.removesuffix("Config")

    def rank(kind: type) -> tuple[int, int]:
        ending = kind.__name__.removeprefix(stem)
        order = [ending == e for e in _ENDINGS] + [ending.startswith("For"), True]
        # An encoder-decoder's causal head, or an encoder's, leaves most of it out.
        if ending in _ENDINGS[1:3] and any("MaskedLM" in c.__name__ for c in classes):
            return len(_ENDINGS), 0
        return order.index(True), len(ending)

    return sorted(classes, key=rank)


def build(model_class: Any, settings: Settings, implementation: str) -> Any:
    def construct() -> Any:
        config = model_class.config_class.from_dict(deepcopy(settings))
        return model_class._from_config(
            config, attn_implementation=implementation, dtype=torch.float32
        )

    if implementation == "eager":
        with torch.device("meta"):
            if (count := construct().num_parameters()) > _MOST_WEIGHTS:
                raise MemoryError(f"{count} weights")
    torch.manual_seed(0)
    model = construct().eval()
    _randomise(model)
    return model


def attention_layers(model: Any) -> set[type]:
    """The classes of the layers that look their attention function up by name."""
    kinds = {type(module) for module in model.modules()}
    codes = {kind: inspect.unwrap(kind.forward).__code__ for kind in kinds}
    return {
        kind
        for kind, code in codes.items()
        if "ALL_ATTENTION_FUNCTIONS" in code.co_names
        # One that uses `getattr` on the table always gets its eager function.
        and ("get_interface" in code.co_names or "getattr" not in code.co_names)
    }


def _randomise(model: Any) -> None:
    """Scores spread over a few units, and no gate, sink or bias is left at zero."""
    for module in model.modules():
        for weight in module.parameters(recurse=False):
            if not weight.is_floating_point() or not weight.numel():
                continue
            noise = torch.randn_like(weight)
            if weight.squeeze().ndim < 2 and not isinstance(module, torch.nn.Linear):
                weight.data = weight.nan_to_num().clamp(-5, 5)
                is_a_gain = 1e-3 < weight.min() == weight.max() < 0.1  # to be multiplied up
                weight.data += 0.3 * noise * (weight if is_a_gain else 1)
            elif isinstance(module, torch.nn.Embedding):
                weight.data = 0.5 * noise
            elif isinstance(module, torch.nn.modules.conv._ConvNd):
                weight.data = noise * weight[0].numel() ** -0.5
            else:
                weight.data = noise * weight.shape[-1] ** -0.5
