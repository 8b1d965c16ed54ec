"""The join of attention's results over disjoint keys."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, delivered, wide

_LARGEST = np.finfo(np.float64).max


def merge(
    outs: Sequence[ArrayLike],
    lses: Sequence[ArrayLike],
    *,
    layout: str = "bhsd",
    out: Array | None = None,
    device: str | None = None,
    kernel: str | None = None,
    stream: object = None,
) -> tuple[Array, Array]:
    """What `fmha_native.merge` computes, for host arrays, with float64 results.

    `device`, `kernel` and `stream` are accepted and ignored.

    >>> out, lse = fm.reference.merge([[[2.0]], [[4.0]]], [[0.0], [0.0]])
    >>> out.round(9).tolist(), np.exp(lse).round(9).tolist()
    ([[3.0]], [2.0])
    """
    _check(outs, lses, layout)
    weights, lse = shares(lses)
    result = np.zeros(np.shape(outs[0]))
    finite = np.ones(result.shape, bool)
    with np.errstate(all="ignore"):
        for part, part_lse, weight in zip(outs, lses, weights, strict=True):
            values = np.where(by_row(wide(part_lse), layout) == -np.inf, 0, wide(part))
            result += by_row(weight, layout) * values
            finite &= np.isfinite(values)
    # Rounded weights may add up to more than 1.
    return delivered(np.where(finite, result.clip(-_LARGEST, _LARGEST), result), out), lse


def shares(lses: Sequence[ArrayLike]) -> tuple[Array, Array]:
    """Each part's weight in each row, and the whole's LSE. A row of -inf gives 0 and -inf."""
    stacked = np.stack([wide(lse) for lse in lses])
    top = stacked.max(axis=0, initial=-_LARGEST)
    with np.errstate(all="ignore"):
        weights = np.where(stacked == top, 1, np.exp(stacked - top))
        total = weights.sum(axis=0)
        return weights / np.where(total == 0, 1, total), top + np.log(total)


def by_row(x: Array, layout: str) -> Array:
    """Makes an array shaped like an LSE broadcast against its output."""
    return (x.swapaxes(-1, -2) if layout == "bshd" and x.ndim > 1 else x)[..., None]


def _check(outs: Sequence[ArrayLike], lses: Sequence[ArrayLike], layout: str) -> None:
    """Refuses what NumPy would broadcast or iterate over, and give an answer for."""
    for name, items in ("outs", outs), ("lses", lses):
        if not isinstance(items, list | tuple):
            raise TypeError(f"{name} is of type {type(items).__name__}; expected a list or tuple")
    if layout not in ("bhsd", "bshd"):
        raise ValueError(f"unknown layout: {layout!r}")
    if not outs or len(outs) != len(lses):
        raise ValueError(
            f"outs and lses have {len(outs)} and {len(lses)} items; expected as many, and 1 or more"
        )
    shape = np.shape(outs[0])
    if not 2 <= len(shape) <= 4:
        raise ValueError(f"outs[0] has shape {shape}; expected 2 to 4 axes")
    rows = by_row(np.broadcast_to(0, shape[:-1]), layout).shape[:-1]
    for name, items, expected in ("outs", outs, shape), ("lses", lses, rows):
        for i, item in enumerate(items):
            if np.shape(item) != expected:
                raise ValueError(f"{name}[{i}] has shape {np.shape(item)}; expected {expected}")
