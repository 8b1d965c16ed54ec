"""Attention over a sequence that the ranks of a `torch.distributed` group hold in slices."""

from __future__ import annotations

from typing import Any, Literal

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.function import once_differentiable

from .._arguments import main_array
from .checks import DIFFERENTIABLE, checked_ring, facts_of
from .messages import require_agreement
from .passes import Ring


def ring_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    group: dist.ProcessGroup | None = None,
    order: Literal["contiguous", "zigzag"] = "contiguous",
    **options: Any,
) -> Tensor | Any:
    """This rank's slice of attention over the whole sequence. Every rank of `group` must call it.

    Rank r of n holds the r-th of n equal slices. With `order="zigzag"`, which balances causal work,
    it holds pieces r and 2n - 1 - r of 2n, end to end.

    `options` are `scale`, `causal`, `window`, `align`, `alibi_slopes`, `softcap`, `sinks`,
    `dropout`, `seed`, `layout`, `return_lse`, and `seqstart_q` for packed documents. They describe
    the whole sequence. A call that any rank refuses, or on which ranks differ, raises on all.

    >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    >>> q = torch.randn(1, 8, 100, 64)  # this rank's positions
    >>> ring_attention(q, q, q, causal=True, order="zigzag").shape
    torch.Size([1, 8, 100, 64])
    >>> dist.destroy_process_group()
    """
    if torch.compiler.is_compiling():
        run = torch.compiler.disable(ring_attention)  # type: ignore[no-untyped-call]
        return run(q, k, v, group=group, order=order, **options)
    if dist.get_rank(group) < 0:
        raise ValueError("this process is not in the group")
    try:
        inputs = main_array("q", q), main_array("k", k), main_array("v", v)
        ring, sinks = checked_ring(*inputs, group, order, options)
    except Exception as error:
        require_agreement(group, {}, error)
        raise
    require_agreement(group, facts_of(ring, *inputs, sinks))
    out, lse = _RingAttention.apply(ring, *inputs, sinks)  # type: ignore[no-untyped-call]
    return (out, lse) if options.get("return_lse") else out


class _RingAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, ring: Ring, *inputs: Any) -> Any:
        results = ring.forward(*inputs)
        ctx.save_for_backward(*results, *inputs)
        ctx.ring = ring
        return results

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dout: Tensor, dlse: Tensor) -> Any:
        out, lse, *inputs = ctx.saved_tensors
        wrt = [x for x, flag in zip(DIFFERENTIABLE, ctx.needs_input_grad[1:], strict=True) if flag]
        results = {"out": out, "lse": lse, "dout": dout.contiguous(), "dlse": dlse}
        gradients = ctx.ring.backward(wrt, results, dict(zip(DIFFERENTIABLE, inputs, strict=True)))
        return None, *map(gradients.get, DIFFERENTIABLE)
