"""Guesses at a model's inputs, from the names of its arguments and from its configuration."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterator
from typing import Any

import torch

from .special_cases import INPUTS

Inputs = dict[str, Any]

BATCH, LENGTH = 2, 24
_MOST_GUESSES = 24


def guesses(model: Any) -> Iterator[Inputs]:
    """Sets of arguments, the fullest first. Those that "eager" cannot run are simply wrong."""
    torch.manual_seed(1)
    names = inspect.signature(model.forward).parameters
    special = INPUTS.get(type(model).__name__, dict)()
    for given in _plain_guesses(model, names):
        given |= special
        yield given | _other_required(model, given, names)
    if special:
        yield special


def _plain_guesses(model: Any, names: Any) -> Iterator[Inputs]:
    text, media = _text(model, names), [_images(model, names), _sounds(model, names)]
    series = _series(model.config, names)
    for images, sounds in itertools.islice(_choices(*media), _MOST_GUESSES):
        given = {k: v for k, v in (text | images | sounds | series).items() if k in names}
        if "input_ids" in given and (images or sounds):
            yield from _with_placeholders(model, given, names)
        if given:
            yield given
    decodes = getattr(model.config, "add_cross_attention", True)
    if text and decodes and "encoder_hidden_states" in names:
        sizes = "encoder_hidden_size", "cross_attention_hidden_size", "hidden_size", "d_model"
        states = torch.randn(BATCH, LENGTH - 7, setting(model.config, *sizes, default=64))
        yield text | {"encoder_hidden_states": states}
    if not text:
        first = next(iter(names))
        width = setting(model.config, "hidden_size", "d_model", default=64)
        for size in width, *_first_widths(model):
            for shape in (BATCH, LENGTH, size), (BATCH, size, LENGTH):
                yield {first: torch.randn(shape)}


def setting(config: Any, *names: str, default: Any = None) -> Any:
    """The first of these that the configuration, or else any part of it, has."""
    configs = [config]
    for each in configs:
        for name in names:
            if (value := getattr(each, name, None)) is not None:
                return value
        configs += [p for key in each.sub_configs if (p := getattr(each, key, None)) is not None]
    return default


def _first_widths(model: Any) -> list[int]:
    """One of the first layers must take the input, so it knows the input's width."""
    kinds = torch.nn.Linear | torch.nn.Conv1d
    layers = [module for module in model.modules() if isinstance(module, kinds)]
    return list(dict.fromkeys(layer.weight.shape[1] for layer in layers[:2]))


def _other_required(model: Any, given: Inputs, names: Any) -> Inputs:
    """Masks that hide nothing, and hidden states, where such arguments have no default."""
    if not given:
        return {}
    shape = next(iter(given.values())).shape
    width = setting(model.config, "hidden_size", "d_model", default=64)
    missing = [n for n, p in names.items() if p.default is p.empty and p.kind != p.VAR_KEYWORD]
    return {
        name: torch.ones(shape[:2], dtype=torch.bool)
        if "mask" in name
        else torch.randn(BATCH, LENGTH, width)
        for name in missing
        if name not in given and name != "args"
    }


def _choices(images: list[Inputs], sounds: list[Inputs]) -> Iterator[tuple[Inputs, Inputs]]:
    yield from ((image, {}) for image in images)
    yield from (({}, sound) for sound in sounds)
    yield {}, {}


def _tokens(*shape: int) -> torch.Tensor:
    return torch.randint(4, 30, shape)


