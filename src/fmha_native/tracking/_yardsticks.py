"""Work that the library does not affect: a device's ceilings, and a plain product."""

import ctypes
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from fmha_native._bench.measure import Run

from ._comparison import comparison

STEPS = 6_000_000  # about 10 ms, beside which starting the threads is nothing
PRODUCTS = 600  # likewise
READ_BYTES = 512 * 2**20  # well past the last-level cache


@dataclass(frozen=True)
class Yardstick:
    """Compared by its rate if both it and the call have `flops` or `bytes`, or else by its time."""

    name: str
    run: Run
    flops: float | None = None
    bytes: float | None = None


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(Path(__file__).with_name("libfmha_ceilings.so")))
    library.multiply_on_threads.restype = ctypes.c_int64
    library.multiply_on_threads.argtypes = ctypes.c_int, ctypes.c_bool, ctypes.c_int64
    library.product_on_threads.restype = ctypes.c_int64
    library.product_on_threads.argtypes = ctypes.c_int, ctypes.c_int64
    library.read_on_threads.argtypes = ctypes.c_int, ctypes.c_void_p, ctypes.c_int64
    library.copy_on_threads.argtypes = ctypes.c_int, *[ctypes.c_void_p] * 2, ctypes.c_int64
    return library


def multiply_ceiling(dtype: str = "float32", threads: int | None = None) -> Yardstick:
    """Of the vector units: a matrix unit such as AMX can exceed it."""
    bfloat16, threads = dtype == "bfloat16", threads or comparison.yardstick_threads()
    run = partial(_library().multiply_on_threads, threads, bfloat16, STEPS)
    return Yardstick("bf16 ceiling" if bfloat16 else "FMA ceiling", run, flops=run())


def product_loop() -> Yardstick:
    """It loads as much as a kernel does, so sharing a core slows it as much. The ceiling's loop
    lives in registers, and suffers far less."""
    run = partial(_library().product_on_threads, comparison.yardstick_threads(), PRODUCTS)
    return Yardstick("product loop", run, flops=run())


def read_ceiling() -> Yardstick:
    lines = np.ones(READ_BYTES + 64, np.uint8)
    lines = lines[-lines.ctypes.data % 64 :]
    read, threads = _library().read_on_threads, comparison.yardstick_threads()
    return Yardstick(
        "read ceiling", lambda: read(threads, lines.ctypes.data, READ_BYTES), bytes=READ_BYTES
    )


def copy_ceiling() -> Yardstick:
    """Its bytes are those read and those written."""
    source, copy = np.ones((2, READ_BYTES // 2), np.uint8)
    run, threads = _library().copy_on_threads, comparison.yardstick_threads()
    return Yardstick(
        "copy",
        lambda: run(threads, copy.ctypes.data, source.ctypes.data, copy.nbytes),
        bytes=READ_BYTES,
    )


def interpreter() -> Yardstick:
    return Yardstick("python", lambda: sorted(map(str, range(10_000))))


def _on_gpu(gpu: str, *shape: int) -> Any:
    torch = import_module("torch")
    # A generator of its own leaves the random numbers of the user's tests as they were.
    return torch.randn(shape, device=gpu, dtype=torch.bfloat16, generator=torch.Generator(gpu))


@cache
def gpu_product(gpu: str = "cuda") -> Yardstick:
    size = 8192
    a, b = _on_gpu(gpu, 2, size, size)
    return Yardstick("matmul", partial(a.matmul, b), flops=2 * size**3)


@cache
def gpu_read(gpu: str = "cuda") -> Yardstick:
    data = _on_gpu(gpu, READ_BYTES // 2).view(import_module("torch").float32)
    return Yardstick("read", data.sum, bytes=data.nbytes)
