"""Attention, with each sequence's whole score matrix held at once."""

from __future__ import annotations

from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, as_bhsd, delivered
from ._scores import Arithmetic, Place, sequences, sinks_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from fmha_native._hints import Attention


class Result(NamedTuple):
    out: Array
    lse: Array
    sequences: list[Place]


@overload
def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    *,
    out: Array | None = None,
    return_lse: Literal[False] = False,
    **options: Unpack[Attention],
) -> Array: ...
@overload
def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    *,
    out: Array | None = None,
    return_lse: Literal[True],
    **options: Unpack[Attention],
) -> tuple[Array, Array]: ...
@overload
def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    *,
    out: Array | None = None,
    return_lse: bool,
    **options: Unpack[Attention],
) -> Array | tuple[Array, Array]: ...
def attention(  # type: ignore[misc]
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
    mask_block: tuple[int, int] | None = None,
    key_ranges: ArrayLike | None = None,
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
    dropout: float = 0.0,
    seed: ArrayLike | None = None,
    q_scale: ArrayLike | None = None,
    k_scale: ArrayLike | None = None,
    v_scale: ArrayLike | None = None,
    layout: str = "bhsd",
    out_dtype: object = None,
    batch_invariant: bool = False,
    out: Array | None = None,
    return_lse: bool = False,
    device: str | None = None,
    kernel: str | None = None,
    stream: object = None,
) -> Any:
    """What `fmha_native.attention` computes, for host arrays, with float64 results.

    `max_seqlen_q`, `out_dtype`, `batch_invariant`, `device`, `kernel` and `stream` are accepted and
    ignored.

    >>> q = np.zeros((3, 1))
    >>> fm.reference.attention(q, q, [[2], [4], [6]], causal=True).tolist()
    [[2.0], [3.0], [4.0]]
    """
    result = evaluate(SimpleNamespace(**locals()), Arithmetic())
    out = delivered(result.out, out)
    return (out, result.lse) if return_lse else out


def evaluate(call: SimpleNamespace, arithmetic: Arithmetic) -> Result:
    """`call` holds every option of `attention`."""
    result = np.zeros((*np.shape(call.q)[:-1], np.shape(call.v)[-1]))
    out = as_bhsd(result, call.layout)
    lse = np.full(out.shape[:3], -np.inf)
    places = []
    with np.errstate(all="ignore"):
        for sequence in sequences(call, arithmetic):
            rows = sequence.rows
            weights, lse[rows] = _softmax(sequence.scores, arithmetic.narrow(sinks_of(call)))
            if sequence.dropout is not None:
                weights = weights * sequence.dropout
            out[rows] = arithmetic.times_values(weights, sequence.v)
            places.append(rows)
    return Result(result, lse.reshape(lse.shape[4 - result.ndim :]), places)


def _softmax(scores: Array, sink: Array) -> tuple[Array, Array]:
    """Probabilities and log-sum-exp along the last axis. A row of -inf gives 0 and -inf."""
    top = np.maximum(scores.max(axis=-1, keepdims=True, initial=np.finfo(sink.dtype).min), sink)
    weights = np.exp(scores - top)
    total = weights.sum(axis=-1, keepdims=True) + np.where(sink == top, 1, np.exp(sink - top))
    return weights / np.where(total == 0, 1, total), (top + np.log(total))[..., 0]
