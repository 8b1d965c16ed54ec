"""The gradient of a key with a tiny weight keeps its last bits."""

import numpy as np
import pytest

import fmha_native as fm

KERNELS = [
    kernel.name
    for kernel in fm.kernels("cpu")
    if (kernel.op, kernel.dtype) == ("attention_backward", "float32")
    and kernel.arch in ("baseline", "avx2", "neon")
]


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_exponent_is_not_rounded(kernel):
    """The scores and the LSE are exact. float32's log2(e) costs 8e-7, and a rounding 2.6e-6."""
    k = np.linspace(-45, -60, 1000, dtype=np.float32)[:, None]
    k[0] = 0
    one, v, lse = np.ones((1, 1), np.float32), np.ones_like(k), np.zeros(1, np.float32)
    dv = fm.attention_backward(one, one, k, v, one, lse, scale=1, kernel=kernel).v
    np.testing.assert_allclose(dv, np.exp(k.astype(np.float64)), rtol=1.2e-6)


@pytest.mark.parametrize("kernel", KERNELS)
def test_alibi_rounds_a_score_once(kernel):
    """Up to 64 that costs 1.9e-6, and rounding the slope's product first costs as much again."""
    k = np.random.default_rng(0).uniform(0, 1, (1000, 1)).astype(np.float32)
    one, v, lse = np.ones((1, 1), np.float32), np.ones_like(k), np.ones(1, np.float32)
    slopes = np.float32([0.06])
    scores = k.astype(np.float64) - float(slopes[0]) * np.arange(999, -1, -1)[:, None]
    options = {"scale": 1, "alibi_slopes": slopes, "kernel": kernel}
    dv = fm.attention_backward(one, one, k, v, one, lse, **options).v
    np.testing.assert_allclose(dv, np.exp(scores - 1), rtol=3.1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("slope", "key", "bias"), [(np.inf, 0, 0), (3e38, 1e33, 3.4028234e38)])
def test_an_alibi_term_that_overflows_gives_no_nan(kernel, slope, key, bias):
    one, k = np.ones((1, 1), np.float32), np.full((9, 1), key, np.float32)
    options = {"bias": one * np.float32(bias), "alibi_slopes": np.float32([slope])}
    options |= {"mask": np.arange(9) < 8, "scale": 1, "kernel": kernel}
    lse = np.zeros(1, np.float32)
    assert np.isfinite(fm.attention_backward(one, one, k, k * 0, one, lse, **options).v).all()
