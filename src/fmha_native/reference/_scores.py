"""Each sequence's whole matrix of scores, from which both passes of attention start."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, as_bhsd, wide
from ._dropout import dropout_factors

_LARGEST = np.finfo(np.float64).max
_LONGEST = 2**30 - 1

Place = tuple[int, slice, slice]  # in [batch, head, position]


class Arithmetic(NamedTuple):
    """How products of inputs and products with weights are taken, and the dtype in between."""

    times_keys: Callable[[Array, Array], Array] = np.matmul
    times_values: Callable[[Array, Array], Array] = np.matmul
    narrow: Callable[[Array], Array] = np.asarray


class Sequence(NamedTuple):
    """The arrays are by [query head, position, channel or key]."""

    number: int
    rows: Place
    keys: Place  # unless they are in pages
    q: Array
    k: Array
    v: Array
    scores: Array  # -inf where hidden
    capped: Array | None  # the tanh of a softcap
    dropout: Array | None  # what each weight is multiplied by


def scale_of(call: SimpleNamespace) -> float:
    return float(np.shape(call.q)[-1] ** -0.5 if call.scale is None else call.scale)


def sinks_of(call: SimpleNamespace) -> Array:
    return wide(-np.inf if call.sinks is None else call.sinks).reshape(-1, 1, 1)


def sequences(call: SimpleNamespace, arithmetic: Arithmetic) -> Iterator[Sequence]:
    """Those that have rows. `call` holds every option of attention."""
    if call.layout not in ("bhsd", "bshd") or call.align not in ("bottom_right", "top_left"):
        raise ValueError(f"unknown layout or align: {call.layout!r}, {call.align!r}")
    if call.mask_block is not None and call.mask is None:
        raise ValueError("mask_block needs a mask")
    q, k, v = (as_bhsd(_scaled(call, name), call.layout) for name in "qkv")
    count = len(q) if call.seqstart_q is None else len(call.seqstart_q) - 1

    for b, offset in enumerate(_offsets(call, count, q.shape[2], k.shape[2])):
        q_batch, q_start, q_len = _span(b, call.seqstart_q, call.q_eff_lens, q.shape[2])
        k_batch, k_start, kv_len = _span(b, call.seqstart_k, call.kv_eff_lens, k.shape[2])
        rows = (q_batch, slice(None), slice(q_start, q_start + q_len))
        columns = (k_batch, slice(None), slice(k_start, k_start + kv_len))
        if q[rows].size == 0:
            continue
        p = np.arange(q_len)[:, None] + (kv_len - q_len if offset is None else offset)
        j = np.arange(kv_len)
        if call.page_table is None:
            keys, values = k[columns], v[columns]
        else:
            size = k.shape[2]
            if call.window is not None and call.window[0] is not None:
                # Pages left of every row's window need not exist.
                j = j[j // size >= max(int(p[0, 0]) - int(call.window[0]), 0) // size]
            pages = np.asarray(call.page_table, np.int64)[b, j // size]
            keys, values = (x[pages, :, j % size].swapaxes(0, 1) for x in (k, v))
        keys, values = (wide(x).repeat(q.shape[1] // k.shape[1], axis=0) for x in (keys, values))

        queries, capped = wide(q[rows]), None
        scores = arithmetic.times_keys(queries, keys.swapaxes(1, 2)) * scale_of(call)
        scores = arithmetic.narrow(scores)
        if call.softcap is not None:
            capped = np.tanh(scores / call.softcap)
            scores = call.softcap * capped
        scores = arithmetic.narrow(_adjusted(call, b, p, j, scores))
        scores = np.where(_visible(call, b, p, j), scores, -np.inf)
        dropout = dropout_factors(call.dropout, call.seed, b, q.shape[1], q_len, j)
        yield Sequence(b, rows, columns, queries, keys, values, scores, capped, dropout)


def _scaled(call: SimpleNamespace, name: str) -> Array:
    array, scale = getattr(call, name), getattr(call, f"{name}_scale")
    return np.asarray(array) if scale is None else wide(array) * wide(scale)


def _offsets(call: SimpleNamespace, count: int, rows: int, keys: int) -> list[int | None]:
    """Where each sequence's first row stands, or None if its last is level with the last key.

    The limits go by the `rows` and `keys` that the arrays have room for, whatever the lengths.
    """
    if call.q_offset is None:
        return [0 if call.align == "top_left" else None] * count
    if call.align == "top_left":
        raise ValueError('q_offset replaces align; leave out align="top_left"')
    offsets = np.asarray(call.q_offset, object)  # Python's integers have no limit
    if any(isinstance(x, bool) or not isinstance(x, int | np.integer) for x in offsets.flat):
        raise TypeError(f"q_offset is {call.q_offset!r}; expected an integer or integers")
    if offsets.shape not in ((), (count,)):
        raise ValueError(f"q_offset has shape {offsets.shape}; expected ({count},)")
    if call.page_table is not None:
        keys *= np.shape(call.page_table)[1]
    least, greatest = min(keys, _LONGEST) - _LONGEST, _LONGEST - rows
    for offset in offsets.flat:
        if not least <= offset <= greatest:
            raise ValueError(f"q_offset has {offset}; expected {least} to {greatest}")
    return [int(x) for x in np.broadcast_to(offsets, count)]


def _adjusted(call: SimpleNamespace, b: int, p: Array, j: Array, scores: Array) -> Array:
    """Adds the terms of sequence `b`, whose rows stand at `p` and keys at `j`."""
    if call.bias is not None:
        scores = (scores + wide(_of_sequence(call.bias, b, len(p), j))).clip(-_LARGEST, _LARGEST)
    if call.alibi_slopes is not None:
        slopes = np.atleast_2d(wide(call.alibi_slopes))
        scores = scores - slopes[b % len(slopes), :, None, None] * np.abs(p - j)
    return scores


def _visible(call: SimpleNamespace, b: int, p: Array, j: Array) -> Array:
    left, right = (None, None) if call.window is None else call.window
    visible: Array = np.ones((len(p), len(j)), bool)
    if call.causal:
        visible &= j <= p
    if left is not None:
        visible &= p - j <= left
    if right is not None:
        visible &= j - p <= right
    if call.mask is not None:
        visible = visible & (_of_sequence(call.mask, b, len(p), j, _mask_block(call)) > 0)
    if call.key_ranges is not None:
        ranges = np.asarray(call.key_ranges)
        ranges = ranges[(None,) * (5 - ranges.ndim)]
        starts, stops = np.split(ranges[b % len(ranges), :, : len(p)], 2, axis=-1)
        visible = visible & ((starts <= j) & (j < stops)).any(axis=-2)
    if call.bias is not None:
        visible = visible & (_of_sequence(call.bias, b, len(p), j) != -np.inf)
    return visible


def _mask_block(call: SimpleNamespace) -> tuple[int, int]:
    rows, keys = (1, 1) if call.mask_block is None else map(operator.index, call.mask_block)
    if min(rows, keys) < 1:
        raise ValueError(f"mask_block is {call.mask_block!r}; expected sizes from 1")
    return min(rows, _LONGEST), min(keys, _LONGEST)


def _span(
    b: int, starts: ArrayLike | None, lengths: ArrayLike | None, positions: int
) -> tuple[int, int, int]:
    """The batch entry, first position and length of sequence `b`."""
    batch, start, end = b, 0, positions
    if starts is not None:
        batch, start, end = 0, int(np.asarray(starts)[b]), int(np.asarray(starts)[b + 1])
    if lengths is None:
        return batch, start, end - start
    return batch, start, int(np.asarray(lengths)[b if np.ndim(lengths) else ()])


def _of_sequence(
    array: ArrayLike, b: int, q_len: int, j: Array, block: tuple[int, int] = (1, 1)
) -> Array:
    """The part of a mask or bias for sequence `b` and keys `j`. Axes of one still broadcast."""
    whole = as_bhsd(np.asarray(array), "bhsd")
    rows = np.arange(1 if whole.shape[2] == 1 else q_len) // block[0]
    part: Array = whole[b % len(whole)][:, rows]
    return part if part.shape[2] == 1 else part.take(j // block[1], axis=2)
