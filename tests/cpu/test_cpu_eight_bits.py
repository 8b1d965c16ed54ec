"""The decode path widens 8-bit rows in pairs of vectors, then singly, then with an overlap."""

import numpy as np
import pytest

import fmha_native as fm
from fmha_native._check.cases.append import EIGHT_BITS

KERNELS = {
    kernel.arch: kernel
    for kernel in reversed(fm.kernels("cpu"))
    if (kernel.op, kernel.dtype) == ("attention", "float32") and not kernel.unavailable
}


@pytest.mark.parametrize("rows", [1, 2, 7])
@pytest.mark.parametrize("dim", [16, 55, 128])
@pytest.mark.parametrize("dtype", EIGHT_BITS)
@pytest.mark.parametrize("arch", KERNELS)
def test_every_code_in_every_channel(arch, dtype, dim, rows):
    """Each head has one key, with one element that is not 0. Its score is then the LSE."""
    codes = np.arange(256, dtype=np.uint8)[:, None, None, None]
    kv = (codes * np.eye(dim, dtype=np.uint8)[:, None]).view(dtype)
    q = np.broadcast_to(np.float32(1), (256, dim, rows, dim))
    options = {"scale": 1, "kernel": KERNELS[arch]}
    out = fm.attention(q, np.zeros_like(kv), kv, **options)
    np.testing.assert_array_equal(out, np.broadcast_to(kv.astype(np.float32), out.shape))
    lse = fm.attention(q, kv, np.zeros_like(kv), return_lse=True, **options)[1]
    numbers = np.broadcast_to(codes[..., 0].view(dtype).astype(np.float32), lse.shape)
    np.testing.assert_array_equal(lse[~np.isinf(numbers)], numbers[~np.isinf(numbers)])