def _text(model: Any, names: Any) -> Inputs:
    text: Inputs = {}
    books = (
        getattr(model.config, "num_codebooks", 1) if "musicgen" in model.config.model_type else 1
    )
    if "input_ids" in names:
        limit = setting(model.config, "max_position_embeddings", default=0)
        text["input_ids"] = _tokens(BATCH * books, min(LENGTH, limit) if limit > 0 else LENGTH)
        text["qformer_input_ids"] = _tokens(BATCH, LENGTH)
        text["bbox"] = torch.randint(0, 100, (BATCH, LENGTH, 4)).sort().values
    elif "inputs_embeds" in names and not {"pixel_values", "input_features"} & set(names):
        width = setting(model.config, "hidden_size", "d_model", default=64)
        text["inputs_embeds"] = torch.randn(BATCH, LENGTH, width)
    text["decoder_input_ids"] = _tokens(BATCH, LENGTH - 4)
    text["query_embeds"] = torch.randn(
        BATCH, LENGTH, setting(model.config, "hidden_size", default=64)
    )
    return {name: value for name, value in text.items() if name in names}


def _side(size: Any) -> tuple[int, int]:
    if isinstance(size, dict):
        return size["height"], size["width"]
    return (size, size) if isinstance(size, int) else (size[-2], size[-1])


