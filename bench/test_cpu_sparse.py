"""Key ranges and block masks on the CPU, beside a dense problem and compiled FlexAttention.

Our times include building the ranges. FlexAttention's leave out its mask and its compiling.
"""

from functools import partial

import numpy as np
import pytest
from sparse_masks import (
    BLOCK,
    Sparse,
    blocks,
    check,
    documents,
    flops_of,
    leading_and_window,
    neighbourhood,
    tree,
)
from workloads import Workload

import fmha_native as fm
from fmha_native import masks
from fmha_native.tracking._measuring import measure
from fmha_native.tracking._yardsticks import Yardstick

WHOLE_TILES = [
    Sparse("documents", partial(documents, 6)),
    Sparse("leading_and_window", partial(leading_and_window, 4, 1023)),
    Sparse("blocks", partial(blocks, 0.11, BLOCK)),
    Sparse("odd_documents", partial(documents, 9), (2, 6, 2, 7000, 7000, 64)),
    Sparse("odd_leading", partial(leading_and_window, 70, 700), (1, 8, 2, 6000, 6000, 96)),
    Sparse("blocks_of_64", partial(blocks, 0.2, 64), (1, 8, 8, 4096, 4096, 64)),
]
BROKEN_TILES = [Sparse("neighbourhood", partial(neighbourhood, 96, 13), (1, 4, 4, 6144, 6144, 64))]
DECODE_SHAPE = (4, 32, 8, 1, 65536, 128)
DECODES = [
    Sparse("leading_and_window", partial(leading_and_window, 4, 4091, queries=1), DECODE_SHAPE),
    Sparse("blocks", partial(blocks, 1 / 16, 64, rows=1), DECODE_SHAPE),
]
dtypes = pytest.mark.parametrize("dtype", ["float32", "bfloat16"])


def arrays_of(benchmark, shape, dtype):
    """A run that is not timed has one head."""
    shape = (1, 1, 1, *shape[3:]) if benchmark.disabled else shape
    return Workload("", shape).arrays(dtype)


def attend(sparse, q, k, v, **more):
    return fm.attention(q, k, v, **sparse.options(k.shape[2]), **more, device="cpu")


def dense_like(sparse):
    return Workload("dense", (1, *sparse.shape[1:3], 2048, 2048, sparse.shape[5]))


