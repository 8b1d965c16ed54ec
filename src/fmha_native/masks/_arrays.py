"""Checks the integers that describe a mask, and puts ranges into the form that attention takes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ranges = NDArray[np.int32]
Integers = NDArray[np.int64]

LONGEST = 2**30 - 1
MOST_RANGES = 16


def integer_array(name: str, value: ArrayLike) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} has rows of unequal length; fill up the shorter ones") from None
    if array.dtype.kind in "iu":
        return array
    if array.size:
        raise TypeError(f"{name} is {array.dtype}; expected integers")
    return array.astype(np.int64)


def integers(name: str, value: ArrayLike, *shapes: str, least: int = 0) -> Integers:
    """`shapes` are those allowed, with a letter for each axis: "" is a number."""
    array = integer_array(name, value)
    if array.ndim not in map(len, shapes):
        expected = " or ".join(f"[{', '.join(x)}]" if x else "a number" for x in shapes)
        raise ValueError(f"{name} has shape {array.shape}; expected {expected}")
    for extreme in (int(array.min()), int(array.max())) if array.size else ():
        if not least <= extreme <= LONGEST:
            verb = "holds" if array.ndim else "is"
            raise ValueError(f"{name} {verb} {extreme}; expected {least} to {LONGEST}")
    return array.astype(np.int64)


def number(name: str, value: ArrayLike, least: int = 0) -> int:
    return int(integers(name, value, "", least=least))


def by_sequence(name: str, value: ArrayLike) -> Integers:
    """A number, or one for each sequence as [B, 1, 1], for its heads and rows."""
    array = integers(name, value, "", "B")
    return array.reshape(-1, 1, 1) if array.ndim else array


def by_token(array: NDArray[Any]) -> NDArray[Any]:
    """[S] as it is, or [B, S] with an axis for the heads."""
    return array[:, None] if array.ndim == 2 else array


def checked_ranges(name: str, value: ArrayLike) -> Integers:
    """As [..., Sq, R, 2], within the longest sequence, and with no stop before its start."""
    array = integer_array(name, value)
    if array.shape[-1:] != (2,) or array.ndim > 5:
        raise ValueError(
            f"{name} has shape {array.shape}; expected one that broadcasts to [B, Hq, Sq, R, 2]"
        )
    bounds = array.clip(0, min(LONGEST, np.iinfo(array.dtype).max)).astype(np.int64)
    return np.maximum(bounds, bounds[..., :1])[(None,) * (3 - array.ndim)]


def stacked(*ranges: tuple[ArrayLike, ArrayLike]) -> Ranges:
    """From each range's starts and stops, which broadcast to one for each row."""
    bounds = np.stack(np.broadcast_arrays(*(bound for pair in ranges for bound in pair)), axis=-1)
    return bounds.clip(0, LONGEST).astype(np.int32).reshape(*bounds.shape[:-1], len(ranges), 2)


def require_few(counts: NDArray[Any]) -> None:
    """`counts` has the number of ranges in each row."""
    if counts.max(initial=0) <= MOST_RANGES:
        return
    worst = [int(i) for i in np.unravel_index(counts.argmax(), counts.shape)]
    raise ValueError(
        f"row {worst if len(worst) > 1 else worst[0]} needs {counts.max()} ranges, and key_ranges "
        f"takes at most {MOST_RANGES}; pass such a pattern as mask=, with mask_block= if it is "
        "made of blocks"
    )


def packed(counts: NDArray[Any], pairs: NDArray[Any]) -> Ranges:
    """From [N, 2] ranges in the order of their rows. Spare places are empty ranges."""
    require_few(counts)
    most = int(counts.max(initial=1))
    ranges = np.zeros((*counts.shape, most, 2), np.int32)
    ranges[np.arange(most) < counts[..., None]] = pairs
    return ranges
