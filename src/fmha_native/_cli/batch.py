"""A batch of sequences in padded arrays: as our call takes it, and as the peers do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fmha_native._bench.accuracy import Array
from fmha_native._bench.peers import Problem


@dataclass(frozen=True)
class Batch:
    problem: Problem
    key_counts: Sequence[int] | None = None  # without them, nothing is padding
    page_size: int | None = None

    def lengths(self, sequence: int) -> tuple[int, int]:
        """Its queries and its keys."""
        rows, keys = self.problem.q.shape[2], self.problem.k.shape[2]
        if not self.key_counts:
            return rows, keys
        return min(rows, self.key_counts[sequence]), self.key_counts[sequence]

    def arguments(self) -> dict[str, Any]:
        """The arrays of `fm.attention`."""
        q, k, v = self.problem[:3]
        arrays = {"q": q, "k": k, "v": v}
        if self.key_counts or self.page_size:
            lengths = np.array([self.lengths(x) for x in range(len(q))], np.int32).T.copy()
            arrays |= {"q_eff_lens": lengths[0], "kv_eff_lens": lengths[1]}
        if self.page_size:
            count = -(-k.shape[2] // self.page_size)
            table = np.random.default_rng(0).permutation(len(k) * count).reshape(len(k), count)
            arrays |= {name: _pool(arrays[name], table, self.page_size) for name in "kv"}
            arrays["page_table"] = table.astype(np.int32)
        return arrays

    def problems(self) -> list[Problem]:
        """The whole batch or, with lengths, each sequence without its padding."""
        q, k, v = self.problem[:3]
        pieces = zip(self.pieces(q), self.pieces(k, 1), self.pieces(v, 1), strict=True)
        return [self.problem._replace(q=q, k=k, v=v) for q, k, v in pieces]

    def pieces(self, array: Array, side: int = 0) -> list[Array]:
        """Each problem's view of an array that is padded as q is or, on side 1, as k is."""
        if not self.key_counts:
            return [array]
        return [x[None, :, : self.lengths(place)[side]] for place, x in enumerate(array)]

    def joined(self, pieces: Sequence[Array], side: int = 0) -> Array:
        like = self.problem.k if side else self.problem.q
        whole = np.zeros((*like.shape[:3], pieces[0].shape[3]), pieces[0].dtype)
        for view, piece in zip(self.pieces(whole, side), pieces, strict=True):
            view[...] = piece
        return whole


def _pool(array: Array, table: Array, page_size: int) -> Array:
    pool = np.zeros((table.size, array.shape[1], page_size, array.shape[3]), array.dtype)
    pages, slots = np.divmod(np.arange(array.shape[2]), page_size)
    pool[table[:, pages], :, slots] = array.swapaxes(1, 2)
    return pool
