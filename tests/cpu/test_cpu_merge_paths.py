"""Inputs aimed at the CPU merge kernels' shortcuts."""

import ml_dtypes
import numpy as np
import pytest
from support.checks import assert_same_bits
from support.merge.checks import assert_matches

import fmha_native as fm
from fmha_native._bench.merge_accuracy import MergeOracle

MERGE = [kernel for kernel in fm.kernels("cpu") if kernel.op == "merge"]
STREAMED_BYTES = 16 << 20


def each(kernels):
    return pytest.mark.parametrize("kernel", [kernel.name for kernel in kernels])


def parts(dtype, shape, lse_shape):
    rng = np.random.default_rng(0)
    outs = [np.resize(rng.standard_normal(10_007).astype(dtype), shape) for _ in range(2)]
    return outs, [rng.standard_normal(lse_shape, np.float32) for _ in range(2)]


def array_at(offset, shape, dtype):
    """It starts `offset` bytes into a cache line."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.full(size + 64, 255, np.uint8)
    start = (offset - memory.ctypes.data) % 64
    return memory[start : start + size].view(dtype).reshape(shape)


@each(MERGE)
@pytest.mark.parametrize(
    ("dtype", "head_dim", "offset"),
    [("bfloat16", 80, 16), ("float32", 80, 48), ("float32", 64, 4), ("float32", 66, 0)],
    ids=["streamed bfloat16", "streamed float32", "unaligned start", "unaligned rows"],
)
def test_a_result_too_large_for_the_cache_equals_its_halves(kernel, dtype, head_dim, offset):
    tokens = STREAMED_BYTES // (2 * head_dim * np.dtype(dtype).itemsize) + 3
    outs, lses = parts(dtype, (2, tokens, head_dim), (2, tokens))
    outs[1][1, 7, 20], lses[0][0, 9] = np.inf, -np.inf
    out, _ = fm.merge(outs, lses, out=array_at(offset, outs[0].shape, dtype), kernel=kernel)
    for head in range(2):
        half, _ = fm.merge([x[head] for x in outs], [x[head] for x in lses], kernel=kernel)
        assert_same_bits(out[head], half, f"head {head}")


@each(MERGE)
@pytest.mark.parametrize(("head_dim", "gap"), [(1024, 1), (35, 1), (35, 0)])
def test_a_streamed_result_leaves_its_neighbours_alone(kernel, head_dim, gap):
    """Each token's 15 heads are one dense run, which starts anywhere in a line."""
    shape = (STREAMED_BYTES // (15 * head_dim * 2) + 1, 15, head_dim)
    outs, lses = parts("float16", shape, shape[1::-1])
    memory = array_at(2, (shape[0] + 2, 15 + gap, head_dim), "float16")
    expected = memory.copy()
    for half in np.array_split(np.arange(shape[0]), 2):
        call = [x[half] for x in outs], [x[:, half] for x in lses]
        expected[half + 1, :15], _ = fm.merge(*call, layout="bshd", kernel=kernel)
    fm.merge(outs, lses, layout="bshd", out=memory[1:-1, :15], kernel=kernel)
    assert_same_bits(memory, expected, "the result and its surroundings")


@each(MERGE)
@pytest.mark.parametrize(("tokens", "heads"), [(1, 37), (1500, 3), (3, 4500)])
def test_blocks_of_rows_that_cross_the_lses_order(kernel, tokens, heads):
    outs, lses = parts("float16", (2, tokens, heads, 16), (2, heads, tokens))
    results = fm.merge(outs, lses, layout="bshd", kernel=kernel)
    assert_matches(MergeOracle(outs, lses, "bshd"), *results)


@each(kernel for kernel in MERGE if kernel.dtype == np.float64)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_float64_is_rounded_once(kernel, dtype):
    """Through float32, these would become ties and round to the even neighbour."""
    unit = float(ml_dtypes.finfo(dtype).eps)
    part = np.resize([1 + unit / 2 + 2.0**-40, -1 - 3 * unit / 2 + 2.0**-40], (3, 38))
    out, _ = fm.merge([part], [np.zeros(3)], out=np.empty(part.shape, dtype), kernel=kernel)
    np.testing.assert_array_equal(out.astype(float), np.sign(part) * (1 + unit))
