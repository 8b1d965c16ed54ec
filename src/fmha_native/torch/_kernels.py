"""What the operators compute, and the results that stand in for it while torch traces."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import fmha_native as fm

from ._layout import empty_in_order_of


class Call(NamedTuple):
    """The operators' arguments, which are also keywords of `fm.attention`.

    Exported programs hold their names and order.
    """

    q: Tensor
    k: Tensor
    v: Tensor
    mask: Tensor | None = None
    bias: Tensor | None = None
    sinks: Tensor | None = None
    causal: bool = False
    scale: float | None = None
    softcap: float | None = None
    align: str = "top_left"
    layout: str = "bhsd"
    dropout: float = 0.0
    seed: Tensor | None = None


DIFFERENTIABLE = fm.Gradients._fields


def attention(*arguments: Any) -> Tensor:
    """Takes the fields of a `Call` up to `dropout`. To make one would slow small calls down."""
    q, k, v, mask, bias, sinks, causal, scale, softcap, align, layout = arguments
    out = empty_in_order_of(q, (*q.shape[:-1], v.shape[-1]))
    if out.numel():
        fm.attention(
            q, k, v, mask=mask, bias=bias, sinks=sinks, causal=causal, scale=scale,
            softcap=softcap, align=align, layout=layout, out=out,
        )  # fmt: skip
    return out


def empty_output(q: Tensor, k: Tensor, v: Tensor, *_options: object) -> Tensor:
    return empty_in_order_of(q, (*q.shape[:-1], v.shape[-1]))


def attention_with_lse(*arguments: Any) -> tuple[Tensor, Tensor]:
    out = empty_output(*arguments)
    if not out.numel():
        return empty_output_and_lse(*arguments)
    return out, fm.attention(**Call(*arguments)._asdict(), out=out, return_lse=True)[1]


def empty_output_and_lse(*arguments: Any) -> tuple[Tensor, Tensor]:
    call = Call(*arguments)
    q = call.q.transpose(-3, -2) if call.layout == "bshd" and call.q.ndim > 2 else call.q
    dtype = torch.promote_types(q.dtype, torch.float32)
    return empty_output(*arguments), q.new_empty(q.shape[:-1], dtype=dtype)


def attention_backward(
    wanted: Sequence[bool], dout: Tensor, dlse: Tensor | None, out: Tensor, lse: Tensor, *rest: Any
) -> tuple[Tensor, ...]:
    """`wanted` has a flag for each of `DIFFERENTIABLE`. The other gradients have no elements."""
    gradients = empty_gradients(wanted, dout, dlse, out, lse, *rest)
    if not out.numel():
        return tuple(gradient.zero_() for gradient in gradients)
    # A sum hands down one broadcast number, which the fast kernels cannot read in place.
    if dout.stride(-1) != 1 or 0 in dout.stride():
        dout = dout.contiguous()
    into = {
        name: x for name, x, flag in zip(DIFFERENTIABLE, gradients, wanted, strict=True) if flag
    }
    fm.attention_backward(
        dout,
        **Call(*rest)._asdict(),
        out=out,
        lse=lse,
        dlse=dlse,
        wrt=tuple(into),
        into=into,
        deterministic=torch.are_deterministic_algorithms_enabled(),
    )
    return gradients


def empty_gradients(
    wanted: Sequence[bool], dout: Tensor, dlse: Tensor | None, out: Tensor, lse: Tensor, *rest: Any
) -> tuple[Tensor, ...]:
    call = Call(*rest)
    tensors = (getattr(call, name) for name in DIFFERENTIABLE)
    return tuple(
        empty_in_order_of(tensor, tensor.shape) if flag else out.new_empty(0)
        for tensor, flag in zip(tensors, wanted, strict=True)
    )
