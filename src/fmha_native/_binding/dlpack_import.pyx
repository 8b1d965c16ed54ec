"""Other libraries' arrays as DLPack tensors, ready for use on the call's stream."""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport uintptr_t

from fmha_native._binding.invocation cimport hold
from fmha_native._binding.libraries cimport library_of, refuse_derivatives
from fmha_native._binding.streams cimport adopt_stream, keep_until_finished, meet_stream


cdef inline bint is_on_gpu(int device_type) noexcept:
    return device_type in (dlpack.cuda, dlpack.cuda_managed, dlpack.rocm)


cdef int import_tensor(
    Invocation call, const char* name, value, bint written, dlpack.Tensor* tensor
) except -1:
    """The tensor's shape and strides are valid until Python next runs. Returns its flags."""
    cdef Library library = library_of(value)
    if library.has_threads:
        call.cpp.run_options.open_mp = library.open_mp
    cdef int flags
    try:
        usable = library.kind.exportable(value, written)
        if usable is not value:
            hold(call, usable)
        flags = import_usable(call, library, usable, tensor)
        if not may_lack_memory(tensor):
            return flags
        if tensor.data == NULL or not library.kind.has_memory(usable):
            raise TypeError("it has no memory, as when it is fake or its storage was freed")
        # has_memory ran Python, so the first shape and strides may be stale.
        return import_usable(call, library, usable, tensor)
    except (BufferError, RuntimeError, TypeError) as error:
        if not isinstance(error, TypeError):  # torch.func's tensors fail in torch's own words
            refuse_derivatives(name.decode(), value, 0)
        cause = str(error).partition("\n")[0]  # torch appends a C++ stack
        raise TypeError(f"{name.decode()} cannot be used in place: {cause}") from error


cdef inline bint may_lack_memory(const dlpack.Tensor* tensor) noexcept:
    """A view of no memory has its offset as its address. Asking about every array is slow."""
    for axis in range(tensor.ndim):
        if tensor.shape[axis] == 0:
            return False
    return <uintptr_t>tensor.data >> 40 == 0


cdef int import_usable(Invocation call, Library library, value, dlpack.Tensor* tensor) except -1:
    if not library.exchange:
        return import_capsule(call, library.kind, value, tensor)
    library.exchange.view(value, tensor)
    if not is_on_gpu(tensor.device_type):
        return 0
    if call.last_asked != library.exchange:  # arrays on a second GPU are refused later
        library.exchange.current_stream(tensor.device_type, tensor.device_id, &call.last_current)
        call.last_asked = library.exchange
    return meet_stream(call, <uintptr_t>call.last_current, value)


cdef int import_capsule(Invocation call, kind, value, dlpack.Tensor* tensor) except -1:
    cdef int device_type
    device_type, index = value.__dlpack_device__()
    options = {}
    if not is_on_gpu(device_type):
        capsule = capsule_of(value, options)
    else:
        if kind.knows_streams:
            options["stream"] = -1
            meet_stream(call, kind.current_stream(value), value)
        else:
            # DLPack numbers CUDA's default stream 1, and ROCm's 0.
            options["stream"] = adopt_stream(call, 0) or int(device_type != dlpack.rocm)
            keep_until_finished(call, value)
        with kind.exporting_from(index):
            capsule = capsule_of(value, options)
    # The capsule is left unconsumed, so it releases the array when the call is done with it.
    hold(call, capsule)
    if not PyCapsule_IsValid(capsule, "dltensor_versioned"):
        tensor[0] = (<dlpack.Managed*>PyCapsule_GetPointer(capsule, "dltensor")).tensor
        return 0
    cdef const dlpack.Versioned* versioned = <dlpack.Versioned*>PyCapsule_GetPointer(
        capsule, "dltensor_versioned"
    )
    if versioned.major != 1:
        raise TypeError(f"it uses DLPack {versioned.major}; expected version 1")
    tensor[0] = versioned.tensor
    return versioned.flags & dlpack.read_only_flag


cdef capsule_of(value, dict options):
    try:
        return value.__dlpack__(max_version=(1, 1), **options)
    except TypeError:  # an exporter from before DLPack 1.0
        return value.__dlpack__(**options)


cdef core.Place tensor_place(const char* name, const dlpack.Tensor* tensor) except *:
    cdef core.Place place
    if is_on_gpu(tensor.device_type):
        place.platform = (
            core.Platform.rocm if tensor.device_type == dlpack.rocm else core.Platform.cuda
        )
        place.index = tensor.device_id
    elif tensor.device_type not in (dlpack.cpu, dlpack.cuda_host, dlpack.rocm_host):
        raise ValueError(
            f"{name.decode()} is on DLPack device type {tensor.device_type}; expected the host, "
            "CUDA or ROCm"
        )
    return place


cdef void tensor_strides(const dlpack.Tensor* tensor, int64_t* in_bytes) noexcept:
    cdef int64_t packed = 1
    for axis in range(tensor.ndim - 1, -1, -1):
        in_bytes[axis] = (tensor.strides[axis] if tensor.strides else packed) * (tensor.bits // 8)
        packed *= tensor.shape[axis]


cdef str tensor_dtype_name(const dlpack.Tensor* tensor):
    if tensor.code == dlpack.complex_float:
        return f"complex{tensor.bits}"
    return f"of DLPack type {tensor.code} with {tensor.bits} bits"
