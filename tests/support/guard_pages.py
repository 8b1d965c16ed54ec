"""Arrays that touch an unreadable page, so that one stray byte read or written ends the process."""

import ctypes
import mmap

import numpy as np

PROT_NONE = 0
_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def guarded(array, side):
    """A copy with the same strides, whose "first" or "last" byte lies against a guard page."""
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    below = -sum(min(reach, 0) for reach in reaches) if array.size else 0
    extent = sum(map(abs, reaches)) + array.itemsize if array.size else 0
    room = -(-extent // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, room + 2 * mmap.PAGESIZE)
    address = np.frombuffer(memory, np.uint8).ctypes.data
    for guard in (address, address + mmap.PAGESIZE + room):
        if _mprotect(guard, mmap.PAGESIZE, PROT_NONE):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    start = mmap.PAGESIZE + below + {"first": 0, "last": room - extent}[side]
    copy = np.ndarray(array.shape, array.dtype, memory, start, array.strides)
    copy[...] = array
    return copy


def all_guarded(arguments, side):
    def guard(x):
        if isinstance(x, list | tuple):
            return type(x)(map(guard, x))
        if isinstance(x, dict):
            return all_guarded(x, side)
        return guarded(x, side) if isinstance(x, np.ndarray) else x

    return {name: guard(x) for name, x in arguments.items()}
