"""What DLPack leaves to each array library: its current stream, its gradients and its memory.

A library is imported only once one of its arrays has been passed.
"""

from __future__ import annotations

import operator
import sys
from contextlib import AbstractContextManager, nullcontext
from functools import cache, lru_cache
from math import prod
from typing import Any

import numpy as np

_Shape = tuple[int, ...]
_NOT_RECORDED = (
    "and this call records no backward pass; use fmha_native.torch for gradients, or detach it if "
    "none is wanted"
)


class Kind:
    """Any array with DLPack. Its results are NumPy arrays on the host, DeviceArrays on a GPU."""

    # Whether the library has a current stream, on which it also reuses freed memory.
    knows_streams = False

    def exchange_api(self, array_type: type) -> object:
        return getattr(array_type, "__dlpack_c_exchange_api__", None)

    def threaded_module(self) -> str | None:
        """The file of a compiled module whose OpenMP threads, if it has any, CPU calls borrow."""
        return None

    def exportable(self, array: Any, written: bool) -> Any:
        return array

    def refuse_derivatives(self, array: Any) -> None:
        """Raises TypeError if the library would differentiate what is computed from `array`."""

    def exporting_from(self, gpu_index: int) -> AbstractContextManager[object]:
        """Surrounds `__dlpack__` for an array on that GPU."""
        return nullcontext()

    def has_memory(self, array: Any) -> bool:
        return True

    def current_stream(self, array: Any) -> int:
        raise NotImplementedError

    def empty(self, like: Any, shape: _Shape, dtype: np.dtype[Any], on_gpu: bool) -> Any:
        """A C-ordered array of the library's where `like` lives, or None for one of ours."""
        return None

    def adopted(self, like: Any, result: Any) -> Any:
        """What the caller gets for a result that is a NumPy array or a DeviceArray."""
        return result


class _Torch(Kind):
    knows_streams = True

    def __init__(self) -> None:
        self._forward_ad = sys.modules["torch"].autograd.forward_ad
        self._increment_version = sys.modules["torch"].autograd.graph.increment_version

    def exchange_api(self, array_type: type) -> object:
        # It knows nothing of what a subclass overrides.
        torch = sys.modules["torch"]
        is_plain = array_type in (torch.Tensor, torch.nn.Parameter)
        return super().exchange_api(array_type) if is_plain else None

    def threaded_module(self) -> str | None:
        path: str | None = sys.modules["torch"]._C.__file__
        return path

    def exportable(self, array: Any, written: bool) -> Any:
        if array.is_neg():  # DLPack would drop the sign
            raise TypeError("it is a lazily negated view; call its resolve_neg()")
        if array.requires_grad:
            self.refuse_derivatives(array)
            array = array.detach()
        elif self._forward_ad._current_level >= 0:  # looking for a tangent is slow
            self.refuse_derivatives(array)
        if written:
            _refuse_tracing()
            # So that a backward pass that saved the old values notices.
            self._increment_version(array)
        return array

    def refuse_derivatives(self, array: Any) -> None:
        torch = sys.modules["torch"]
        if array.requires_grad and torch.is_grad_enabled():
            raise TypeError(f"it requires gradients, {_NOT_RECORDED}")
        # Such a tensor speaks only for the innermost transform, and an outer one may be `grad`.
        if torch._C._functorch.is_functorch_wrapped_tensor(array):
            raise TypeError(f"it is inside a torch.func transform, {_NOT_RECORDED}")
        if self._forward_ad._current_level >= 0 and self._has_tangent(array):
            raise TypeError("it has a tangent, and there are no forward-mode gradients; detach it")

    def _has_tangent(self, array: Any) -> bool:
        # Below autograd the operator that calls us answers for tangents, and torch cannot be asked.
        native = sys.modules["torch"]._C
        below = native._dispatch_tls_is_dispatch_key_excluded(native.DispatchKey.ADInplaceOrView)
        return not below and self._forward_ad.unpack_dual(array).tangent is not None

    def exporting_from(self, gpu_index: int) -> AbstractContextManager[object]:
        # torch exports only from the current GPU.
        guard: AbstractContextManager[object] = sys.modules["torch"].cuda.device(gpu_index)
        return guard

    def has_memory(self, array: Any) -> bool:
        return bool(array.untyped_storage().data_ptr())

    def current_stream(self, array: Any) -> int:
        return int(sys.modules["torch"].cuda.current_stream(array.device).cuda_stream)

    def empty(self, like: Any, shape: _Shape, dtype: np.dtype[Any], on_gpu: bool) -> Any:
        plain_type, allocate, current_device, is_tracing = _torch_shortcuts(on_gpu)
        is_plain = type(like) is plain_type and not is_tracing()
        if is_plain and (not on_gpu or like.get_device() == current_device()):
            return allocate(*_torch_layout(shape, dtype))
        _refuse_tracing()
        return like.new_empty(*shape, dtype=_torch_dtype(dtype))


