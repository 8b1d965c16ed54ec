"""Attention's backward pass, with each sequence's whole score matrix held at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fmha_native._records import Gradients

from ._arrays import Array, as_bhsd, delivered, wide
from ._scores import Arithmetic, Sequence, scale_of, sequences, sinks_of


class Terms(NamedTuple):
    """What one sequence's gradients are sums of, by [query head, row, channel or key]."""

    sequence: Sequence
    dout: Array
    probabilities: Array
    sink_probabilities: Array
    weights: Array  # the probabilities after dropout
    dscores: Array
    dproducts: Array  # of the scaled q @ k.T, before a softcap
    dsinks: Array


def attention_backward(
    dout: ArrayLike,
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    out: ArrayLike,
    lse: ArrayLike,
    *,
    dlse: ArrayLike | None = None,
    wrt: Iterable[str] = ("q", "k", "v"),
    into: Mapping[str, Array] | None = None,
    deterministic: bool = True,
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
    device: str | None = None,
    kernel: str | None = None,
    stream: object = None,
) -> Gradients:
    """What `fmha_native.attention_backward` computes, for host arrays, with float64 results.

    It takes `out` and `lse` as they are given: for exact gradients, pass `reference.attention`'s.
    `deterministic`, `max_seqlen_q`, `out_dtype`, `batch_invariant`, `device`, `kernel` and `stream`
    are accepted and ignored.

    >>> q, k, v = np.zeros((1, 1)), np.zeros((2, 1)), np.ones((2, 1))
    >>> out, lse = fm.reference.attention(q, k, v, return_lse=True)
    >>> fm.reference.attention_backward(np.ones((1, 1)), q, k, v, out, lse).v.round(9).tolist()
    [[0.5], [0.5]]
    """
    call, exact = SimpleNamespace(**locals()), Arithmetic()
    gradients = add_up(call, terms_of(call, out, lse, exact), exact)
    return Gradients(**{x: delivered(gradients[x], (into or {}).get(x)) for x in gradients})


def terms_of(
    call: SimpleNamespace, out: ArrayLike, lse: ArrayLike, arithmetic: Arithmetic
) -> Iterator[Terms]:
    """`call` holds every other argument of `attention_backward`."""
    if call.page_table is not None:
        raise ValueError("page_table has no backward pass")
    douts, outs = (as_bhsd(np.asarray(x), call.layout) for x in (call.dout, out))
    lses = np.reshape(lse, (*outs.shape[:3], 1))
    dlses = np.zeros(lses.shape) if call.dlse is None else np.reshape(call.dlse, lses.shape)
    narrow, times = arithmetic.narrow, arithmetic.times_keys

    for sequence in sequences(call, arithmetic):
        rows, dout = sequence.rows, wide(douts[sequence.rows])
        probabilities = _shares(sequence.scores, wide(lses[rows]), arithmetic)
        sink_probabilities = _shares(narrow(sinks_of(call)), wide(lses[rows]), arithmetic)
        weights, dweights = probabilities, times(dout, sequence.v.swapaxes(1, 2))
        if sequence.dropout is not None:
            weights, dweights = weights * sequence.dropout, dweights * sequence.dropout
        delta = times(dout[:, :, None, :], wide(outs[rows])[..., None])[..., 0]
        delta = narrow(delta - wide(dlses[rows]))
        dscores = dproducts = probabilities * (narrow(dweights) - delta)
        if sequence.capped is not None:
            dproducts = dscores * (1 - sequence.capped**2)
        dsinks = -sink_probabilities * delta
        yield Terms(
            sequence, dout, probabilities, sink_probabilities, weights, dscores, dproducts, dsinks
        )


def add_up(
    call: SimpleNamespace, all_terms: Iterable[Terms], arithmetic: Arithmetic
) -> dict[str, Array]:
    """The gradients that `call.wrt` names."""
    gradients = {name: np.zeros(np.shape(getattr(call, name))) for name in names_wanted(call)}
    kv_heads = as_bhsd(np.asarray(call.k), call.layout).shape[1]
    scale, times = scale_of(call), arithmetic.times_values

    def over_rows(a: Array, b: Array) -> Array:
        """a.T @ b, where the heads of a group count as further rows."""
        rows = len(a) // kv_heads * a.shape[1]
        a, b = (x.reshape(kv_heads, rows, x.shape[2]) for x in (a, b))
        return times(a.swapaxes(1, 2), b)

    with np.errstate(all="ignore"):
        dq, dk, dv = (as_bhsd(gradients[x], call.layout) if x in gradients else None for x in "qkv")
        for terms in all_terms:
            sequence = terms.sequence
            if dq is not None:
                dq[sequence.rows] = scale * times(terms.dproducts, sequence.k)
            if dk is not None:
                dk[sequence.keys] = scale * over_rows(terms.dproducts, sequence.q)
            if dv is not None:
                dv[sequence.keys] = over_rows(terms.weights, terms.dout)
            if "bias" in gradients:
                _add_broadcast(as_bhsd(gradients["bias"], "bhsd"), sequence.number, terms.dscores)
            if "sinks" in gradients:
                gradients["sinks"] += terms.dsinks.sum(axis=(1, 2))
    return gradients


def names_wanted(call: SimpleNamespace) -> list[str]:
    names = [call.wrt] if isinstance(call.wrt, str) else list(call.wrt)
    for name in names:
        if name not in Gradients._fields or getattr(call, name) is None:
            raise ValueError(f"wrt names {name!r}, which has no gradient or was not given")
    return names


def _shares(scores: Array, lse: Array, arithmetic: Arithmetic) -> Array:
    """exp(scores - lse), held to 1: a saturating bias leaves no digits for the difference."""
    exponents = arithmetic.narrow(scores - np.where(lse == -np.inf, 0, lse))
    if np.isposinf(lse).any():
        exponents = np.where(scores == lse, 0, exponents)
    shares: Array = np.exp(np.minimum(exponents, 0))
    return shares


def _add_broadcast(dbias: Array, sequence: int, dscores: Array) -> None:
    entry = dbias[sequence % len(dbias)]
    sums = dscores.sum(axis=tuple(i for i in range(3) if entry.shape[i] == 1), keepdims=True)
    entry[:, : sums.shape[1], : sums.shape[2]] += sums
