"""From torch's ranks, broadcasting and autocast to the operator's four axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._layout import axis_order
from ._operator import as_number, call_attention

_OFFSETS_PER_HEAD = 64  # of dropout's generator


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    grouped: bool,
    bias: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """Brings torch's ranks and broadcasting to the operator's four axes, by views if it can.

    `options` are the operator's. Any with a batch axis is for arrays that need no broadcast.
    """
    for name, tensor in ("query", query), ("key", key), ("value", value):
        check_tensor(name, tensor)
        if tensor.ndim < 2:
            raise ValueError(f"{name} has shape {tuple(tensor.shape)}; expected 2 axes or more")
    if attn_mask is not None:
        check_tensor("attn_mask", attn_mask)

    mask = None
    if attn_mask is not None and attn_mask.is_floating_point():
        bias = attn_mask if bias is None else bias + attn_mask
    elif attn_mask is None or attn_mask.dtype == torch.bool:
        mask = attn_mask
    else:
        raise TypeError(f"attn_mask is {attn_mask.dtype}; expected bool or a floating-point dtype")

    q, k, v = autocast(query), autocast(key), autocast(value)
    leading = None
    is_ready = q.ndim == k.ndim == v.ndim == 4 and _needs_no_broadcast(q, k, v, grouped)
    if not (is_ready or "page_table" in options):
        leading = _leading_shape(q, k, v, grouped)
        *batch, heads = leading or (1,)
        kv_heads = _heads(k) if _heads(k) == _heads(v) else heads
        q, k, v = _fold(q, batch, heads), _fold(k, batch, kv_heads), _fold(v, batch, kv_heads)
        mask, bias = _fold_mask(mask, batch), _fold_mask(bias, batch)

    require_one_dtype("query, key and value", q, k, v)
    out = call_attention(q, k, v, {**options, "mask": mask, "bias": bias})
    if leading is None:
        return out
    out = out.reshape(*leading, *out.shape[2:])
    if out.ndim <= 4:
        return out
    # Folding the batch axes into one may have lost their order.
    order = axis_order(query.expand(*leading, *query.shape[-2:]))
    return out.permute(order).contiguous().permute([order.index(i) for i in range(out.ndim)])


def check_tensor(name: str, tensor: Tensor) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} is of type {type(tensor).__name__}; expected a torch.Tensor")
    if tensor.is_nested:
        raise NotImplementedError(
            f"{name} is a nested tensor; pass its values() to fmha_native.torch.attention, with "
            "its offsets() as seqstart_q and seqstart_k"
        )


def require_one_dtype(names: str, q: Tensor, k: Tensor, v: Tensor) -> None:
    """For a function without the scales that 8-bit arrays need. Narrower keys have no gradients."""
    if not q.dtype == k.dtype == v.dtype or q.itemsize == 1:
        raise TypeError(
            f"{names} are {q.dtype}, {k.dtype} and {v.dtype}; expected one dtype, of 16 bits "
            "or more"
        )


def dropout_options(rate: float | Tensor, query: Tensor) -> dict[str, Any]:
    """Options for `attend` that stand for one mask, drawn from torch's generator."""
    rate = as_number(rate, "dropout_p") if isinstance(rate, Tensor) else rate
    if rate == 0:
        return {}
    if not 0 < rate <= 1:
        raise ValueError(f"dropout_p is {rate}; expected 0 to 1")
    if not isinstance(query, Tensor):
        check_tensor("query", query)
    return {"dropout": rate, "seed": drawn_seed(query)}


def drawn_seed(query: Tensor) -> Tensor:
    """It stays a tensor on the query's device. So checkpointing, the compiler, vmap and CUDA graphs
    treat it as any other random tensor, and the host never waits for it."""
    return torch.randint(2**62, (2,), device=query.device)


def later_seed(seed: Tensor, calls: int, heads: int) -> Tensor:
    """With the offset that follows so many calls, whose sequences have so many heads in all."""
    later = seed.clone()
    later[1:] += calls * heads * _OFFSETS_PER_HEAD
    return later


def autocast(tensor: Tensor) -> Tensor:
    kind = "cuda" if tensor.is_cuda else "cpu"
    if torch.is_autocast_enabled(kind) and tensor.is_floating_point() and tensor.itemsize < 8:
        return tensor.to(torch.get_autocast_dtype(kind))
    return tensor


def _heads(tensor: Tensor) -> int:
    return tensor.shape[-3] if tensor.ndim > 2 else 1


def _needs_no_broadcast(q: Tensor, k: Tensor, v: Tensor, grouped: bool) -> bool:
    same_batch = q.shape[0] == k.shape[0] == v.shape[0]
    return same_batch and k.shape[1] == v.shape[1] and (grouped or q.shape[1] == k.shape[1])


def _leading_shape(q: Tensor, k: Tensor, v: Tensor, grouped: bool) -> tuple[int, ...]:
    """The result's shape, less its last two axes."""
    shapes: list[tuple[int, ...]] = [q.shape[:-2]]
    for tensor in k, v:
        shared = grouped and _heads(tensor) > 1 and _heads(q) % _heads(tensor) == 0
        shapes.append((*tensor.shape[:-3], 1) if shared else tensor.shape[:-2])
    try:
        return tuple(torch.broadcast_shapes(*shapes))  # type: ignore[no-untyped-call]
    except RuntimeError:
        listed = ", ".join(str(tuple(tensor.shape)) for tensor in (q, k, v))
        rule = "key and value heads must divide the query's"
        raise ValueError(
            f"query, key and value have shapes {listed}, whose leading axes do not broadcast; "
            + (rule if grouped else "for fewer key and value heads, pass enable_gqa=True")
        ) from None


def _fold(tensor: Tensor, batch: Sequence[int], heads: int) -> Tensor:
    if _heads(tensor) not in (1, heads):
        tensor = tensor.repeat_interleave(heads // _heads(tensor), dim=-3)
    inner = heads, *tensor.shape[-2:]
    return tensor.expand(*batch, *inner).reshape(math.prod(batch), *inner)


def _fold_mask(mask: Tensor | None, batch: Sequence[int]) -> Tensor | None:
    if mask is None or mask.ndim < 4:
        return mask
    shared = all(size == 1 for size in mask.shape[:-3])
    return _fold(mask, mask.shape[:-3] if shared else batch, _heads(mask))
