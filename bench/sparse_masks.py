"""The masks that key ranges and blocks are timed with, on every back end."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from harness import to_numpy

from fmha_native import masks
from fmha_native._bench.accuracy import Oracle

BLOCK = 128


@dataclass(frozen=True)
class Sparse:
    """One mask, as a function of the length that gives our options."""

    name: str
    options: Callable
    shape: tuple = (1, 4, 4, 8192, 8192, 128)

    def __str__(self):
        return self.name

    def visible(self, rows):
        """The dense mask of some rows."""
        queries, keys = self.shape[3:5]
        options = self.options(keys)
        if "mask" in options:
            height, width = options["mask_block"]
            return options["mask"][np.arange(queries)[rows] // height].repeat(width, 1)[:, :keys]
        return masks.to_dense(options["key_ranges"][rows], keys) & (
            np.arange(keys) <= np.arange(keys - queries, keys)[rows, None]
            if options.get("causal")
            else True
        )


def document_starts(count, length):
    cuts = np.sort(np.random.default_rng(0).choice(length, count - 1, replace=False))
    return np.array([0, *cuts, length], np.int32)


def documents(count, length):
    return {"key_ranges": masks.documents(np.diff(document_starts(count, length))), "causal": True}


def leading_and_window(leading, left, length, queries=None):
    ranges = masks.leading_and_window(queries or length, length, leading=leading, left=left)
    return {"key_ranges": ranges}


def blocks(share, size, length, rows=None):
    count = -(-length // size)
    order = np.random.default_rng(0).random((rows or count, count)).argsort(axis=1)
    return {"mask": order < round(share * count), "mask_block": (size, size)}


def neighbourhood(width, size, length):
    return {"key_ranges": masks.neighbourhood((length // width, width), size)}


def tree(drafts, length):
    return {"key_ranges": masks.tree((np.arange(drafts) - 1) // 3, cached=length - drafts)}


def check(sparse, q, k, v, out, count=50):
    rows = np.s_[:: max(q.shape[2] // count, 1)]
    arrays = map(to_numpy, (q[-1, -1, rows], k[-1, -1], v[-1, -1]))
    verdict = Oracle(*arrays, mask=sparse.visible(rows)).judge(to_numpy(out[-1, -1, rows]))
    assert verdict.passed, f"{sparse}: error {verdict}"


def flops_of(sparse):
    batch, heads, *_, dim = sparse.shape
    return 4 * dim * batch * heads * int(sparse.visible(np.s_[:]).sum())
