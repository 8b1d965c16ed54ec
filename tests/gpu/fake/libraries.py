"""Arrays of make-believe libraries, over the fake GPU's memory."""

import ctypes
import sys
import weakref
from contextlib import contextmanager
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int32, c_void_p, py_object
from types import SimpleNamespace

import numpy as np

import fmha_native as fm

DL_TENSOR_BYTES = 48
_new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class PlainArray:
    """Has only the Python protocol, in its form before DLPack 1.0."""

    def __init__(self, array, device):
        self.array = fm.to_device(array, device)
        self.streams = []

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        return self.array.__dlpack__(stream=stream)


@CFUNCTYPE(c_int, py_object, c_void_p)
def _view(array, tensor):
    ctypes.memmove(tensor, _capsule_pointer(array.capsule, b"dltensor"), DL_TENSOR_BYTES)
    return 0


@CFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))
def _current_stream(device_type, device_id, stream):
    stream[0] = ExchangeArray.current_stream
    return 0


_VERSION_1_3 = 1 | 3 << 32
_TABLE = (c_void_p * 7)(
    _VERSION_1_3, 0, 0, 0, 0, ctypes.cast(_view, c_void_p), ctypes.cast(_current_stream, c_void_p)
)
_TABLE_NAME = b"dlpack_exchange_api"


class ExchangeArray(PlainArray):
    """Has the C exchange API too, and a current stream that is not the default one."""

    __dlpack_c_exchange_api__ = _new_capsule(ctypes.addressof(_TABLE), _TABLE_NAME, None)
    current_stream = 0x5000

    def __init__(self, array, device):
        super().__init__(array, device)
        self.capsule = self.array.__dlpack__(stream=self.current_stream)


class Torch:
    """Stands for the module: its rule for exports, and a pool that can fill the fake GPU."""

    def __init__(self, fake):
        self.fake, self.current_device = fake, 0
        self.pool_has_room = self.pool_can_be_emptied = True
        self.times_emptied, self.allocated = 0, []
        self.float16, self.uint8 = np.float16, np.uint8
        self._C = SimpleNamespace(__file__=None, _is_tracing=lambda: False)
        self.autograd = SimpleNamespace(
            forward_ad=SimpleNamespace(_current_level=-1),
            graph=SimpleNamespace(increment_version=lambda tensor: None),
        )
        self.nn = SimpleNamespace(Parameter=None)
        self.Tensor = Tensor
        self.cuda = SimpleNamespace(
            device=self._device,
            empty_cache=self._empty_cache,
            current_stream=lambda device: SimpleNamespace(cuda_stream=Tensor.current_stream),
        )

    @contextmanager
    def _device(self, index):
        previous, self.current_device = self.current_device, index
        try:
            yield
        finally:
            self.current_device = previous

    def _empty_cache(self):
        self.times_emptied += 1
        if self.pool_can_be_emptied:
            self.fake["no_room_for_buffer"] = self.fake["no_room_for_module"] = 0

    def allocate(self, shape, dtype, device):
        if dtype is np.uint8 and not self.pool_has_room:
            raise RuntimeError("out of memory")
        was_full, self.fake["no_room_for_buffer"] = self.fake["no_room_for_buffer"], 0
        tensor = Tensor(np.zeros(shape, dtype), device)
        tensor.array.numpy()  # waits, as the upload is not on the current stream
        self.fake["no_room_for_buffer"] = was_full
        self.allocated.append(weakref.ref(tensor))
        return tensor


class Tensor(PlainArray):
    __module__ = "torch"
    current_stream = 0x5000
    requires_grad = False

    def __init__(self, array, device):
        super().__init__(array, device)
        self.device = device

    def is_neg(self):
        return False

    def new_empty(self, *shape, dtype):
        return sys.modules["torch"].allocate(shape, dtype, self.device)

    def __dlpack__(self, stream=None):
        if self.__dlpack_device__()[1] != sys.modules["torch"].current_device:
            raise BufferError("the tensor is not on the current device")
        return super().__dlpack__(stream)