def _images(model: Any, names: Any) -> list[Inputs]:
    first = next(iter(names))
    config = getattr(model.config, "vision_config", None) or model.config
    name = next((n for n in ("pixel_values", "pixel_values_videos") if n in names), None)
    if "grid_thw" in names:
        name = first
    if "flattened_patches" in names:
        patches = torch.randn(BATCH, LENGTH, 2 + setting(config, "patch_embed_hidden_size"))
        patches[..., :2] = torch.randint(1, 5, (BATCH, LENGTH, 2))
        return [{"flattened_patches": patches}]
    if name is None:
        return []
    channels = setting(config, "num_channels", "in_channels", "in_chans", default=3)
    height, width = _side(setting(config, "image_size", "crop_size", "img_size", default=128))
    patch = setting(config, "patch_size", default=16)
    patch = patch if isinstance(patch, int) else patch[-1]
    area, frames = channels * patch * patch, setting(config, "temporal_patch_size", default=1)

    if grid := next((n for n in ("image_grid_thw", "grid_thw") if n in names), None):
        side = 4 if setting(config, "spatial_merge_size", "merge_size", default=2) != 3 else 6
        count, sizes = BATCH * side * side, torch.tensor([[1, side, side]] * BATCH)
        merges = torch.full((BATCH,), 2)
        shapes = [(count, area * frames), (count, area), (count, channels, patch, patch)]
        shapes += [(count, 2 * area)]
        return [
            {
                name: torch.randn(shape),
                grid: sizes,
                "merge_sizes": merges,
                "image_merge_sizes": merges,
            }
            for shape in [*shapes, (1, count, channels, patch, patch)]
        ]
    if "target_sizes" in names:
        strip = torch.randn(1, channels, patch, BATCH * 16 * patch)
        return [{name: strip, "target_sizes": torch.tensor([[4, 4]] * BATCH, dtype=torch.int32)}]
    if "spatial_shapes" in names:
        extra = {"spatial_shapes": torch.tensor([[4, 4], [4, 2]])}
        extra["pixel_attention_mask"] = (torch.arange(16) < torch.tensor([[16], [8]])).long()
        return [{name: torch.randn(BATCH, 16, area), **extra}]
    if where := next((n for n in ("image_position_ids", "pixel_position_ids") if n in names), None):
        places = torch.cartesian_prod(torch.arange(6), torch.arange(6)).repeat(BATCH, 1, 1)
        places[1, 18:] = -1
        return [{name: torch.rand(BATCH, 36, size), where: places} for size in (area, 9 * area)]

    frames = setting(config, "num_frames", "frames_per_clip", "max_num_tiles", default=2)
    extra = {"image_sizes": torch.tensor([[height, width]] * BATCH)}
    if "aspect_ratio_ids" in names:
        extra["aspect_ratio_ids"] = torch.ones(BATCH, 1, dtype=torch.long)
        extra["aspect_ratio_mask"] = (torch.arange(frames) < 2).long().expand(BATCH, 1, -1)
        return [{name: torch.randn(BATCH, 1, frames, channels, height, width), **extra}]
    leads = [(BATCH,), (BATCH, frames), (BATCH, 1)]
    images = [{name: torch.randn(*lead, channels, height, width)} for lead in leads]
    images.append({name: torch.randn(BATCH, (height // patch) * (width // patch), area)})
    return images + [image | extra for image in images if "image_sizes" in names]


def _sounds(model: Any, names: Any) -> list[Inputs]:
    config = getattr(model.config, "audio_config", None) or model.config
    bins = setting(
        config,
        *("num_mel_bins", "feature_projection_input_dim", "input_feat_per_channel"),
        *("input_feat_size", "feature_size", "input_dim", "input_size"),
        default=80,
    )
    sounds: list[Inputs] = []
    if "input_values" in names:
        shapes = (
            (BATCH, 8000),
            (BATCH, 1, 19200),
            (BATCH, setting(config, "max_length", default=1), bins),
        )
        sounds += [{"input_values": torch.randn(shape)} for shape in shapes]
    if "input_features" in names:
        whole = 2 * setting(config, "max_source_positions", default=100)
        for frames, shape in (200, (200, bins)), (200, (bins, 200)), (whole, (bins, whole)):
            mask = torch.ones(BATCH, frames, dtype=torch.bool)
            masks = dict.fromkeys(("input_features_mask", "feature_attention_mask"), mask)
            sounds.append({"input_features": torch.randn(BATCH, *shape), **masks})
        sounds.append({"input_features": torch.randn(BATCH, 1, 256, bins)})
        mask = torch.ones(BATCH, 200, dtype=torch.bool)
        for size in 128, *_first_widths(model):
            sounds.append(
                {"input_features": torch.randn(BATCH, 200, size), "input_features_mask": mask}
            )
        if "feature_lens" in names:
            lengths = torch.tensor([200, 130])
            sounds.append({"input_features": torch.randn(bins, 330), "feature_lens": lengths})
    return sounds


def _series(config: Any, names: Any) -> Inputs:
    if "past_values" not in names:
        return {}
    length = config.context_length
    if "past_time_features" in names:
        length += max(config.lags_sequence)
        future, features = config.prediction_length, config.num_time_features
        return {
            "past_values": torch.randn(BATCH, length),
            "past_observed_mask": torch.ones(BATCH, length),
            "past_time_features": torch.randn(BATCH, length, features),
            "future_values": torch.randn(BATCH, future),
            "future_time_features": torch.randn(BATCH, future, features),
        }
    if hasattr(config, "num_input_channels"):
        return {"past_values": torch.randn(BATCH, length, config.num_input_channels)}
    padding = (torch.arange(length) < torch.tensor([[0], [length // 2]])).long()
    return {
        "past_values": torch.randn(BATCH, length),
        "past_values_padding": padding,
        "freq": torch.zeros(BATCH, 1, dtype=torch.long),
    }


def _with_placeholders(model: Any, given: Inputs, names: Any) -> Iterator[Inputs]:
    """Puts as many placeholders into the text as the model makes features of the other input."""
    kind = "audio" if {"input_features", "input_values"} & set(given) else "image"
    token = setting(model.config, f"{kind}_token_id", f"{kind}_token_index")
    encode = getattr(model, f"get_{kind}_features", None)
    encode = encode or getattr(model.base_model, f"get_{kind}_features", None)
    if token is None or encode is None:
        return
    try:
        wanted = inspect.signature(encode).parameters
        features = encode(**{name: value for name, value in given.items() if name in wanted})
        features = getattr(features, "pooler_output", features)
        counts = [part[..., 0].numel() for part in features]
    except Exception:
        return
    if len(counts) != BATCH:
        counts = [sum(counts) // BATCH, sum(counts) - sum(counts) // BATCH]
    tokens = _tokens(BATCH, max(counts) + LENGTH)
    for row, count in zip(tokens, counts, strict=True):
        row[8 : 8 + count] = token
    types = {
        n: (tokens == token).long() for n in ("mm_token_type_ids", "token_type_ids") if n in names
    }
    yield given | types | {"input_ids": tokens}
