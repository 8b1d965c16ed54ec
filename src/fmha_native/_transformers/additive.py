"""Eager's additive masks, which hide a key by the dtype's least number."""

from __future__ import annotations

import torch
from torch import Tensor

_LEAST_TO_SKIP = 128
_LEAST_TO_HIDE = 1000
_USUAL_SCORE = 8


def restated(
    query: Tensor, mask: Tensor, bias: Tensor | None, has_sinks: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    """A query, mask and bias with the same result, but right gradients and tiles to skip."""
    if not has_sinks and _may_saturate_gradients(mask):
        query, mask, bias = _level_hidden_rows(query, mask, bias)
    if _hides_whole_tiles(mask):
        return query, _keys_with_weight(mask), mask if bias is None else bias + mask
    return query, mask, bias


def _may_saturate_gradients(mask: Tensor) -> bool:
    """float16's least number leaves the scores their digits, as kernels add in float32."""
    wide = mask.is_floating_point() and mask.dtype != torch.float16
    return torch.is_grad_enabled() and wide and mask.shape[-1] > 0


def _level_hidden_rows(
    query: Tensor, mask: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Lifts rows that hide every key by a large number, as their LSE would keep too few digits for
    the backward pass. Where that number swallows the scores, the keys still weigh alike."""
    largest = mask.detach().amax(-1, keepdim=True).nan_to_num(neginf=0)
    precision = torch.finfo(torch.promote_types(query.dtype, torch.float32)).eps
    swallowed = largest < -_USUAL_SCORE / precision
    bias = None if bias is None else torch.where(swallowed, 0, bias)
    lifted = mask - torch.where(largest < -_LEAST_TO_HIDE, largest, 0)
    return torch.where(swallowed, 0, query), lifted, bias


def _hides_whole_tiles(mask: Tensor) -> bool:
    """Whether an additive mask may be worth restating as booleans, by which kernels skip work."""
    shared = mask.is_floating_point() and mask.ndim == 4 and mask.shape[1] == 1
    return shared and mask.shape[2] >= _LEAST_TO_SKIP and mask.shape[3] >= _LEAST_TO_SKIP


def _keys_with_weight(mask: Tensor) -> Tensor:
    """Eager hides by a finite number, so a row that hides every key weighs them all."""
    return ~(mask < mask.amax(-1, keepdim=True) + torch.finfo(mask.dtype).min / 2)
