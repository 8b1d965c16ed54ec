"""`fm.merge` as a torch operator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import fmha_native as fm

from ._layout import empty_in_order_of, heads_first, lse_shape
from ._library import LIBRARY, Compute, Recording, define
from ._vmap import samples_first


def _run(outs: Sequence[Tensor], lses: Sequence[Tensor], layout: Any) -> tuple[Tensor, Tensor]:
    out = empty_in_order_of(outs[0], outs[0].shape)
    return out, fm.merge(outs, lses, layout=layout, out=out)[1]


def _empty(outs: Sequence[Tensor], lses: Sequence[Tensor], layout: str) -> tuple[Tensor, Tensor]:
    out = empty_in_order_of(outs[0], outs[0].shape)
    dtype = torch.promote_types(out.dtype, torch.float32)
    return out, out.new_empty(lse_shape(out, layout), dtype=dtype)


class _Merge(Recording):
    @staticmethod
    def forward(ctx: Any, compute: Compute, layout: str, *parts: Tensor) -> Any:
        out, lse = compute()
        ctx.save_for_backward(out, lse, *parts)
        ctx.layout = layout
        return out, lse

    @staticmethod
    def backward(ctx: Any, dout: Tensor, dlse: Tensor) -> Any:
        out, lse, *parts = ctx.saved_tensors
        count = len(parts) // 2
        out, dout = (heads_first(x, ctx.layout).to(lse.dtype) for x in (out, dout))
        lse = lse.masked_fill(lse == -torch.inf, 0)
        douts, dlses = [], []
        for part, part_lse in zip(parts[:count], parts[count:], strict=True):
            # An ignored row may hold anything, and so may its `dout`.
            is_ignored = (part_lse == -torch.inf)[..., None]
            own_dout = dout.masked_fill(is_ignored, 0)
            gap = heads_first(part, ctx.layout).masked_fill(is_ignored, 0) - out
            weight = (part_lse - lse).exp()
            douts.append(heads_first(weight[..., None] * own_dout, ctx.layout))
            dlses.append(weight * ((own_dout * gap).sum(-1) + dlse))
        return None, None, *douts, *dlses


def _record(compute: Compute, outs: Sequence[Tensor], lses: Sequence[Tensor], layout: str) -> Any:
    return _Merge.record(compute, layout, *outs, *lses)


def _over_samples(
    info: Any, axes: Sequence[Any], outs: Sequence[Tensor], lses: Sequence[Tensor], layout: str
) -> Any:
    """Rows are independent, so the samples join the first axis."""
    outs, lses = (
        [samples_first(x, axis, info.batch_size) for x, axis in zip(parts, own, strict=True)]
        for parts, own in zip((outs, lses), axes, strict=False)
    )
    if outs[0].ndim < 5:
        return merge(outs, lses, "bhsd" if outs[0].ndim == 3 else layout), 0
    results = merge([x.flatten(0, 1) for x in outs], [x.flatten(0, 1) for x in lses], layout)
    return tuple(x.unflatten(0, outs[0].shape[:2]) for x in results), 0


merge = define(
    "_merge(Tensor[] outs, Tensor[] lses, str layout) -> (Tensor, Tensor)", _run, _empty, _record
)
torch.library.register_vmap(merge, _over_samples, lib=LIBRARY)