def flex_attention(sparse, arrays, expected):
    """As a peer, if torch is installed."""
    try:
        import torch
        from torch.nn.attention import flex_attention as flex
    except ModuleNotFoundError:
        return {}
    dtype = getattr(torch, expected.dtype.name)
    q, k, v = (torch.from_numpy(x.astype(np.float32)).to(dtype) for x in arrays)
    options = sparse.options(k.shape[2])
    if "mask" in options:
        table, size = torch.from_numpy(options["mask"]), options["mask_block"][0]
        is_visible = lambda b, h, i, j: table[i // size, j // size]  # noqa: E731
    else:
        ranges, size = torch.from_numpy(options["key_ranges"]), BLOCK
        if options.get("causal"):
            ranges = torch.from_numpy(masks.intersection(ranges, masks.causal(len(ranges))))
        bounds = [(x[:, 0].contiguous(), x[:, 1].contiguous()) for x in ranges.unbind(1)]
        is_visible = flex.or_masks(
            *(lambda b, h, i, j, x=x: (x[0][i] <= j) & (j < x[1][i]) for x in bounds)
        )
    mask = flex.create_block_mask(is_visible, None, None, q.shape[2], k.shape[2], "cpu", size)
    torch.compiler.reset()
    compiled = torch.compile(flex.flex_attention, dynamic=False)
    run = partial(compiled, q, k, v, block_mask=mask, enable_gqa=q.shape[1] != k.shape[1])
    ours = expected.astype(np.float32)
    assert np.linalg.norm(run().float().numpy() - ours) < 0.02 * np.linalg.norm(ours)
    return {"FlexAttention": run}


@dtypes
@pytest.mark.parametrize("sparse", WHOLE_TILES + BROKEN_TILES, ids=str)
def test_forward(benchmark, sparse, dtype):
    """Where whole tiles are visible, the target for the "dense" ratio is 0.8."""
    arrays = arrays_of(benchmark, sparse.shape, dtype)
    check(sparse, *arrays, out := attend(sparse, *arrays))

    def rivals():
        dense = dense_like(sparse)
        run = partial(fm.attention, *dense.arrays(dtype), device="cpu")
        return flex_attention(sparse, arrays, out), [Yardstick("dense", run, dense.flops)]

    kernel = fm.explain(*arrays, **sparse.options(sparse.shape[4]), device="cpu").kernel.name
    run = partial(attend, sparse, *arrays)
    measure(benchmark, run, kernel=kernel, flops=flops_of(sparse), rivals=rivals)


@dtypes
@pytest.mark.parametrize("sparse", WHOLE_TILES + BROKEN_TILES, ids=str)
def test_backward(benchmark, sparse, dtype):
    """FlexAttention has no backward pass on a CPU."""
    q, k, v = arrays_of(benchmark, sparse.shape, dtype)
    results = attend(sparse, q, k, v, return_lse=True)

    def run(function=fm.attention_backward):
        return function(q, q, k, v, *results, **sparse.options(k.shape[2]), device="cpu")

    # Each row's weights add up to 1, so dv adds up to what dout does.
    of_dv, of_dout = (x.astype(np.float32).sum(axis=(1, 2)) for x in (run().v, q))
    assert np.linalg.norm(of_dv - of_dout) < 0.01 * np.linalg.norm(of_dout)

    def rivals():
        dense = dense_like(sparse)
        arrays = dense.arrays(dtype)
        arrays = arrays[0], *arrays, *fm.attention(*arrays, return_lse=True, device="cpu")
        backward = partial(fm.attention_backward, *arrays, device="cpu")
        return {}, [Yardstick("dense", backward, 2.5 * dense.flops)]

    kernel = run(fm.attention_backward.explain).kernel.name
    measure(benchmark, run, kernel=kernel, flops=2.5 * flops_of(sparse), rivals=rivals)


@pytest.mark.parametrize("sparse", DECODES, ids=str)
def test_decode(benchmark, sparse):
    """Beside a cache that holds only the visible keys."""
    q, k, v = arrays_of(benchmark, sparse.shape, "bfloat16")
    options = sparse.options(k.shape[2]) | {"device": "cpu"}
    run = partial(fm.attention, q, k, v, **options)
    check(sparse, q, k, v, run())
    gathered = (x.compress(sparse.visible(np.s_[:])[0], axis=2) for x in (k, v))
    ruler = Yardstick("gathered", partial(fm.attention, q, *gathered, device="cpu"))
    kernel = fm.explain(q, k, v, **options).kernel.name
    measure(benchmark, run, kernel=kernel, flops=flops_of(sparse), rivals=lambda: ({}, [ruler]))


@dtypes
def test_tree_of_drafts(benchmark, dtype):
    drafts, keys = 64, 32768
    sparse = Sparse("tree", partial(tree, drafts), (1, 8, 2, drafts, keys, 128))
    arrays = arrays_of(benchmark, sparse.shape, dtype)
    run = partial(attend, sparse, *arrays)
    check(sparse, *arrays, run())
    ruler = Yardstick("causal", partial(fm.attention, *arrays, causal=True, device="cpu"))
    kernel = fm.explain(*arrays, **sparse.options(keys), device="cpu").kernel.name
    measure(benchmark, run, kernel=kernel, flops=flops_of(sparse), rivals=lambda: ({}, [ruler]))


def band_of_ranges(length):
    return {"key_ranges": masks.window(length, left=255)}


def band_of_blocks(length):
    """A view in which each row of blocks is the last, moved along by one."""
    count = length // BLOCK
    diagonals = np.isin(np.arange(1 - count, count), (-1, 0))
    mask = np.lib.stride_tricks.sliding_window_view(diagonals, count)[::-1]
    return {"mask": mask, "mask_block": (BLOCK, BLOCK)}


@pytest.mark.parametrize("both_passes", [False, True], ids=["forward", "both_passes"])
@pytest.mark.parametrize("band", [band_of_ranges, band_of_blocks])
def test_a_band_of_512k_tokens(benchmark, band, both_passes):
    """A time that is linear in the length has a ratio of 1 to that for an eighth of it."""

    def call_of(length):
        sparse = Sparse("band", band, (1, 1, 1, length, length, 64))
        q, k, v = Workload("", sparse.shape).arrays("float32")

        def run():
            out, lse = attend(sparse, q, k, v, return_lse=True)
            if both_passes:
                fm.attention_backward(q, q, k, v, out, lse, **band(length), device="cpu")
            return out

        check(sparse, q, k, v, run())
        return run, length * 256 * 4 * 64 * (3.5 if both_passes else 1)

    length = 2**15 if benchmark.disabled else 2**19
    run, flops = call_of(length)
    ruler = Yardstick("an eighth", *call_of(length // 8))
    measure(benchmark, run, kernel="the CPU's choice", flops=flops, rivals=lambda: ({}, [ruler]))
