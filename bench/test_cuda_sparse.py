"""Key ranges and block masks on the GPU, beside compiled FlexAttention and our own other calls.

The ranges and blocks are on the GPU, and our times include all that each call makes of them.
FlexAttention's leave out its block mask and its compiling.
"""

from functools import cache, partial

import numpy as np
import pytest
from sparse_masks import (
    BLOCK,
    Sparse,
    blocks,
    check,
    document_starts,
    documents,
    flops_of,
    leading_and_window,
    neighbourhood,
    tree,
)
from test_cuda import agreeing, create_block_mask, flex_attention, normal, torch
from test_cuda_training import agreeing as agreeing_gradients
from test_cuda_training import backward_of

import fmha_native as fm
from fmha_native import masks
from fmha_native.tracking._measuring import measure
from fmha_native.tracking._yardsticks import Yardstick, gpu_product

SHAPE = (1, 16, 16, 16384, 16384, 128)
CASES = [
    Sparse("documents", partial(documents, 12), SHAPE),
    Sparse("leading_and_window", partial(leading_and_window, 4, 1023), SHAPE),
    Sparse("blocks", partial(blocks, 0.11, BLOCK), SHAPE),
    Sparse("odd_documents", partial(documents, 5), (1, 32, 8, 15000, 15000, 64)),
    Sparse("odd_leading", partial(leading_and_window, 70, 3000), (2, 12, 4, 12000, 12000, 128)),
    Sparse("odd_blocks", partial(blocks, 0.25, 256), (3, 10, 10, 7168, 7168, 64)),
    Sparse("neighbourhood", partial(neighbourhood, 128, 13), (1, 16, 16, 16384, 16384, 64)),
]
DECODE_SHAPE = (16, 32, 8, 1, 65536, 128)
DECODES = [
    Sparse("leading_and_window", partial(leading_and_window, 4, 4091, queries=1), DECODE_SHAPE),
    Sparse("blocks", partial(blocks, 1 / 16, 64, rows=1), DECODE_SHAPE),
]


def race(benchmark, run, explained, flops, rivals):
    from cuda_timing import race_on_gpu

    timing = {"synchronize": torch.cuda.synchronize, "timer": partial(race_on_gpu, rounds=15)}
    measure(benchmark, run, kernel=explained.kernel.name, flops=flops, rivals=rivals, **timing)


def held(options):
    there = {name: x for name, x in options.items() if isinstance(x, np.ndarray)}
    return options | {name: torch.from_numpy(x.copy()).cuda() for name, x in there.items()}


def arrays_of(sparse):
    """q, k, v, and the options."""
    batch, heads, kv_heads, rows, keys, dim = sparse.shape
    torch.manual_seed(0)
    k, v = normal(2, batch, kv_heads, keys, dim)
    return normal(batch, heads, rows, dim), k, v, held(sparse.options(keys))


def nearest_call(sparse):
    """The options of our own call that is most like this one, and its flops."""
    (batch, heads, _, length, _, dim), given = sparse.shape, sparse.options.args
    if sparse.options.func is documents:
        starts = document_starts(given[0], length)
        options = {"seqstart_q": starts, "seqstart_k": starts, "causal": True}
        options["max_seqlen_q"] = int(np.diff(starts).max())
        return {"packed": (held(options), flops_of(sparse))}
    if sparse.options.func is leading_and_window:
        pairs = int(np.minimum(np.arange(length), given[1]).sum()) + length
        return {"window": ({"window": (given[1], 0)}, 4 * dim * batch * heads * pairs)}
    return {}


