"""Builds `key_ranges` for common masks, in memory that is linear in the length.

A pattern is an int32 array `[Sq, R, 2]`, or `[B, 1, Sq, R, 2]` if an argument differs by sequence.
Where a function takes `queries` and `keys`, the last query is level with the last key, and `keys`
is by default the number of queries. Each raises TypeError or ValueError for an argument that does
not fit.
"""

from ._combining import intersection, union
from ._dense import from_dense, picture, to_dense
from ._patterns import (
    causal,
    chunks,
    documents,
    leading_and_window,
    left_padding,
    neighbourhood,
    prefix_lm,
    segments,
    tree,
    window,
)

__all__ = [
    "causal",
    "chunks",
    "documents",
    "from_dense",
    "intersection",
    "leading_and_window",
    "left_padding",
    "neighbourhood",
    "picture",
    "prefix_lm",
    "segments",
    "to_dense",
    "tree",
    "union",
    "window",
]