def _refuse_tracing() -> None:
    if sys.modules["torch"]._C._is_tracing():
        raise TypeError(
            "torch.jit.trace cannot record this call; trace "
            "fmha_native.torch.scaled_dot_product_attention instead"
        )


@cache
def _torch_dtype(dtype: np.dtype[Any]) -> Any:
    return getattr(sys.modules["torch"], dtype.type.__name__)


@cache
def _torch_shortcuts(on_gpu: bool) -> tuple[Any, Any, Any, Any]:
    """What torch's compiled code allocates with, in about half the time of `new_empty`."""
    torch = sys.modules["torch"]
    try:
        guards, is_tracing = torch._C._dynamo.guards, torch._C._is_tracing
        if on_gpu:
            return torch.Tensor, guards._empty_strided_cuda, torch._C._cuda_getDevice, is_tracing
        return torch.Tensor, guards._empty_strided_cpu, None, is_tracing
    except AttributeError:
        return None, None, None, None


@lru_cache(maxsize=64)
def _torch_layout(shape: _Shape, dtype: np.dtype[Any]) -> tuple[_Shape, _Shape, Any]:
    strides = tuple(prod(max(n, 1) for n in shape[axis + 1 :]) for axis in range(len(shape)))
    return shape, strides, _torch_dtype(dtype)


class _CuPy(Kind):
    knows_streams = True

    def current_stream(self, array: Any) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(array.device.id).ptr)

    def empty(self, like: Any, shape: _Shape, dtype: np.dtype[Any], on_gpu: bool) -> Any:
        with like.device:
            return sys.modules["cupy"].empty(shape, dtype)


class _Jax(Kind):
    def exportable(self, array: Any, written: bool) -> Any:
        self.refuse_derivatives(array)
        if written:
            raise TypeError("JAX arrays are immutable")
        return array

    def refuse_derivatives(self, array: Any) -> None:
        if isinstance(array, sys.modules["jax"].core.Tracer):
            raise TypeError("it is traced; under jit, grad or vmap, use fmha_native.jax")

    def empty(self, like: Any, shape: _Shape, dtype: np.dtype[Any], on_gpu: bool) -> Any:
        # JAX's own pool has most of the GPU's memory, and knows when JAX has done with a result.
        (device,) = like.devices()
        return sys.modules["jax"].numpy.empty(shape, dtype, device=device) if on_gpu else None

    def adopted(self, like: Any, result: Any) -> Any:
        jax = sys.modules["jax"]
        if isinstance(result, np.ndarray):
            return jax.device_put(result, *like.devices())
        return jax.numpy.from_dlpack(result)  # a new array, which waits for the kernel


_KINDS = {"torch": _Torch, "cupy": _CuPy, "jax": _Jax, "jaxlib": _Jax}


def kind_of(array: object) -> Kind:
    for ancestor in type(array).__mro__:
        if kind := _KINDS.get(ancestor.__module__.partition(".")[0]):
            return kind()
    return Kind()


def empty_pools(gpu_index: int) -> bool:
    """Has torch and CuPy return their idle memory, which JAX cannot. False if neither is in use."""
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    if cupy := sys.modules.get("cupy"):
        with cupy.cuda.Device(gpu_index):
            cupy.get_default_memory_pool().free_all_blocks()
    return bool(torch or cupy)


def stream_handle(stream: Any) -> int:
    """From an integer, or a stream of torch, CuPy or any library with `__cuda_stream__`."""
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if handle is stream and hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    if isinstance(handle, bool) or not hasattr(handle, "__index__"):
        raise TypeError(f"stream is {stream!r:.60}; expected a GPU stream or its integer handle")
    if not 0 <= handle < 2**64:
        raise ValueError(f"stream is {handle}; expected a handle, which is 0 or more")
    return operator.index(handle)
