"""What the operators compute, and the results that stand in for it while torch traces."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import fmha_native as fm

from ._layout import empty_in_order_of, lse_shape
from ._schema import keywords_of


class Call(NamedTuple):
    """The arguments of attention's operators. Exported programs hold their names and order."""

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
    key_ranges: Tensor | None = None
    alibi_slopes: Tensor | None = None
    q_eff_lens: Tensor | None = None
    kv_eff_lens: Tensor | None = None
    seqstart_q: Tensor | None = None
    seqstart_k: Tensor | None = None
    page_table: Tensor | None = None
    q_offset: Tensor | None = None
    q_scale: Tensor | None = None
    k_scale: Tensor | None = None
    v_scale: Tensor | None = None
    common_q_offset: int | None = None
    common_q_scale: float | None = None
    common_k_scale: float | None = None
    common_v_scale: float | None = None
    window_left: int | None = None
    window_right: int | None = None
    mask_block: list[int] | None = None
    max_seqlen_q: int | None = None
    out_dtype: torch.dtype | None = None
    batch_invariant: bool = False
    deterministic: bool = False  # or else as torch's own switch says
    named_device: str | None = None
    named_kernel: str | None = None  # of the forward pass

    def keywords(self) -> dict[str, Any]:
        """Of `fm.attention`."""
        keywords = keywords_of(self)
        keywords["window"] = keywords.pop("window_left", None), keywords.pop("window_right", None)
        del keywords["deterministic"]
        return keywords

    def empty_output(self) -> Tensor:
        dtype = self.out_dtype or (torch.bfloat16 if self.q.itemsize == 1 else None)
        return empty_in_order_of(self.q, (*self.q.shape[:-1], *self.v.shape[-1:]), dtype)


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


def attention_in_full(*arguments: Any) -> Tensor:
    call = Call(*arguments)
    out = call.empty_output()
    fm.attention(**call.keywords(), out=out)
    return out


def empty_output_in_full(*arguments: Any) -> Tensor:
    return Call(*arguments).empty_output()


def attention_with_lse(*arguments: Any) -> tuple[Tensor, Tensor]:
    call = Call(*arguments)
    out = call.empty_output()
    if not out.numel():
        return empty_output_and_lse(*arguments)
    return out, fm.attention(**call.keywords(), out=out, return_lse=True)[1]


def empty_output_and_lse(*arguments: Any) -> tuple[Tensor, Tensor]:
    out = empty_output_in_full(*arguments)
    dtype = torch.promote_types(out.dtype, torch.float32)
    return out, out.new_empty(lse_shape(out, Call(*arguments).layout), dtype=dtype)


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
    keywords = (call := Call(*rest)).keywords()
    keywords.pop("kernel", None)
    fm.attention_backward(
        dout,
        **keywords,
        out=out,
        lse=lse,
        dlse=dlse,
        wrt=tuple(into),
        into=into,
        deterministic=call.deterministic or torch.are_deterministic_algorithms_enabled(),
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