def rule_of(sparse):
    """As a user of FlexAttention would write it."""
    kind, given, length = sparse.options.func, sparse.options.args, sparse.shape[4]
    options = held(sparse.options(length))
    if kind is documents:
        ids = options["key_ranges"][:, 0, 0].contiguous()
        return lambda b, h, i, j: (ids[i] == ids[j]) & (j <= i)
    if kind is leading_and_window:
        return lambda b, h, i, j: ((j < given[0]) | (i - j <= given[1])) & (j <= i)
    if kind is blocks:
        return lambda b, h, i, j: options["mask"][i // given[1], j // given[1]]
    width, reach = given[0], given[1] // 2

    def is_near(own, other, size):
        return (own.clamp(reach, size - 1 - reach) - other).abs() <= reach

    return lambda b, h, i, j: (
        is_near(i // width, j // width, length // width) & is_near(i % width, j % width, width)
    )


@cache
def flex_of(sparse):
    _, heads, kv_heads, rows, keys, _ = sparse.shape
    mask = create_block_mask(rule_of(sparse), None, None, rows, keys, "cuda")
    torch.compiler.reset()
    compiled = torch.compile(flex_attention, dynamic=False)
    return partial(compiled, block_mask=mask, enable_gqa=heads != kv_heads)


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("sparse", CASES, ids=str)
def test_mask(benchmark, sparse, direction):
    """The targets to FlexAttention, forward and backward, are 1.7 and 1.5 for ranges, and 1.4 and
    1.2 for blocks. Forward, that to "packed" and "window" is 0.95."""
    q, k, v, options = arrays_of(sparse)
    check(sparse, q, k, v, fm.attention(q, k, v, **options))
    dout, is_forward = normal(*q.shape), direction == "forward"
    function, work = (fm.attention, 1) if is_forward else (fm.attention_backward, 2.5)

    def call_of(options, function=function):
        if is_forward:
            return partial(function, q, k, v, **options)
        results = fm.attention(q, k, v, return_lse=True, **options)
        return partial(function, dout, q, k, v, *results, **options)

    run = call_of(options)

    def rivals():
        flex, name = flex_of(sparse), "FlexAttention"
        if is_forward:
            peers = agreeing(run(), {name: partial(flex, q, k, v)})
        else:
            peers = agreeing_gradients(run(), {name: backward_of(flex, dout, q, k, v)})
        own = nearest_call(sparse).items()
        rulers = [Yardstick(name, call_of(x), work * flops) for name, (x, flops) in own]
        return peers, rulers or [gpu_product()]

    race(benchmark, run, call_of(options, function.explain)(), work * flops_of(sparse), rivals)


def race_forward(benchmark, sparse, ruler_of):
    q, k, v, options = arrays_of(sparse)
    run = partial(fm.attention, q, k, v, **options)
    check(sparse, q, k, v, run(), count=8)
    explained = fm.explain(q, k, v, **options)
    race(benchmark, run, explained, flops_of(sparse), lambda: ({}, [ruler_of(q, k, v)]))


@pytest.mark.parametrize("sparse", DECODES, ids=str)
def test_decode(benchmark, sparse):
    """Beside a cache that holds only the visible keys."""
    visible = torch.from_numpy(sparse.visible(np.s_[:])[0]).cuda()

    def gathered(q, k, v):
        return Yardstick("gathered", partial(fm.attention, q, k[:, :, visible], v[:, :, visible]))

    race_forward(benchmark, sparse, gathered)


@pytest.mark.parametrize(
    ("batch", "drafts", "keys"), [(1, 64, 32768), (8, 64, 32768), (5, 13, 20000)]
)
def test_tree_of_drafts(benchmark, batch, drafts, keys):
    """The target is 0.9."""
    sparse = Sparse("tree", partial(tree, drafts), (batch, 32, 8, drafts, keys, 128))
    race_forward(
        benchmark, sparse, lambda *x: Yardstick("causal", partial(fm.attention, *x, causal=True))
    )


def test_backward_with_rows_that_see_everything(benchmark):
    """Longformer's pattern. A linear time has a ratio of 1 to that for an eighth of the length."""

    def call_of(length):
        first_rows = np.zeros((length, 1, 2), np.int32)
        first_rows[:64, 0, 1] = length
        ranges = masks.union(masks.window(length, left=511), first_rows)
        shape = (1, 4, 1, length, length, 128)
        q, k, v, options = arrays_of(Sparse("global", lambda _: {"key_ranges": ranges}, shape))
        arrays = q, q, k, v, *fm.attention(q, k, v, return_lse=True, **options)
        run = partial(fm.attention_backward, *arrays, **options)
        # Each row's weights add up to 1, so dv adds up to what dout does.
        of_dv, of_dout = (x.float().sum((1, 2)) for x in (run().v, q))
        assert (of_dv - of_dout).norm() < 0.01 * of_dout.norm()
        return run, fm.attention_backward.explain(*arrays, **options), 10 * 128 * 4 * 576 * length

    eighth, _, flops = call_of(2**16)
    race(benchmark, *call_of(2**19), lambda: ({}, [Yardstick("an eighth", eighth, flops)]))


@pytest.mark.parametrize("both_passes", [False, True], ids=["forward", "both_passes"])
def test_a_million_tokens_of_documents(benchmark, both_passes):
    """A time that is linear in the length has a ratio of 1 to that for an eighth of it."""
    lengths = np.diff(document_starts(64, 2**17))

    def call_of(repeats):
        ranges = masks.documents(np.tile(lengths, repeats))
        shape = (1, 4, 4, len(ranges), len(ranges), 128)
        sparse = Sparse("documents", lambda _: {"key_ranges": ranges, "causal": True}, shape)
        q, k, v, options = arrays_of(sparse)

        def run():
            out, lse = fm.attention(q, k, v, return_lse=True, **options)
            if both_passes:
                fm.attention_backward(q, q, k, v, out, lse, **options)
            return out

        last = (x[:, :, -lengths[-1] :] for x in (q, k, v))
        alone = {"last document": partial(fm.attention, *last, causal=True)}
        agreeing(run()[:, :, -lengths[-1] :], alone)
        pairs = repeats * int((lengths.astype(np.int64) * (lengths + 1) // 2).sum())
        return (
            run,
            fm.explain(q, k, v, **options),
            4 * 128 * 4 * pairs * (3.5 if both_passes else 1),
        )

    eighth, _, flops = call_of(1)
    race(benchmark, *call_of(8), lambda: ({}, [Yardstick("an eighth", eighth, flops)]))
