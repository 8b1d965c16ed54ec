"""The masks that models get under our name."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from transformers.masking_utils import causal_mask_function, prepare_padding_mask, sdpa_mask
from transformers.utils.import_utils import is_tracing

from .carriers import lazy_mask, traced_mask
from .models import Habits, habits
from .naming import refusal
from .rules import Grid, visibility_by
from .visibility import Visibility, with_padding


def make_mask(*arguments: Any, **options: Any) -> Tensor | None:
    config = options.get("config")
    model = Habits(*_habits(type(config)))
    if model.refusal:
        raise refusal(model.name, model.refusal)
    # A causal mask is left out only where the layers' function can restore it.
    square_or_one_row = options.get("q_length", 0) in (1, options.get("kv_length"))
    if not (square_or_one_row and model.causal_flags and not overrides_causality(config)):
        options["allow_is_causal_skip"] = False
    if model.boolean_masks and not _may_encode_nothing(options):
        is_known = not arguments and "q_length" in options  # older releases give positions
        return _boolean_mask(options) if is_known else sdpa_mask(*arguments, **options)
    mask: Tensor | None = sdpa_mask(*arguments, **options)
    if mask is None:
        return None
    dtype = options.get("dtype", torch.float32)
    return torch.where(mask, mask.new_zeros((), dtype=dtype), torch.finfo(dtype).min)


def overrides_causality(config: object) -> bool:
    """With these options a model's masks and its layers' `is_causal` flags can disagree."""
    settings = getattr(config, "__dict__", {})
    return settings.get("is_causal") is not None or bool(
        settings.get("use_bidirectional_attention")
    )


def _may_encode_nothing(options: dict[str, Any]) -> bool:
    """Eager averages over a source that is all padding, and poolers and decoders read that."""
    padding = options.get("attention_mask")
    if padding is None or "allow_is_bidirectional_skip" not in options:
        return False
    return is_tracing(padding) or not padding.any(-1).all()


def _boolean_mask(options: dict[str, Any]) -> Tensor | None:
    """What "sdpa" would get, but with lengths and ranges wherever they say the same."""
    grid = Grid(**{name: options[name] for name in Grid._fields if name in options})
    shape = grid.batch_size, 1, grid.q_length, grid.kv_length
    sample = torch.empty(0, device=grid.device)
    is_real = not (
        is_tracing(sample) or sample.is_meta or torch._C._are_functorch_transforms_active()
    )
    is_recorded = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    visibility = None if is_recorded else _visibility(options, grid, is_real)
    if visibility is None:
        return sdpa_mask(**options)
    if is_real and _goes_without_saying(visibility, options, grid):
        return None
    if grid.q_length == 1:
        visibility = _for_decode(visibility, grid)
    if is_real:
        return lazy_mask(visibility, shape, grid.device)
    entries: Tensor | None = sdpa_mask(**options)
    return None if entries is None else traced_mask(visibility, entries)


def _visibility(options: dict[str, Any], grid: Grid, may_read: bool) -> Visibility | None:
    padding = options.get("attention_mask")
    if options.get("use_vmap") or not (grid.q_length and grid.kv_length):
        return None
    if padding is not None and (padding.ndim != 2 or padding.shape[0] != grid.batch_size):
        return None
    visibility = visibility_by(options.get("mask_function", causal_mask_function), grid)
    if visibility is None or padding is None:
        return visibility
    padded: Any = prepare_padding_mask(padding.bool(), grid.kv_length, grid.kv_offset)
    real = padded[:, grid.kv_offset : grid.kv_offset + grid.kv_length]
    return with_padding(visibility, real, may_read)


def _goes_without_saying(visibility: Visibility, options: dict[str, Any], grid: Grid) -> bool:
    """Whether the model lets us return no mask, and its layers then see the same keys."""
    if grid.kv_length >= (options.get("local_size") or grid.kv_length + 1):
        return False
    if any(isinstance(x, Tensor) for x in visibility):
        return False
    if not visibility.causal:
        return bool(options.get("allow_is_bidirectional_skip"))
    is_last = visibility.q_offset == grid.kv_length - grid.q_length
    return bool(is_last and options.get("allow_is_causal_skip", True))


def _for_decode(visibility: Visibility, grid: Grid) -> Visibility:
    """With no number that changes from step to step, for which a compiler would start again."""
    plain = visibility.without_positions(1, grid.kv_length, grid.device)
    if visibility.window_left is not None or visibility.key_ranges is not None:
        return plain
    stops = plain.key_ranges[:, 0, 0, 0, 1].clamp(0, grid.kv_length)  # type: ignore[index]
    return plain._replace(key_ranges=None, kv_eff_lens=stops.expand(grid.batch_size).contiguous())


# It reads source, which the compiler must not trace.
@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _habits(kind: type) -> tuple[Any, ...]:
    return tuple(habits(kind))
