"""The ranges of the masks that models use."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import (
    LONGEST,
    MOST_RANGES,
    Integers,
    Ranges,
    by_sequence,
    by_token,
    integer_array,
    integers,
    number,
    packed,
    require_few,
    stacked,
)
from ._combining import union
from ._dense import from_dense


def causal(queries: int, keys: ArrayLike | None = None) -> Ranges:
    """As `causal=True`, for use in a union.

    >>> print(masks.picture(masks.causal(2, 3), 3))
    █ █ ·
    █ █ █
    """
    return window(queries, keys, left=None, right=0)


def window(
    queries: int, keys: ArrayLike | None = None, *, left: int | None, right: int | None = 0
) -> Ranges:
    """As `window=(left, right)`, for use in a union.

    >>> print(masks.picture(masks.window(2, 4, left=1), 4))
    · █ █ ·
    · · █ █
    """
    position = _positions(queries, keys)
    start = 0 if left is None else position - number("left", left)
    stop = LONGEST if right is None else position + number("right", right) + 1
    return stacked((np.broadcast_to(start, position.shape), stop))


def leading_and_window(
    queries: int, keys: ArrayLike | None = None, *, leading: ArrayLike, left: int
) -> Ranges:
    """A row sees the first `leading` keys, its own, and `left` keys before its own. It is causal.

    StreamingLLM calls those first keys attention sinks.

    >>> print(masks.picture(masks.leading_and_window(2, 6, leading=1, left=1), 6))
    █ · · █ █ ·
    █ · · · █ █
    """
    stop = _positions(queries, keys) + 1
    first = np.minimum(_beside(stop, "leading", leading), stop)
    return stacked((0, first), (stop - 1 - number("left", left), stop))


def prefix_lm(queries: int, keys: ArrayLike | None = None, *, prefix: ArrayLike) -> Ranges:
    """Every row sees the first `prefix` keys, and beyond them is causal.

    >>> print(masks.picture(masks.prefix_lm(3, prefix=2), 3))
    █ █ ·
    █ █ ·
    █ █ █
    """
    stop = _positions(queries, keys) + 1
    return stacked((0, np.maximum(_beside(stop, "prefix", prefix), stop)))


def chunks(queries: int, keys: ArrayLike | None = None, *, size: int) -> Ranges:
    """A row sees the whole chunk of `size` keys that it stands in.

    >>> print(masks.picture(masks.chunks(2, 5, size=2), 5))
    · · █ █ ·
    · · · · █
    """
    size = number("size", size, least=1)
    start = _positions(queries, keys) // size * size
    return stacked((start, start + size))


def left_padding(padding: ArrayLike) -> Ranges:
    """No row sees its sequence's first `padding` keys. It serves any number of rows and keys.

    >>> print(masks.picture(masks.left_padding(2), 5))
    · · █ █ █
    """
    return stacked((np.atleast_1d(by_sequence("padding", padding)), LONGEST))


def documents(lengths: ArrayLike) -> Ranges:
    """A row sees its own document, of those that lie end to end with these `lengths`.

    They are `[N]` or, filled up with zeros, `[B, N]`. Where one sequence's come to less than
    another's, its last rows see nothing.

    >>> print(masks.picture(masks.documents([1, 2]), 3))
    █ · ·
    · █ █
    · █ █
    """
    sizes = integers("lengths", lengths, "N", "BN")
    stops = np.cumsum(sizes, axis=-1)
    totals = sizes.sum(axis=-1, keepdims=True)
    rows = number("the sum of lengths", totals.max(initial=0))
    ranges = np.zeros((*sizes.shape[:-1], rows, 1, 2), np.int32)
    own = stacked((stops - sizes, stops)).reshape(-1, 1, 2)
    ranges[np.arange(rows) < totals] = own.repeat(sizes.ravel(), axis=0)
    return ranges[:, None] if sizes.ndim == 2 else ranges


def segments(ids: ArrayLike) -> Ranges:
    """A row sees the keys that have its id, from `[S]` or `[B, S]`.

    An id may come in up to 16 separate runs.

    >>> print(masks.picture(masks.segments([7, 3, 7]), 3))
    █ · █
    · █ ·
    █ · █
    """
    array = integer_array("ids", ids)
    if array.ndim not in (1, 2):
        raise ValueError(f"ids has shape {array.shape}; expected [S] or [B, S]")
    array = by_token(array)
    length = max(array.shape[-1], 1)
    opens = np.ones(array.shape, bool)
    opens[..., 1:] = array[..., 1:] != array[..., :-1]
    firsts = np.flatnonzero(opens)  # of the runs, through all the sequences
    sizes = np.diff(firsts, append=array.size)
    sequence, starts = np.divmod(firsts, length)
    _, id_number = np.unique(array[opens], return_inverse=True)
    _, segment, run_counts = np.unique(
        sequence * len(firsts) + id_number, return_inverse=True, return_counts=True
    )
    of_token = segment.repeat(sizes).reshape(array.shape)
    require_few(run_counts[of_token])
    runs = np.stack([starts, starts + sizes], axis=-1)[np.argsort(segment, kind="stable")]
    return packed(run_counts, runs)[of_token]


def tree(parents: ArrayLike, *, cached: ArrayLike = 0) -> Ranges:
    """For speculative drafts that follow `cached` keys. Each sees those, its ancestors and itself.

    `parents` is `[N]` or `[B, N]`, and gives each draft's parent: an earlier draft, or -1 for the
    last cached token. Any tree of up to 15 levels fits, and most deeper ones in depth-first order.

    >>> print(masks.picture(masks.tree([-1, 0, 0], cached=1), 4))
    █ █ · ·
    █ █ █ ·
    █ █ · █
    """
    above = by_token(integers("parents", parents, "N", "BN", least=-1))
    count = above.shape[-1]
    if len(late := np.argwhere(above >= np.arange(count))):
        raise ValueError(
            f"draft {late[0, -1]} has parent {above[tuple(late[0])]}; expected an earlier draft, "
            "or -1"
        )
    # The spare last row is the parent -1, which sees no draft.
    sees = np.zeros((*above.shape[:-1], count + 1, count), bool)
    planes = np.indices(above.shape[:-1], sparse=True)
    for draft in range(count):
        sees[..., draft, :] = sees[(*planes, above[..., draft])]
        sees[..., draft, draft] = True
    start = _beside(above, "cached", cached)
    drafts = from_dense(sees[..., :count, :]) + start[..., None, None]
    return union(stacked((0, start)), drafts)


def neighbourhood(grid: ArrayLike, size: ArrayLike, *, clipped: bool = False) -> Ranges:
    """Each token of a `(height, width)` grid, in row-major order, sees the box of `size` around it.

    `size` is a number or a pair, and at most 16 high. An even one reaches further back than ahead.
    At an edge the box moves inwards, as in NATTEN, or with `clipped` is cut off.

    >>> print(masks.picture(masks.neighbourhood((1, 3), (1, 3), clipped=True), 3))
    █ █ ·
    █ █ █
    · █ █
    """
    sides = integers("grid", grid, "2", least=1)
    box = integers("size", size, "", "2", least=1)
    if sides.size != 2 or box.shape not in ((), (2,)):
        raise ValueError(f"grid is {grid!r} and size {size!r}; expected (height, width) for each")
    number("the grid's height times its width", sides.prod())
    (height, width), (box_height, box_width) = sides, np.broadcast_to(box, 2)
    lines = int(min(box_height, height))
    if lines > MOST_RANGES:
        raise ValueError(
            f"size is {box_height} high, and each line takes a range; expected at most "
            f"{MOST_RANGES}"
        )
    top, bottom = (x.repeat(width) for x in _spans(height, box_height, clipped))
    left, right = (np.tile(x, height) for x in _spans(width, box_width, clipped))
    return stacked(
        *(
            (line * width + left, line * width + np.where(line < bottom, right, left))
            for line in top + np.arange(lines)[:, None]
        )
    )


def _spans(length: int, size: int, clipped: bool) -> tuple[Integers, Integers]:
    """Where each place's box starts and stops, along one side of a grid."""
    start = np.arange(length) - size // 2
    if not clipped:
        start = start.clip(0, max(length - size, 0))
    return start.clip(0, length), (start + size).clip(0, length)


def _positions(queries: int, keys: ArrayLike | None) -> Integers:
    """Of the rows among the keys, as [Sq] or [B, 1, Sq]."""
    queries = number("queries", queries)
    rows = np.arange(queries, dtype=np.int64)
    return rows if keys is None else rows + (by_sequence("keys", keys) - queries)


def _beside(by_row: Integers, name: str, value: ArrayLike) -> Integers:
    """`value` by sequence, if it has as many as another argument has given `by_row`."""
    array = by_sequence(name, value)
    if by_row.ndim == 3 == array.ndim and 1 != len(array) != len(by_row) != 1:
        raise ValueError(
            f"{name} has shape ({len(array)},); expected one for each of {len(by_row)} sequences"
        )
    return array
