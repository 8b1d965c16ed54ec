"""Which CPU kernel is chosen when none is named."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fmha_native as fm

ARCHS = [kernel.arch for kernel in fm.kernels("cpu")]
CPU_INFO = Path("/proc/cpuinfo").read_text()


def chosen(rows, keys, dim, dtype="bfloat16"):
    q, k = (np.zeros((n, dim), dtype) for n in (rows, keys))
    return fm.explain(q, k, k, device="cpu").kernel


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(("rows", "keys", "dim"), [(1, 500, 64), (4, 9, 128), (300, 300, 80)])
def test_the_widest_vectors_and_their_first_tile_are_chosen(rows, keys, dim, dtype):
    first = next(x for x in fm.kernels("cpu") if (x.op, x.dtype) == ("attention", dtype))
    assert chosen(rows, keys, dim, dtype) == first


@pytest.mark.skipif("amx" not in ARCHS, reason="needs AMX")
def test_amx_is_passed_over_where_its_tiles_would_be_mostly_padding():
    assert chosen(300, 300, 64).arch == "amx"
    assert chosen(17, 4, 16).arch != "amx"


@pytest.mark.skipif("avx512bf16" not in ARCHS, reason="needs AVX-512 BF16")
def test_bfloat16_dot_products_are_chosen_only_where_they_are_fast():
    """Linux refuses AMX to a process with a small signal stack."""
    script = """
import ctypes
stack = ctypes.create_string_buffer(8192)
described = (ctypes.c_size_t * 3)(ctypes.addressof(stack), 0, len(stack))
assert ctypes.CDLL(None).sigaltstack(described, None) == 0
import numpy as np, ml_dtypes, fmha_native as fm
x = np.zeros((512, 512), "bfloat16")
out, lse = fm.attention(x, x, x, return_lse=True, device="cpu")
print(fm.explain(x, x, x, device="cpu").kernel.arch)
print(fm.attention_backward.explain(x, x, x, x, out, lse, device="cpu").kernel.arch)
print(fm.matmul.explain(x, x, device="cpu").kernel.arch)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    is_slow = "GenuineIntel" in CPU_INFO and "model\t\t: 85\n" not in CPU_INFO
    assert run.stdout.split() == ["avx512" if is_slow else "avx512bf16"] * 3
