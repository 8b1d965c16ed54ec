"""Rows so long that the CUDA kernels sum them in several chains."""

from functools import lru_cache

import numpy as np
import pytest
from support.attention.checks import assert_matches
from support.checks import assert_same_bits

import fmha_native as fm
from fmha_native._bench.accuracy import Oracle, epsilon

pytestmark = pytest.mark.large

# As many sequences as this fill the card, so that no row is shortened by splitting its keys.
COPIES = 264
DIM = 64


@lru_cache(maxsize=1)
def problem(dtype, rows, keys, values):
    rng = np.random.default_rng(0)
    q = 0.5 * rng.standard_normal((1, 1, rows, DIM))
    k, v = rng.standard_normal((2, 1, 1, 4099, DIM))
    v = np.ones_like(v) if values == "ones" else v + 8
    return q.astype(dtype), *(np.resize(x.astype(dtype), (1, 1, keys, DIM)) for x in (k, v))


def attend_copies(target, q, k, v, **options):
    if target.held == "host":
        pytest.skip("host arrays go in chunks, which are too small to fill the card")
    q, k, v = (np.broadcast_to(x, (COPIES, *x.shape[1:])) for x in (q, k, v))
    out, lse = target.run(fm.attention, q=q, k=k, v=v, return_lse=True, **options)
    assert_same_bits(out, out[:1].repeat(COPIES, axis=0), "the copies differ")
    return out[:1], lse[:1]


def assert_ones(out):
    allowed = 0 if out.itemsize == 2 else 16 * epsilon(out.dtype)
    np.testing.assert_allclose(out.astype(np.float64), 1, rtol=allowed)


def test_a_million_keys_lose_no_weight(target):
    assert_ones(attend_copies(target, *problem(target.dtype, 16, 2**20, "ones"))[0])


@pytest.mark.parametrize("keys", [2**20, 2**22])
def test_one_head_loses_no_weight(target, keys):
    if target.kernel or target.dtype.itemsize > 2:
        pytest.skip("for the library's own choice in 16 bits")
    q, k, v = problem(target.dtype, 256, keys, "ones")
    assert_ones(target.run(fm.attention, q=q, k=k, v=v))


@lru_cache(maxsize=8)
def drifting(dtype, keys, drift, hidden):
    q, k, v = (x.copy() for x in problem(dtype, 5, keys, "offset"))
    q[..., 0], k[..., 0] = DIM**0.5 * np.linspace(0, 1, 5), np.linspace(0, drift, keys)
    v[..., 1] = np.linspace(-50, 50, keys)
    ranges = np.array([[[100, keys // 8], [i * keys // 9 + keys // 4, keys]] for i in range(5)])
    options = {
        None: {},
        "mask": {"mask": np.arange(keys) >= np.arange(5)[:, None] * keys // 5},
        "ranges": {"key_ranges": ranges},
    }[hidden]
    return (q, k, v), options, Oracle(q, k, v, **options)


@pytest.mark.parametrize(
    ("chains", "more_keys", "drift", "hidden"),
    [(1, 0, 0, None), (1, 1, 0, None), (1, 200, 12, None), (2, 1, -12, None), (8, 0, 0, None)]
    + [(4, 300, 30, hidden) for hidden in (None, "mask", "ranges")],
)
def test_chains_join(target, chains, more_keys, drift, hidden):
    """Scores that drift move the reference between chains, and a mask hides some chains whole."""
    chain = {"bfloat16": 2**17, "float16": 2**14}.get(target.dtype.name, 2**11)
    arrays, options, oracle = drifting(target.dtype, chains * chain + more_keys, drift, hidden)
    assert_matches(oracle, *attend_copies(target, *arrays, **options), context=str(target))
