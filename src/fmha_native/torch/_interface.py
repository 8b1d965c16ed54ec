"""`attention`, `merge` and `append` for tensors, as operators that torch can trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

import torch
from torch import Tensor

from fmha_native._keywords import REQUIRED, hiding_unknown, refuse_unknown

from . import _append, _merge  # noqa: F401 (they define their operators)
from ._append_call import Append
from ._arguments import (
    array_or_number,
    integer,
    main_array,
    number,
    optional_array,
    pair,
    seed_array,
)
from ._attend import check_tensor, drawn_seed
from ._kernels import Call
from ._library import SHORTCUTS
from ._operator import refuse_lost_tangents

if TYPE_CHECKING:
    from typing_extensions import Never, Unpack

    from fmha_native._hints import TorchAppend, TorchAttention

_Array = Any  # a tensor, or a list or NumPy array
_Layout = Literal["bhsd", "bshd"]


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    return_lse: Literal[False] = False,
    **options: Unpack[TorchAttention],
) -> Tensor: ...
@overload
def attention(
    q: Tensor, k: Tensor, v: Tensor, *, return_lse: Literal[True], **options: Unpack[TorchAttention]
) -> tuple[Tensor, Tensor]: ...
@overload
def attention(
    q: Tensor, k: Tensor, v: Tensor, *, return_lse: bool, **options: Unpack[TorchAttention]
) -> Tensor | tuple[Tensor, Tensor]: ...
@hiding_unknown  # type: ignore[misc]
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    causal: bool = False,
    window: tuple[int | None, int | None] | None = None,
    align: Literal["bottom_right", "top_left"] = "bottom_right",
    q_offset: int | _Array | None = None,
    mask: _Array | None = None,
    mask_block: tuple[int, int] | None = None,
    key_ranges: _Array | None = None,
    bias: _Array | None = None,
    alibi_slopes: _Array | None = None,
    softcap: float | None = None,
    sinks: _Array | None = None,
    q_eff_lens: _Array | None = None,
    kv_eff_lens: _Array | None = None,
    seqstart_q: _Array | None = None,
    seqstart_k: _Array | None = None,
    max_seqlen_q: int | None = None,
    page_table: _Array | None = None,
    dropout: float = 0.0,
    seed: int | tuple[int, int] | _Array | None = None,
    q_scale: float | _Array | None = None,
    k_scale: float | _Array | None = None,
    v_scale: float | _Array | None = None,
    layout: _Layout = "bhsd",
    out_dtype: torch.dtype | None = None,
    batch_invariant: bool = False,
    return_lse: bool = False,
    device: str | None = None,
    kernel: str | None = None,
    **unknown: Never,
) -> Any:
    """`fmha_native.attention`, with gradients of q, k, v, `bias` and `sinks` through both results.

    Without a `seed`, dropout draws one from torch's generator. `kernel` is the forward pass's.
    It returns a tensor, or `(out, lse)`. It raises what `fmha_native.attention` does, and
    NotImplementedError if any other tensor needs a gradient.

    >>> q = torch.ones(2, 8, 100, 64, requires_grad=True)
    >>> attention(q, q, q, causal=True).sum().backward()
    """
    if unknown:
        refuse_unknown(attention, unknown)
    if not (out_dtype is None or isinstance(out_dtype, torch.dtype)):
        raise TypeError(f"out_dtype is {out_dtype!r}; expected a torch.dtype")
    left, right = pair("window", window, "(left, right): for the last W keys write (W - 1, 0)")
    block = pair("mask_block", mask_block, "(rows, keys)")
    rate = number("dropout", dropout)
    call = Call(
        main_array("q", q),
        main_array("k", k),
        main_array("v", v),
        mask=optional_array(mask),
        bias=optional_array(bias),
        sinks=optional_array(sinks),
        causal=causal,
        scale=number("scale", scale),
        softcap=number("softcap", softcap),
        align=align,
        layout=layout,
        dropout=rate,
        seed=drawn_seed(q) if rate > 0 and seed is None else seed_array(seed),
        key_ranges=optional_array(key_ranges),
        alibi_slopes=optional_array(alibi_slopes),
        q_eff_lens=optional_array(q_eff_lens),
        kv_eff_lens=optional_array(kv_eff_lens),
        seqstart_q=optional_array(seqstart_q),
        seqstart_k=optional_array(seqstart_k),
        page_table=optional_array(page_table),
        **array_or_number("q_offset", q_offset),
        **array_or_number("q_scale", q_scale),
        **array_or_number("k_scale", k_scale),
        **array_or_number("v_scale", v_scale),
        window_left=integer(left),
        window_right=integer(right),
        mask_block=None if mask_block is None else list(block),
        max_seqlen_q=integer(max_seqlen_q),
        out_dtype=out_dtype,
        batch_invariant=batch_invariant,
        named_device=device,
        named_kernel=kernel,
    )
    return results_of(call, return_lse)


def results_of(call: Call, return_lse: bool) -> Any:
    if not return_lse:
        return refuse_lost_tangents(SHORTCUTS["_attention_in_full"](*call))
    out, lse = SHORTCUTS["_attention_with_lse"](*call)
    if out.numel() == 0:  # that operator then checks nothing, as torch's own function does
        out = SHORTCUTS["_attention_in_full"](*call)
    return refuse_lost_tangents(out), refuse_lost_tangents(lse)


def merge(
    outs: Sequence[Tensor], lses: Sequence[Tensor], *, layout: _Layout = "bhsd"
) -> tuple[Tensor, Tensor]:
    """`fmha_native.merge`, with gradients of every part and its LSE.

    It returns `(out, lse)`, and raises as that does.

    >>> q = torch.ones(8, 100, 64)
    >>> out, lse = attention(q, q, q, return_lse=True)
    >>> out, lse = merge([out, out], [lse, lse])
    """
    for name, parts in ("outs", outs), ("lses", lses):
        if not isinstance(parts, (list, tuple)):
            raise TypeError(f"{name} is of type {type(parts).__name__}; expected a list or tuple")
        for place, part in enumerate(parts):
            check_tensor(f"{name}[{place}]", part)
    if not len(outs) == len(lses) > 0:
        raise ValueError(
            f"outs has {len(outs)} parts and lses {len(lses)}; expected as many, and at least one"
        )
    out, lse = SHORTCUTS["_merge"](list(outs), list(lses), layout)
    return refuse_lost_tangents(out), refuse_lost_tangents(lse)


@overload
def append(
    k_cache: Tensor,
    v_cache: Tensor | None,
    k: Tensor,
    v: Tensor | None,
    *,
    at: _Array,
    q: None = None,
    **options: Unpack[TorchAppend],
) -> None: ...
@overload
def append(
    k_cache: Tensor,
    v_cache: Tensor | None,
    k: Tensor,
    v: Tensor | None,
    *,
    at: _Array,
    q: Tensor,
    **options: Unpack[TorchAppend],
) -> Tensor: ...
@overload
def append(
    k_cache: Tensor,
    v_cache: Tensor | None,
    k: Tensor,
    v: Tensor | None,
    *,
    at: _Array,
    q: Tensor | None,
    **options: Unpack[TorchAppend],
) -> Tensor | None: ...
@hiding_unknown  # type: ignore[misc]
def append(
    k_cache: Tensor,
    v_cache: Tensor | None,
    k: Tensor,
    v: Tensor | None,
    *,
    at: int | _Array = REQUIRED,
    q: Tensor | None = None,
    rotary: tuple[_Array, _Array] | None = None,
    interleaved: bool = False,
    positions: _Array | None = None,
    seqstart: _Array | None = None,
    page_table: _Array | None = None,
    k_scale: float | _Array | None = None,
    v_scale: float | _Array | None = None,
    write_scales: bool = False,
    layout: _Layout = "bhsd",
    device: str | None = None,
    kernel: str | None = None,
    **unknown: Never,
) -> Tensor | None:
    """`fmha_native.append`: writes the caches in place, and returns the rotated q if there is one.

    Gradients pass as through an indexed assignment. To record them takes copies of the caches, so
    serve under `torch.no_grad()`. It raises as `fmha_native.append` does.

    >>> cache = torch.zeros(1, 2, 100, 64)
    >>> append(cache, None, torch.ones(1, 2, 3, 64), None, at=5)
    """
    if unknown:
        refuse_unknown(append, unknown)
    for name, tensor in ("k_cache", k_cache), ("v_cache", v_cache), ("k", k), ("v", v), ("q", q):
        if tensor is not None or name in ("k_cache", "k"):
            check_tensor(name, tensor)  # type: ignore[arg-type]
    numbers = array_or_number("at", None if at is REQUIRED else at)
    for name, scale in ("k_scale", k_scale), ("v_scale", v_scale):
        if write_scales and scale is not None:
            check_tensor(name, scale)  # type: ignore[arg-type]
            numbers[f"written_{name}"] = scale
        else:
            numbers.update(array_or_number(name, scale))
    cos, sin = pair("rotary", rotary, "(cos, sin)")
    call = Append(
        k_cache,
        v_cache,
        k,
        v,
        q,
        cos=optional_array(cos),
        sin=optional_array(sin),
        positions=optional_array(positions),
        seqstart=optional_array(seqstart),
        page_table=optional_array(page_table),
        interleaved=interleaved,
        write_scales=write_scales,
        layout=layout,
        named_device=device,
        named_kernel=kernel,
        **numbers,
    )
    turned = refuse_lost_tangents(SHORTCUTS["_append"](*call))
    return None if q is None else turned
