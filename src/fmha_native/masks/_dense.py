"""Between ranges and a matrix of rows by keys, as an array or as a picture."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._arrays import Ranges, checked_ranges, number, packed, require_few
from ._combining import union


def from_dense(mask: ArrayLike) -> Ranges:
    """The ranges `[..., Sq, R, 2]` of a mask `[..., Sq, Sk]`, in which true or positive is visible.

    The mask must have an entry for every key. A row with more than 16 separate runs of visible
    keys is a `ValueError`.

    >>> print(masks.picture(masks.from_dense([[1, 0, 1]]), 3))
    █ · █
    """
    array = np.asarray(mask)
    if array.dtype.kind not in "biu":
        raise TypeError(
            f"mask is {array.dtype}; expected booleans or integers: for an additive mask, write "
            "mask == 0"
        )
    if not 1 <= array.ndim <= 4:
        raise ValueError(f"mask has shape {array.shape}; expected up to [B, Hq, Sq, Sk]")
    if array.dtype.kind == "i" and (least := array.min(initial=0)) < 0:
        raise ValueError(f"mask holds {least}; expected no negative value: write mask > 0")
    is_edge = np.diff(np.atleast_2d(array).astype(bool, copy=False), prepend=False, append=False)
    counts = np.count_nonzero(is_edge, axis=-1) // 2
    require_few(counts)  # before listing what may be billions of edges
    return packed(counts, (np.flatnonzero(is_edge) % is_edge.shape[-1]).reshape(-1, 2))


def to_dense(ranges: ArrayLike, keys: int) -> NDArray[np.bool_]:
    """The boolean mask `[..., Sq, keys]` that the ranges stand for.

    >>> masks.to_dense([[[1, 3]]], 4).tolist()
    [[False, True, True, False]]
    """
    bounds, key = checked_ranges("ranges", ranges), np.arange(number("keys", keys))
    mask = np.zeros((*bounds.shape[:-2], len(key)), bool)
    for one in np.moveaxis(bounds, -2, 0):
        mask |= (one[..., :1] <= key) & (key < one[..., 1:])
    return mask


def picture(ranges: ArrayLike, keys: int, *, size: int = 32) -> str:
    """Text with a line for each row of one head: `█` for a visible key, and `·` for a hidden one.

    Beyond `size` rows or keys a mark stands for several, and is `▒` if only some are visible.

    >>> print(masks.picture(masks.causal(1000), 1000, size=2))
    ▒ ·
    █ ▒
    """
    bounds = checked_ranges("ranges", ranges)
    if np.prod(bounds.shape[:-3]) != 1:
        raise ValueError(
            f"ranges has shape {bounds.shape}; expected those of one sequence and head, such as "
            f"ranges[{', '.join('0' * (bounds.ndim - 3))}]"
        )
    rows = union(bounds.reshape(bounds.shape[-3:]))
    keys, size = number("keys", keys), number("size", size, least=1)
    height, width = (max(-(-length // size), 1) for length in (len(rows), keys))
    edges = np.append(np.arange(0, keys, width), keys)
    lines = []
    for first in range(0, len(rows), height):
        band = rows[first : first + height]
        starts, stops = band.reshape(-1, 2).T[..., None]
        visible = np.diff((edges.clip(starts, stops) - starts).sum(axis=0))
        marks = np.select([visible == 0, visible == len(band) * np.diff(edges)], ["·", "█"], "▒")
        lines.append(" ".join(marks))
    return "\n".join(lines)
