"""Arrays that stay on one device, and NumPy arrays in page-locked memory."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uintptr_t

from fmha_native._binding.cpp cimport dlpack, gpu
from fmha_native._binding.dlpack_export cimport dlpack_device_type, export_capsule
from fmha_native._binding.dlpack_import cimport (
    import_tensor,
    tensor_dtype_name,
    tensor_place,
    tensor_strides,
)
from fmha_native._binding.dtypes cimport dtype_of, numpy_dtype
from fmha_native._binding.invocation cimport Invocation, begin
from fmha_native._binding.libraries cimport is_foreign, is_nested, refuse_derivatives
from fmha_native._binding.options cimport place_option
from fmha_native._binding.streams cimport after_queueing, before_queueing
from fmha_native._binding.views cimport alias, as_bits

import numpy as np

from fmha_native import _kinds

cnp.import_array()


cdef tuple DEFAULT_STREAM_NAMES = (None, 0, 1)  # in DLPack
cdef size_t CACHE_LINE = 64


@cython.final
@cython.internal
cdef class Memory:
    cdef gpu.DeviceMemory* on_gpu
    cdef gpu.PinnedMemory* pinned

    def __dealloc__(self):
        with nogil:  # freeing may wait for the GPU
            del self.on_gpu
            del self.pinned


def pinned_empty(shape, dtype):
    """Returns an uninitialised NumPy array in page-locked memory, which a GPU copies directly.

    Without a usable GPU it is an ordinary array. Raises MemoryError if there is no room.

    >>> fm.pinned_empty((2, 8), np.float16).shape
    (2, 8)
    """
    cdef cnp.ndarray model = np.empty((), dtype)
    try:
        model = np.broadcast_to(model, shape)
    except ValueError:
        raise ValueError(
            f"shape is {shape!r:.60}; expected no negative size, and a product below 2**63"
        ) from None
    if model.dtype.hasobject:
        raise TypeError(f"dtype is {model.dtype}; expected one that holds no Python objects")
    cdef size_t size = (<object>model).nbytes
    cdef const core.Device* device = NULL
    cdef Memory memory = Memory.__new__(Memory)
    with nogil:
        device = core.first_gpu()
        if device != NULL and size > 0 and gpu.can_pin(device[0]):
            memory.pinned = new gpu.PinnedMemory(device[0], size)
    if not memory.pinned:
        return np.empty(shape, dtype)
    cdef cnp.ndarray array = alias(model.dtype, model.ndim, model.shape, NULL, memory.pinned.data())
    cnp.set_array_base(array, memory)
    return array


def to_device(array, device):
    """Returns a copy of `array` that stays on a GPU or the CPU, such as weights or a KV cache.

    Raises DeviceError if there is no such GPU, and MemoryError if it has no room.

    >>> cache = fm.to_device(np.zeros(3), "cpu")
    >>> cache[1] = 5
    >>> cache.numpy().tolist()
    [0.0, 5.0, 0.0]
    """
    cdef core.Place place = place_option(device)
    cdef Invocation call = begin(None, None)
    source = source_of(call, "array", array, None)
    cdef cnp.ndarray model = (<DeviceArray>source).layout if type(source) is DeviceArray else source
    if dtype_of(model) == core.FMHA_ABSENT:
        raise TypeError(f"array is {model.dtype}; expected booleans, integers or real floats")
    if model.ndim > gpu.max_rank:
        raise ValueError(f"array has {model.ndim} axes; expected at most {gpu.max_rank}")
    try:
        result = new_device_array(place, dtype_of(model), model.ndim, model.shape, False)
    except MemoryError:
        if not (place.is_gpu() and _kinds.empty_pools(core.device_at(place).place.index)):
            raise
        result = new_device_array(place, dtype_of(model), model.ndim, model.shape, False)
    assign(call, result, result.layout, source)
    return result


@cython.final
@cython.no_gc
cdef class DeviceArray:
    """An array on one device, made by `to_device`. A GPU orders its work on the default stream.

    Integers, slices, `...` and `None` select views, which can be assigned to. Other libraries take
    it through DLPack, with no copy.
    """

    def __cinit__(self, maker=None):
        if maker is not Memory:  # which Python cannot name
            raise TypeError("a DeviceArray is made by fmha_native.to_device(array, device)")

    @property
    def shape(self):
        return (<object>self.layout).shape

    @property
    def ndim(self):
        return self.layout.ndim

    @property
    def dtype(self):
        return self.layout.dtype

    @property
    def nbytes(self):
        return (<object>self.layout).nbytes

    @property
    def device(self):
        return core.python_text(core.place_name(self.place))

    def __len__(self):
        return len(self.layout)

    def __bool__(self):
        raise TypeError("a DeviceArray has no truth value; call its .numpy()")

    def __repr__(self):
        return f"<DeviceArray {self.shape} of {self.dtype} on {self.device}>"

    def __getitem__(self, key):
        return wrap_layout(select(self.layout, key), self.place, self.owner)

    def __setitem__(self, key, value):
        cdef Invocation call = begin(None, None)
        layout = select(self.layout, key)
        assign(call, self, layout, source_of(call, "the value", value, layout.dtype))

    def numpy(self):
        """Returns a copy in NumPy, for which it waits on a GPU."""
        if not self.place.is_gpu():
            return self.layout.copy()
        result = np.empty(self.shape, self.dtype)
        copy_between(core.device_at(self.place), result, self.layout, gpu.FMHA_TO_HOST)
        return result

    def __array__(self, dtype=None, copy=None):
        if copy is False:
            raise ValueError("a DeviceArray gives NumPy only copies; DLPack shares its memory")
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __dlpack_device__(self):
        return dlpack_device_type(self.place), self.place.index

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if tuple(dl_device) != (dlpack.cpu, 0) or copy is False:
                raise BufferError(f"an array on {self.device} cannot be exported to {dl_device}")
            return self.numpy().__dlpack__()
        cdef DeviceArray exported = to_device(self, self.device) if copy else self
        if self.place.is_gpu() and stream is not None and stream != -1:
            handle = <uintptr_t>_kinds.stream_handle(stream)
            gpu.order_streams(core.device_at(self.place)[0], NULL, <core.fmha_stream>handle)
        if type(exported.owner) is Memory and stream not in DEFAULT_STREAM_NAMES:
            (<Memory>exported.owner).on_gpu.share()
        versioned = max_version is not None and max_version[0] >= 1
        return export_capsule(exported, exported.layout, self.place, versioned, bool(copy))


cdef DeviceArray wrap_layout(cnp.ndarray layout, core.Place place, owner):
    cdef DeviceArray array = DeviceArray.__new__(DeviceArray, Memory)
    array.layout = layout
    array.place = place
    array.owner = owner
    return array


cdef DeviceArray new_device_array(
    core.Place place, fmha_dtype dtype, int ndim, const cnp.npy_intp* shape, bint brief
):
    cdef const core.Device* device
    cdef size_t size = core.element_size(dtype)
    for axis in range(ndim):
        size *= shape[axis]
    if not place.is_gpu():
        # NumPy's own alignment would leave every row of a cache astride one more line.
        owner = np.empty(size + CACHE_LINE, np.uint8)
        start = (<uintptr_t>cnp.PyArray_DATA(owner) + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE
        layout = alias(numpy_dtype(dtype), ndim, shape, NULL, <void*><uintptr_t>start)
        return wrap_layout(layout, core.device_at(place).place, owner)
    cdef Memory memory = Memory.__new__(Memory)
    with nogil:
        device = core.device_at(place)
        memory.on_gpu = new gpu.DeviceMemory(device[0], size, brief)
    layout = alias(numpy_dtype(dtype), ndim, shape, NULL, memory.on_gpu.data())
    return wrap_layout(layout, device.place, memory)


cdef cnp.ndarray select(cnp.ndarray layout, key):
    """Passes NumPy only keys that give a view, as any other would read the elements."""
    cdef list parts = list(key) if type(key) is tuple else [key]
    cdef bint has_ellipsis = False
    for index, part in enumerate(parts):
        if part is Ellipsis:
            has_ellipsis = True
        elif isinstance(part, np.integer):
            parts[index] = int(part)
        elif not (part is None or type(part) is slice or type(part) is int):
            raise TypeError(f"the index holds {part!r:.60}; expected integers, slices, ... or None")
    if not has_ellipsis:
        parts.append(Ellipsis)
    cdef cnp.ndarray view = (<object>layout)[tuple(parts)]
    if view.ndim > gpu.max_rank:
        raise IndexError(f"the index gives {view.ndim} axes; expected at most {gpu.max_rank}")
    return view


cdef source_of(Invocation call, const char* name, value, dtype):
    """A GPU's DeviceArray, or a NumPy array in the host's byte order and any given `dtype`."""
    if type(value) is not cnp.ndarray and type(value) is not DeviceArray:
        if isinstance(value, np.ma.MaskedArray):
            raise TypeError(f"{name.decode()} is a masked array, whose mask would be ignored")
        if is_foreign(value) and not isinstance(value, cnp.ndarray):
            call.cpp.run_options.stream = <core.fmha_stream>NULL
            value = foreign_source(call, name, value)
        elif is_nested(value):
            refuse_derivatives(name.decode(), value, gpu.max_rank)
    if type(value) is DeviceArray:
        if (<DeviceArray>value).place.is_gpu():
            return value
        value = (<DeviceArray>value).layout
    cdef cnp.ndarray array = value if type(value) is cnp.ndarray else np.asarray(value, dtype)
    if not cnp.PyArray_ISNOTSWAPPED(array):
        array = as_bits(array).astype(f"u{array.itemsize}").view(array.dtype.newbyteorder("="))
    return array if dtype is None or array.dtype is dtype else array.astype(dtype, copy=False)


cdef foreign_source(Invocation call, const char* name, value):
    cdef dlpack.Tensor tensor
    cdef int64_t[8] strides
    import_tensor(call, name, value, False, &tensor)
    if dlpack.dtype_of(tensor) == core.FMHA_ABSENT:
        raise TypeError(f"{name.decode()} is {tensor_dtype_name(&tensor)}; expected real numbers")
    if not 0 <= tensor.ndim <= gpu.max_rank:
        raise ValueError(f"{name.decode()} has {tensor.ndim} axes; expected at most {gpu.max_rank}")
    tensor_strides(&tensor, strides)
    layout = alias(
        numpy_dtype(dlpack.dtype_of(tensor)), tensor.ndim, <cnp.npy_intp*>tensor.shape,
        <cnp.npy_intp*>strides, <char*>tensor.data + tensor.byte_offset,
    )
    cdef core.Place place = tensor_place(name, &tensor)
    return wrap_layout(layout, place, value) if place.is_gpu() else layout


cdef int assign(Invocation call, DeviceArray array, cnp.ndarray part, source) except -1:
    if not array.place.is_gpu():
        return assign_on_host(call, part, source)
    cdef const core.Device* device = core.device_at(array.place)
    if type(source) is not DeviceArray:
        return copy_between(device, part, source, gpu.FMHA_TO_GPU)
    if source.device != array.device:
        raise ValueError(f"the value is on {source.device}; expected the host or {array.device}")
    if source.dtype != array.dtype:
        raise TypeError(f"the value is {source.dtype} and on a GPU; expected {array.dtype}")
    before_queueing(call, device)
    try:
        copy_between(device, part, (<DeviceArray>source).layout, gpu.FMHA_WITHIN_GPU)
    except MemoryError:  # parts that overlap pass through a third
        if not _kinds.empty_pools(device.place.index):
            raise
        copy_between(device, part, (<DeviceArray>source).layout, gpu.FMHA_WITHIN_GPU)
    return after_queueing(call, device)


cdef int assign_on_host(Invocation call, cnp.ndarray part, source) except -1:
    if type(source) is not DeviceArray:
        (<object>part)[...] = source
        return 0
    cdef const core.Device* device = core.device_at((<DeviceArray>source).place)
    before_queueing(call, device)
    if source.dtype == part.dtype and source.shape == (<object>part).shape:
        copy_between(device, part, (<DeviceArray>source).layout, gpu.FMHA_TO_HOST)
    else:
        (<object>part)[...] = source.numpy()
    return 0


cdef int copy_between(
    const core.Device* device, cnp.ndarray to, cnp.ndarray source, gpu.fmha_direction direction
) except -1:
    """Broadcasts `source` as NumPy's assignment does."""
    cdef gpu.Box box
    cdef int axis, other
    cdef bint repeats
    box.to = <char*>cnp.PyArray_DATA(to)
    box.source = <char*>cnp.PyArray_DATA(source)
    box.item = cnp.PyArray_ITEMSIZE(to)
    for axis in range(min(0, to.ndim - source.ndim), to.ndim):
        other = axis + source.ndim - to.ndim
        repeats = other < 0 or source.shape[other] == 1
        if not repeats and (axis < 0 or source.shape[other] != to.shape[axis]):
            raise ValueError(
                f"the value has shape {(<object>source).shape}; expected one that broadcasts to "
                f"{(<object>to).shape}"
            )
        if axis >= 0:
            box.add_axis(to.shape[axis], to.strides[axis], 0 if repeats else source.strides[other])
    with nogil:
        gpu.copy_array(device[0], box, direction)
    return 0
