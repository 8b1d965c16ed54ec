"""Which pieces of the sequence each rank holds, and which of them meet."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Piece(NamedTuple):
    number: int  # in the whole sequence
    length: int
    place: int  # of its first position, in the rank's own array

    @property
    def start(self) -> int:
        return self.number * self.length

    @property
    def stop(self) -> int:
        return self.start + self.length


class Meeting(NamedTuple):
    rows: Piece
    keys: Piece
    positions: dict[str, Any]  # the options that say where those lie

    @property
    def is_own(self) -> bool:
        """Each piece of rows has one such meeting, on its own rank, whatever the mask."""
        return self.rows.number == self.keys.number


@dataclass(frozen=True)
class Plan:
    ranks: int
    is_zigzag: bool
    rows: int  # on each rank
    keys: int
    left: int | None
    right: int | None
    is_top_left: bool
    starts: tuple[int, ...] | None  # of packed documents, in the whole sequence

    @property
    def piece_count(self) -> int:
        return self.ranks * (1 + self.is_zigzag)

    def pieces(self, rank: int, positions: int) -> list[Piece]:
        if not self.is_zigzag:
            return [Piece(rank, positions, 0)]
        half = positions // 2
        return [Piece(rank, half, 0), Piece(self.piece_count - 1 - rank, half, half)]

    def meetings(self, rank: int, source: int) -> list[Meeting]:
        """Of one rank's rows with another's keys, less those that the mask hides."""
        return [
            Meeting(rows, keys, self._positions(rows, keys))
            for rows in self.pieces(rank, self.rows)
            for keys in self.pieces(source, self.keys)
            if rows.number == keys.number or self._may_see(rows, keys)
        ]

    def needs(self, rank: int, source: int) -> bool:
        return any(
            self._may_see(rows, keys)
            for rows in self.pieces(rank, self.rows)
            for keys in self.pieces(source, self.keys)
        )

    @property
    def _diagonal(self) -> int:
        return 0 if self.is_top_left else self.ranks * (self.keys - self.rows)

    def _may_see(self, rows: Piece, keys: Piece) -> bool:
        first, last = rows.start + self._diagonal, rows.stop - 1 + self._diagonal
        if self.left is not None and keys.stop <= first - self.left:
            return False
        if self.right is not None and keys.start > last + self.right:
            return False
        return self.starts is None or len(self._shared_starts(rows, keys)) > 1

    def _shared_starts(self, rows: Piece, keys: Piece) -> tuple[int, ...]:
        """Those of the documents that reach into both pieces, and then the end of the last."""
        starts = self.starts or ()
        first = max(bisect_right(starts, max(rows.start, keys.start)) - 1, 0)
        return starts[first : bisect_left(starts, min(rows.stop, keys.stop)) + 1]

    def _positions(self, rows: Piece, keys: Piece) -> dict[str, Any]:
        if self.starts is None:
            return {"q_offset": rows.start + self._diagonal - keys.start}
        starts = np.array(self._shared_starts(rows, keys), np.int32)
        of_rows, of_keys = (starts.clip(x.start, x.stop) for x in (rows, keys))
        return {
            "seqstart_q": of_rows - rows.start,
            "seqstart_k": of_keys - keys.start,
            "q_offset": (of_rows - of_keys)[:-1],
        }
