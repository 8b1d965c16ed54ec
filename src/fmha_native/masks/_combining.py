"""The union and the intersection of ranges."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Integers, Ranges, checked_ranges, packed


def union(first: ArrayLike, *others: ArrayLike) -> Ranges:
    """Each row sees the keys that any of the patterns shows it. They broadcast.

    A row's ranges come in order, and do not touch. More than 16 in one is a `ValueError`.

    >>> print(masks.picture(masks.union([0, 1], [3, 5]), 5))
    █ · · █ █
    """
    return _covered(_checked(first, *others), times=1)


def intersection(first: ArrayLike, *others: ArrayLike) -> Ranges:
    """Each row sees the keys that all of the patterns show it. Otherwise as `union`.

    >>> print(masks.picture(masks.intersection([0, 3], [2, 5]), 5))
    · · █ · ·
    """
    disjoint = [_covered([x], times=1).astype(np.int64) for x in _checked(first, *others)]
    return _covered(disjoint, times=len(disjoint))


def _checked(*patterns: ArrayLike) -> list[Integers]:
    return [checked_ranges(f"pattern {n}", x) for n, x in enumerate(patterns, 1)]


def _covered(patterns: Sequence[Integers], times: int) -> Ranges:
    """The keys that lie in at least so many of a row's ranges."""
    try:
        rows = np.broadcast_shapes(*(x.shape[:-2] for x in patterns))
    except ValueError:
        shapes = " and ".join(str(x.shape) for x in patterns)
        raise ValueError(f"patterns of shapes {shapes} differ in B, Hq or Sq") from None
    bounds = np.concatenate([np.broadcast_to(x, rows + x.shape[-2:]) for x in patterns], axis=-2)
    # The lowest bit puts a start before a stop at the same key, so that ranges that touch join.
    events = np.sort((2 * bounds + (0, 1)).reshape(*rows, 2 * bounds.shape[-2]))
    is_inside = np.cumsum(1 - 2 * (events & 1), axis=-1) >= times
    is_edge = np.diff(is_inside, prepend=False)
    pairs = (events[is_edge] >> 1).reshape(-1, 2)
    has_keys = pairs[:, 0] < pairs[:, 1]
    owners = np.flatnonzero(is_edge)[::2][has_keys] // events.shape[-1]
    counts = np.bincount(owners, minlength=int(np.prod(rows))).reshape(rows)
    return packed(counts, pairs[has_keys])
