"""Whether anything but plain autograd would see an operator's call."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import torch
from torch import Tensor
from torch.autograd import forward_ad

_C = torch._C


def _bits(*names: str) -> int:
    keys = (_C.DispatchKeySet(getattr(_C.DispatchKey, name)) for name in names)
    return reduce(or_, (key.raw_repr() for key in keys))


# Modes, transforms, tracers and every unusual kind of tensor bring a key of their own.
_UNUSUAL = ~_bits(
    *("BackendSelect", "ADInplaceOrView"),
    *(kind + device for kind in ("", "Autograd", "Autocast") for device in ("CPU", "CUDA")),
)
_thread_keys, _is_profiled = _C._dispatch_tls_local_include_set, _C._autograd._profiler_enabled


def is_thread_watched() -> bool:
    """By a mode, transform, tracer or profiler, whatever the tensors."""
    return bool(
        _thread_keys().raw_repr() & _UNUSUAL
        or _C._is_torch_function_mode_enabled()
        or forward_ad._current_level >= 0
        or _is_profiled()
    )


def are_watched(tensors: Sequence[Tensor]) -> bool:
    keys = 0
    for tensor in tensors:
        keys |= _C._dispatch_keys(tensor).raw_repr()
    return bool(keys & _UNUSUAL or _C._has_torch_function(tensors) or is_thread_watched())
