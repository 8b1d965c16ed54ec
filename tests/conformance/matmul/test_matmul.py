"""Every matmul kernel against a float64 product."""

from functools import lru_cache

import numpy as np
import pytest
from support.checks import describe
from support.placement import PLACEMENTS, assert_surroundings_untouched

import fmha_native as fm
from fmha_native._bench.accuracy import epsilon
from fmha_native._bench.matmul_accuracy import MatmulOracle
from fmha_native._check.cases.matmul import Case, arguments

large = pytest.mark.large


@lru_cache(maxsize=8)
def cached_oracle(*case):
    call = arguments(Case(*case))
    return MatmulOracle(call["a"], call["b"])


def check(target, m, n, k, strides=("contiguous",) * 3):
    call = arguments(Case(m, n, k, target.dtype.name, strides))
    oracle, out = cached_oracle(m, n, k, target.dtype.name), call["out"]
    assert target.run(fm.matmul, **call) is out
    assert_surroundings_untouched(out)
    if (wrong := oracle.judge(out).shares > 1).any():
        axes = ("row", "column")
        pytest.fail(describe(f"{m}x{n}x{k}", wrong, out, oracle.out, axes), pytrace=False)


@pytest.mark.parametrize(
    ("m", "n", "k"),
    [
        (1, 1, 1),
        (5, 7, 0),
        (0, 7, 3),
        (33, 65, 17),
        (40, 72, 136),
        pytest.param(1, 520, 300, marks=large),
        pytest.param(300, 1, 520, marks=large),
        pytest.param(9, 24, 4104, marks=large),
        pytest.param(256, 256, 256, marks=large),
        pytest.param(391, 600, 776, marks=large),
    ],
)
def test_sizes(matmul_target, m, n, k):
    check(matmul_target, m, n, k)


@large
@pytest.mark.parametrize("step", [-1, 0, 1])
def test_tile_edges(matmul_target, step):
    rows, columns = (min(n, 512) for n in matmul_target.tile)
    check(matmul_target, rows + step, columns + step, 64 + step)


@pytest.mark.parametrize(
    "strides",
    [
        ("contiguous", "fortran", "contiguous"),
        pytest.param(("fortran", "contiguous", "contiguous"), marks=large),
        *(pytest.param((how,) * 3, marks=large) for how in PLACEMENTS[1:]),
    ],
    ids="-".join,
)
def test_strides(matmul_target, strides):
    check(matmul_target, 40, 72, 88, strides)


@large
@pytest.mark.parametrize(("m", "n"), [(3, 48), (48, 3), (70, 130)])
@pytest.mark.parametrize("how", PLACEMENTS)
def test_a_split_inner_axis(matmul_target, m, n, how):
    check(matmul_target, m, n, 5008, (how,) * 3)


def test_sums_are_float32(matmul_target):
    """In 16 bits this sum would stop growing at 256 or 2048. No kernel may decline both layouts."""
    a = np.ones((8, 2560), matmul_target.dtype)
    outs = []
    for b in (a.T, a.T.copy()):
        try:
            outs.append(matmul_target.call(fm.matmul, a=a, b=b))
        except fm.UnsupportedError:
            continue
    assert outs, f"{matmul_target} accepted neither layout"
    assert all(out.dtype == a.dtype and (out == 2560).all() for out in outs)


@large
def test_a_long_sum_loses_nothing(matmul_target):
    """Tensor cores cut each addition toward zero, which a million terms would show."""
    terms, dtype = 2**20 + 72, matmul_target.dtype
    a = np.random.default_rng(0).uniform(0, 2**-8, (8, terms)).astype(dtype)
    out = matmul_target.run(fm.matmul, a=a, b=np.ones((8, terms), dtype).T)
    expected = a.astype(np.float64).sum(axis=1, keepdims=True).repeat(8, axis=1)
    np.testing.assert_allclose(out.astype(np.float64), expected, rtol=max(epsilon(dtype), 1e-5))
