"""Attention, with each sequence's whole score matrix held at once."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, as_bhsd, delivered, wide

_LARGEST = np.finfo(np.float64).max
_LONGEST = 2**30 - 1


class Arithmetic(NamedTuple):
    """How the two products are taken, and in which dtype the softmax is."""

    times_keys: Callable[[Array, Array], Array] = np.matmul
    times_values: Callable[[Array, Array], Array] = np.matmul
    narrow: Callable[[Array], Array] = np.asarray


class Result(NamedTuple):
    out: Array
    lse: Array
    sequences: list[tuple[int, slice, slice]]  # where each lies in [batch, head, position]


def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    *,
    scale: float | None = None,
    causal: bool = False,
    window: tuple[int | None, int | None] | None = None,
    align: str = "bottom_right",
    q_offset: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    alibi_slopes: ArrayLike | None = None,
    softcap: float | None = None,
    sinks: ArrayLike | None = None,
    q_eff_lens: ArrayLike | None = None,
    kv_eff_lens: ArrayLike | None = None,
    seqstart_q: ArrayLike | None = None,
    seqstart_k: ArrayLike | None = None,
    max_seqlen_q: int | None = None,
    page_table: ArrayLike | None = None,
    layout: str = "bhsd",
    out: Array | None = None,
    return_lse: bool = False,
    device: str | None = None,
    kernel: str | None = None,
    stream: object = None,
) -> Any:
    """What `fmha_native.attention` computes, for host arrays, with float64 results.

    `max_seqlen_q`, `device`, `kernel` and `stream` are accepted and ignored.
    """
    result = evaluate(SimpleNamespace(**locals()), Arithmetic())
    out = delivered(result.out, out)
    return (out, result.lse) if return_lse else out


def evaluate(call: SimpleNamespace, arithmetic: Arithmetic) -> Result:
    """`call` holds every argument of `attention`."""
    if call.layout not in ("bhsd", "bshd") or call.align not in ("bottom_right", "top_left"):
        raise ValueError(f"unknown layout or align: {call.layout!r}, {call.align!r}")
    q, k, v = np.asarray(call.q), np.asarray(call.k), np.asarray(call.v)
    result = np.zeros((*q.shape[:-1], v.shape[-1]))
    q, k, v, out = (as_bhsd(x, call.layout) for x in (q, k, v, result))
    lse = np.full(q.shape[:3], -np.inf)
    sinks = wide(-np.inf if call.sinks is None else call.sinks).reshape(-1, 1, 1)
    scale = q.shape[3] ** -0.5 if call.scale is None else float(call.scale)
    count = len(q) if call.seqstart_q is None else len(call.seqstart_q) - 1
    offsets = _offsets(call, count)
    sequences = []

    for b in range(count):
        q_batch, q_start, q_len = _span(b, call.seqstart_q, call.q_eff_lens, q.shape[2])
        k_batch, k_start, kv_len = _span(b, call.seqstart_k, call.kv_eff_lens, k.shape[2])
        rows = (q_batch, slice(None), slice(q_start, q_start + q_len))
        diagonal = _diagonal(offsets[b], q_len, kv_len)
        if q[rows].size == 0:
            continue
        sequences.append(rows)
        p = np.arange(q_len)[:, None] + diagonal
        j = np.arange(kv_len)
        if call.page_table is None:
            keys, values = (x[k_batch, :, k_start : k_start + kv_len] for x in (k, v))
        else:
            size = k.shape[2]
            if call.window is not None and call.window[0] is not None:
                # Pages left of every row's window need not exist.
                j = j[j // size >= max(int(p[0, 0]) - int(call.window[0]), 0) // size]
            pages = np.asarray(call.page_table, np.int64)[b, j // size]
            keys, values = (x[pages, :, j % size].swapaxes(0, 1) for x in (k, v))
        keys, values = (wide(x).repeat(q.shape[1] // k.shape[1], axis=0) for x in (keys, values))

        with np.errstate(all="ignore"):
            scores = arithmetic.times_keys(wide(q[rows]), keys.swapaxes(1, 2)) * scale
            scores = arithmetic.narrow(_adjusted(call, b, p, j, arithmetic.narrow(scores)))
            scores = np.where(_visible(call, b, p, j), scores, -np.inf)
            probabilities, lse[rows] = _softmax(scores, arithmetic.narrow(sinks))
            out[rows] = arithmetic.times_values(probabilities, values)
    return Result(result, lse.reshape(lse.shape[4 - result.ndim :]), sequences)


def _offsets(call: SimpleNamespace, count: int) -> list[int | None]:
    """Where each sequence's first row stands, or None if its last is level with the last key."""
    if call.q_offset is None:
        return [0 if call.align == "top_left" else None] * count
    if call.align == "top_left":
        raise ValueError('q_offset replaces align; leave out align="top_left"')
    offsets = np.asarray(call.q_offset, object)  # Python's integers have no limit
    if any(isinstance(x, bool) or not isinstance(x, int | np.integer) for x in offsets.flat):
        raise TypeError(f"q_offset is {call.q_offset!r}; expected an integer or integers")
    if offsets.shape not in ((), (count,)):
        raise ValueError(f"q_offset has shape {offsets.shape}; expected ({count},)")
    return [int(x) for x in np.broadcast_to(offsets, count)]


def _diagonal(offset: int | None, q_len: int, kv_len: int) -> int:
    """Row i stands at key position i + diagonal."""
    if offset is None:
        return kv_len - q_len
    least, greatest = kv_len - _LONGEST, _LONGEST - q_len
    if not least <= offset <= greatest:
        raise ValueError(f"q_offset is {offset}; expected {least} to {greatest}")
    return offset


def _adjusted(call: SimpleNamespace, b: int, p: Array, j: Array, scores: Array) -> Array:
    """The scores of sequence `b`, whose rows stand at `p` and keys at `j`, before hiding."""
    if call.softcap is not None:
        scores = call.softcap * np.tanh(scores / call.softcap)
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
        visible = visible & (_of_sequence(call.mask, b, len(p), j) > 0)
    if call.bias is not None:
        visible = visible & (_of_sequence(call.bias, b, len(p), j) != -np.inf)
    return visible


def _span(
    b: int, starts: ArrayLike | None, lengths: ArrayLike | None, positions: int
) -> tuple[int, int, int]:
    """The batch entry, first position and length of sequence `b`."""
    batch, start, end = b, 0, positions
    if starts is not None:
        batch, start, end = 0, int(np.asarray(starts)[b]), int(np.asarray(starts)[b + 1])
    return batch, start, end - start if lengths is None else int(np.asarray(lengths)[b])


def _of_sequence(array: ArrayLike, b: int, q_len: int, j: Array) -> Array:
    """The part of a mask or bias for sequence `b` and keys `j`. Axes of one still broadcast."""
    part = as_bhsd(np.asarray(array), "bhsd")
    part = part[b % len(part), :, :q_len]
    return part if part.shape[2] == 1 else part[:, :, j]


def _softmax(scores: Array, sink: Array) -> tuple[Array, Array]:
    """Probabilities and log-sum-exp along the last axis. A row of -inf gives 0 and -inf."""
    top = np.maximum(scores.max(axis=-1, keepdims=True, initial=np.finfo(sink.dtype).min), sink)
    weights = np.exp(scores - top)
    total = weights.sum(axis=-1, keepdims=True) + np.where(sink == top, 1, np.exp(sink - top))
    return weights / np.where(total == 0, 1, total), (top + np.log(total))[..., 0]
