"""Append, one token at a time."""

from __future__ import annotations

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, as_bhsd, wide

Row = tuple[int, slice, int]  # all heads of one token, in [batch, head, position]


class Token(NamedTuple):
    source: Row
    target: Row
    cos: Array  # one for each pair of channels that turns
    sin: Array


def append(
    k_cache: Array,
    v_cache: Array | None,
    k: ArrayLike,
    v: ArrayLike | None,
    *,
    at: ArrayLike,
    q: ArrayLike | None = None,
    rotary: tuple[ArrayLike, ArrayLike] | None = None,
    interleaved: bool = False,
    positions: ArrayLike | None = None,
    seqstart: ArrayLike | None = None,
    page_table: ArrayLike | None = None,
    k_scale: Any = None,
    v_scale: Any = None,
    write_scales: bool = False,
    layout: str = "bhsd",
    device: str | None = None,
    kernel: str | None = None,
    stream: object = None,
) -> Array | None:
    """What `fmha_native.append` does, for host arrays, in float64. The rotated q is float64 too.

    `device`, `kernel` and `stream` are accepted and ignored.

    >>> cache = np.zeros((3, 1))
    >>> fm.reference.append(cache, None, [[7.0]], None, at=1)
    >>> cache.tolist()
    [[0.0], [7.0], [0.0]]
    """
    call = SimpleNamespace(**locals())
    result = None if q is None else np.zeros(np.shape(q))
    for token in tokens(call):
        if result is not None:
            as_bhsd(result, layout)[token.source] = sum(terms(call, "q", token))
        for name, cache, scales in ("k", k_cache, k_scale), ("v", v_cache, v_scale):
            if cache is None:
                continue
            values = np.add(*terms(call, name, token))
            if write_scales:
                as_bhsd(scales, layout)[token.target] = scales_to_fill(values, cache.dtype)
            values /= scales_of(scales, cache, layout)[token.target]
            as_bhsd(cache, layout)[token.target] = rounded(values, cache.dtype)
    return result


def tokens(call: SimpleNamespace) -> Iterator[Token]:
    """Those that lie in a sequence. `call` holds every argument of `append`."""
    batch, _, length, _ = as_bhsd(np.asarray(call.k), call.layout).shape
    page_size = as_bhsd(call.k_cache, call.layout).shape[2]
    starts = None if call.seqstart is None else np.asarray(call.seqstart).tolist()
    for b, at in enumerate(np.broadcast_to(call.at, batch if starts is None else len(starts) - 1)):
        entry, own = (b, range(length)) if starts is None else (0, range(*starts[b : b + 2]))
        for position, t in enumerate(own, int(at)):
            target = b, slice(None), position
            if call.page_table is not None:
                page, slot = divmod(position, page_size)
                target = int(np.asarray(call.page_table)[b, page]), slice(None), slot
            turn = position
            if call.positions is not None:
                turn = int(np.broadcast_to(call.positions, (batch, length))[entry, t])
            cos, sin = [wide(np.asarray(x)[turn]) for x in call.rotary or ()] or np.zeros((2, 0))
            yield Token((entry, slice(None), t), target, cos, sin)


def terms(call: SimpleNamespace, name: str, token: Token) -> tuple[Array, Array]:
    """Two [head, channel] arrays whose sum is the token's q, k or v once it has been rotated."""
    x = wide(as_bhsd(np.asarray(getattr(call, name)), call.layout)[token.source])
    own, other = x.copy(), np.zeros_like(x)
    if name != "v":
        pair = np.arange(len(token.cos))
        first, second = (2 * pair, 2 * pair + 1) if call.interleaved else (pair, pair + len(pair))
        own[:, first], own[:, second] = x[:, first] * token.cos, x[:, second] * token.cos
        other[:, first], other[:, second] = -x[:, second] * token.sin, x[:, first] * token.sin
    return own, other


def scales_of(scales: Any, cache: Array, layout: str) -> Array:
    """By [batch, head, position, 1]."""
    given = np.asarray(1 if scales is None else scales, np.float32)
    return as_bhsd(np.broadcast_to(given, (*cache.shape[:-1], 1)), layout)


def scales_to_fill(values: Array, dtype: np.dtype[Any]) -> Array:
    largest = np.abs(values).max(axis=-1, keepdims=True)
    largest = np.where(np.isinf(largest), largest, np.minimum(largest, np.finfo(np.float32).max))
    scales: Array = np.maximum(largest / float(_limits(dtype).max), np.finfo(np.float32).tiny)
    return scales


def rounded(x: Array, dtype: np.dtype[Any]) -> Array:
    """The nearest numbers that a dtype has, in float64. In 8 bits even an infinity saturates."""
    limits = _limits(dtype)
    held = x.clip(float(limits.min), float(limits.max))
    if dtype == np.int8:
        return np.asarray(np.rint(np.nan_to_num(held)))
    exponent = np.maximum(np.frexp(held)[1] - 1, limits.minexp) - limits.nmant
    nearest = np.ldexp(np.rint(np.ldexp(held, -exponent)), exponent)
    return np.where(np.isinf(x) & (dtype.itemsize > 1), x, nearest)


def _limits(dtype: np.dtype[Any]) -> Any:
    import ml_dtypes  # slow, so only once it is wanted

    module: Any = ml_dtypes
    return np.iinfo(np.int8) if dtype == np.int8 else module.finfo(dtype)
