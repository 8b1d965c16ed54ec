"""The drop-in function's usual call, which needs no conversion and which nothing watches.

Each step of the general way takes about as long as a small kernel.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import fmha_native as fm

from ._autograd import Attention
from ._layout import empty_in_order_of
from ._watchers import is_thread_watched

_autocasts, _records = torch._C._is_any_autocast_enabled, torch.is_grad_enabled


def attend_directly(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: Any, grouped: bool
) -> Tensor | None:
    """None if the general way is needed, if only to say what is wrong."""
    if not type(q) is type(k) is type(v) is Tensor or is_thread_watched() or _autocasts():
        return None
    if not (scale is None or type(scale) is float) or q.dtype is not k.dtype or q.itemsize == 1:
        return None
    bias = None
    if mask is not None:
        if type(mask) is not Tensor or mask.requires_grad:
            return None
        if mask.dtype is not torch.bool:  # the library refuses a bias of integers
            mask, bias = None, mask
    # The library refuses any other broadcast, and any tensor that is not plain memory.
    try:
        (batch, heads, rows, _), (kv_batch, kv_heads, _, _) = q.shape, k.shape
        if batch != kv_batch or not (grouped or heads == kv_heads) or not rows or v.ndim != 4:
            return None
        out = None if q.is_contiguous() else empty_in_order_of(q, (batch, heads, rows, v.size(3)))
        if not (q.requires_grad or k.requires_grad or v.requires_grad) or not _records():
            return fm.attention(
                q, k, v, mask=mask, bias=bias, causal=causal, scale=scale, align="top_left", out=out
            )

        def compute() -> Any:
            return fm.attention(
                q, k, v, mask=mask, bias=bias, causal=causal, scale=scale, align="top_left",
                out=out, return_lse=True,
            )  # fmt: skip

        options = None, causal, scale, None, "top_left", "bhsd", 0.0, None
        return Attention.record(compute, q, k, v, mask, bias, *options)[0]  # type: ignore[no-any-return]
    except fm.DeviceError:
        raise
    except (TypeError, ValueError, RuntimeError):
        return None
