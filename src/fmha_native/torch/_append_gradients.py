"""Append, when gradients are due. The kernel gives the values, and torch's operators the graph."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._append_call import Append
from ._autograd import Identity
from ._layout import heads_first
from ._library import LIBRARY, define, no_gradient
from ._vmap import samples_first

_DIFFERENTIABLE = "k_cache", "v_cache", "k", "v", "q"


class _Tokens(NamedTuple):
    """For each new token, as [batch, token]."""

    is_in_sequence: Tensor
    position: Tensor
    slot: Tensor  # among all the cache's tokens, or one past them if it is dropped


def append_with_gradients(append: Any, call: Append) -> Tensor:
    _refuse_other_gradients(call)
    # On copies, since autograd has yet to see the caches as they are.
    constant = Append._make(x.detach() if isinstance(x, Tensor) else x for x in call)
    constant = constant._replace(
        k_cache=constant.k_cache.clone(),
        v_cache=None if constant.v_cache is None else constant.v_cache.clone(),
    )
    turned_q: Tensor = append(*constant)

    tokens = _tokens_of(call)
    for name in "kv":
        if (cache := getattr(call, f"{name}_cache")) is None:
            continue
        new = _bshd(getattr(call, name), call.layout)
        new = _turned(new, call, tokens) if name == "k" else new
        view = _bshd(cache, call.layout)
        slots = torch.cat([view.flatten(0, 1), view.new_empty(1, *view.shape[2:])])
        slots = slots.index_put((tokens.slot,), new.to(cache.dtype))[:-1].view(view.shape)
        view.copy_(_with_value(slots, _bshd(getattr(constant, f"{name}_cache"), call.layout)))
    if call.q is None:
        return turned_q
    q = _turned(_bshd(call.q, call.layout), call, tokens).to(call.q.dtype)
    q = q.masked_fill(~tokens.is_in_sequence[..., None, None], 0)
    q = q if call.layout == "bshd" else q.transpose(1, 2)
    result: Tensor = _with_value(q.reshape(call.q.shape), turned_q)
    return result


def _refuse_other_gradients(call: Append) -> None:
    for name, x in zip(call._fields, call, strict=True):
        if isinstance(x, Tensor) and x.requires_grad:
            if name not in _DIFFERENTIABLE:
                raise no_gradient(name.removeprefix("written_"))
            if name != "q" and call.k_cache.itemsize == 1:
                raise no_gradient(f"{name}, with an 8-bit cache,", ", or use torch.no_grad()")


def _bshd(tensor: Tensor, layout: str) -> Tensor:
    return heads_first(tensor, layout)[(None,) * (4 - tensor.ndim)].transpose(1, 2)


def _tokens_of(call: Append) -> _Tokens:
    device = call.k_cache.device
    batch, length = _bshd(call.k, call.layout).shape[:2]
    entries, size = _bshd(call.k_cache, call.layout).shape[:2]
    token = torch.arange(length, device=device).repeat(batch, 1)
    sequence = torch.arange(batch, device=device)[:, None]
    is_in_sequence = torch.ones_like(token, dtype=torch.bool)
    if call.seqstart is not None:
        starts = call.seqstart.to(device, torch.int64)
        is_in_sequence = (starts[0] <= token) & (token < starts[-1])
        sequence = (torch.bucketize(token, starts, right=True) - 1).clamp(0, len(starts) - 2)
        token = token - starts[sequence]
    at: Any = call.common_at if call.at is None else call.at.to(device, torch.int64)
    position = token + (at[sequence] if getattr(at, "ndim", 0) else at)

    entry, capacity = sequence, size
    if call.page_table is not None:
        table = call.page_table.to(device, torch.int64)
        capacity = size * table.shape[1]
        entry = table[sequence, position.clamp(0, capacity - 1) // size]
    is_stored = is_in_sequence & (position >= 0) & (position < capacity)
    is_stored = is_stored & (entry >= 0) & (entry < entries)
    slot = torch.where(is_stored, entry * size + position % size, entries * size)
    return _Tokens(is_in_sequence, position, slot)


def _turned(x: Tensor, call: Append, tokens: _Tokens) -> Tensor:
    if call.cos is None or call.sin is None:
        return x
    rows = tokens.position if call.positions is None else call.positions.to(x.device, torch.int64)
    rows = rows.clamp(0, len(call.cos) - 1)
    wide = torch.promote_types(x.dtype, torch.float32)
    cos, sin = (table.to(x.device, wide)[rows][..., None, :] for table in (call.cos, call.sin))
    half = cos.shape[-1]
    axis, shape = (-1, (half, 2)) if call.interleaved else (-2, (2, half))
    first, second = x[..., : 2 * half].reshape(*x.shape[:-1], *shape).unbind(axis)
    pairs = torch.stack([first * cos - second * sin, second * cos + first * sin], axis)
    return torch.cat([pairs.flatten(-2), x[..., 2 * half :]], -1)


def _copy_of_value(graph: Tensor, value: Tensor) -> Tensor:
    return value.clone()


def _over_samples(info: Any, axes: Any, *tensors: Tensor) -> tuple[Tensor, int]:
    pairs = zip(tensors, axes, strict=True)
    return _with_value(*(samples_first(x, axis, info.batch_size) for x, axis in pairs)), 0


_with_value = define(
    "_with_value(Tensor graph, Tensor value) -> Tensor",
    _copy_of_value,
    _copy_of_value,
    Identity.record,
)
torch.library.register_vmap(_with_value, _over_samples, lib=LIBRARY)
