"""Results that lie in memory as an argument does, so that splitting and merging heads is free."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor


def axis_order(tensor: Tensor) -> list[int]:
    """From the outermost in memory to the innermost.

    Axes that take no room keep their place, and so do the channels, as in torch's results.
    """
    shape, strides = tensor.shape, tensor.stride()
    order = list(range(len(shape)))
    places = [axis for axis in order[:-1] if shape[axis] > 1 and strides[axis] > 0]
    # The compiler cannot trace `sorted` over symbolic strides.
    for count, inner in enumerate(places):
        for outer in places[:count]:
            if strides[order[outer]] < strides[order[inner]]:
                order[outer], order[inner] = order[inner], order[outer]
    return order


def _is_bshd(tensor: Tensor) -> bool:
    batch, head, token, channel = tensor.stride()
    return batch >= token > head > channel == 1


def empty_in_order_of(
    like: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None
) -> Tensor:
    if like.is_contiguous():
        return like.new_empty(shape, dtype=dtype)
    dtype = dtype or like.dtype
    if type(like) is Tensor and like.ndim == 4 and shape == like.shape and _is_bshd(like):
        return torch.empty_like(like, dtype=dtype)  # several times as quick
    return torch.empty_permuted(shape, axis_order(like), dtype=dtype, device=like.device)


def heads_first(tensor: Tensor, layout: str) -> Tensor:
    """A view in "bhsd" order, and the way back."""
    return tensor.transpose(-3, -2) if layout == "bshd" and tensor.ndim > 2 else tensor


def lse_shape(out: Tensor, layout: str) -> Sequence[int]:
    return heads_first(out, layout).shape[:-1]
