"""Makes a call with its arrays on a GPU, through torch, at the strides they have on the host."""

from functools import cache
from importlib.util import find_spec

import ml_dtypes
import numpy as np

from fmha_native._check.subject import starts_rows_of


@cache
def available(platform):
    if platform == "cpu" or find_spec("torch") is None:
        return False
    import torch

    return torch.cuda.is_available() and (torch.version.hip is not None) == (platform == "rocm")


def call(function, arguments, moved):
    """Calls with the arrays named in `moved` on the GPU. One that is returned is copied back, with
    its gaps. An array that is passed twice is one array on the GPU too, and so is a view of
    another's first channels."""
    import torch

    mirrors = {}

    def there(x):
        if isinstance(x, list | tuple):
            return type(x)(map(there, x))
        if isinstance(x, dict):
            return {name: there(item) for name, item in x.items()}
        if not isinstance(x, np.ndarray):
            return x
        for mirror in mirrors.values():
            if starts_rows_of(x, mirror.array):
                return mirror.tensor[..., : x.shape[-1]]
        if id(x) not in mirrors:
            mirrors[id(x)] = _Mirror(x)
        return mirrors[id(x)].tensor

    def back(x):
        if isinstance(x, tuple):
            return getattr(x, "_make", tuple)(map(back, x))
        if not isinstance(x, torch.Tensor):
            assert not isinstance(x, np.ndarray), "the result is on the host"
            return x
        mirror = next((mirror for mirror in mirrors.values() if mirror.tensor is x), None)
        return mirror.copy_back() if mirror else _to_numpy(x)

    return back(function(**{n: there(x) if n in moved else x for n, x in arguments.items()}))


class _Mirror:
    """A GPU copy of all the memory between an array's first and last element."""

    def __init__(self, array):
        import torch

        self.array = array
        # torch has no negative strides.
        self.source = (
            array.copy() if min(array.strides, default=0) < 0 or array.size == 0 else array
        )
        size = array.itemsize
        strides = [stride // size for stride in self.source.strides]
        extent = sum((n - 1) * s for n, s in zip(array.shape, strides, strict=True)) + 1
        bits = self.source.view(f"u{size}")  # as_strided cannot name every fp8 dtype
        span = np.lib.stride_tricks.as_strided(bits, (extent if array.size else 0,), (size,))
        self.host = span.view(np.uint8)
        offset = self.source.ctypes.data % 16
        self.bytes = torch.empty(offset + span.nbytes + size, dtype=torch.uint8, device="cuda")
        typed = self.bytes.view(getattr(torch, array.dtype.name))
        self.tensor = typed.as_strided(array.shape, strides, offset // size)
        self.bytes = self.bytes[offset : offset + span.nbytes]
        if array.size:
            self.bytes.copy_(torch.from_numpy(self.host.copy()))

    def copy_back(self):
        self.host[...] = self.bytes.cpu().numpy()
        if self.source is not self.array:
            self.array[...] = self.source
        return self.array


def _to_numpy(tensor):
    import torch

    assert tensor.is_cuda
    if tensor.dtype == torch.bfloat16:
        return tensor.cpu().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.cpu().numpy()
