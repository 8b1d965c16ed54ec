"""This CPU's ceilings and a plain product, as yardsticks on as many threads as the kernels use."""

import ctypes
import os
import shutil
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
from harness import Yardstick

import fmha_native as fm

STEPS = 6_000_000  # about 10 ms, beside which starting the threads is nothing
PRODUCTS = 600  # likewise
READ_BYTES = 512 * 2**20  # well past the last-level cache


@cache
def _library():
    compiler = shutil.which(os.environ.get("CXX", "c++"))
    if compiler is None:
        pytest.skip("measuring the ceilings needs a C++ compiler")
    flags = ["-std=c++20", "-O2", "-ffp-contract=fast", "-shared", "-fPIC", "-pthread"]
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/ceilings.so"
        source = Path(__file__).with_suffix(".cpp")
        subprocess.run([compiler, *flags, source, "-o", path], check=True)
        library = ctypes.CDLL(path)
    library.multiply_on_threads.restype = ctypes.c_int64
    library.multiply_on_threads.argtypes = ctypes.c_int, ctypes.c_bool, ctypes.c_int64
    library.product_on_threads.restype = ctypes.c_int64
    library.product_on_threads.argtypes = ctypes.c_int, ctypes.c_int64
    library.read_on_threads.argtypes = ctypes.c_int, ctypes.c_void_p, ctypes.c_int64
    library.copy_on_threads.argtypes = ctypes.c_int, *[ctypes.c_void_p] * 2, ctypes.c_int64
    return library


def multiply_ceiling(dtype="float32", threads=None):
    """Of the vector units: a matrix unit such as AMX can exceed it."""
    bfloat16 = dtype == "bfloat16"
    run = partial(_library().multiply_on_threads, threads or fm.get_num_threads(), bfloat16, STEPS)
    return Yardstick("bf16 ceiling" if bfloat16 else "FMA ceiling", run, flops=run())


def product_loop():
    """It loads as much as a kernel does, so sharing a core slows it as much. The ceiling's loop
    lives in registers, and suffers far less."""
    run = partial(_library().product_on_threads, fm.get_num_threads(), PRODUCTS)
    return Yardstick("product loop", run, flops=run())


def read_ceiling():
    lines = np.ones(READ_BYTES + 64, np.uint8)
    lines = lines[-lines.ctypes.data % 64 :]
    read, threads = _library().read_on_threads, fm.get_num_threads()
    return Yardstick(
        "read ceiling", lambda: read(threads, lines.ctypes.data, READ_BYTES), bytes=READ_BYTES
    )


def copy_ceiling():
    """Its bytes are those read and those written."""
    source, copy = np.ones((2, READ_BYTES // 2), np.uint8)
    run, threads = _library().copy_on_threads, fm.get_num_threads()
    return Yardstick(
        "copy",
        lambda: run(threads, copy.ctypes.data, source.ctypes.data, copy.nbytes),
        bytes=READ_BYTES,
    )
