"""Views of arrays that are not NumPy's, and results of their kind."""

cimport numpy as cnp

from fmha_native._binding.cpp cimport core, dlpack
from fmha_native._binding.device_array cimport DeviceArray, new_device_array, wrap_layout
from fmha_native._binding.dlpack_import cimport (
    import_tensor,
    import_usable,
    tensor_dtype_name,
    tensor_place,
    tensor_strides,
)
from fmha_native._binding.dtypes cimport numpy_dtype
from fmha_native._binding.invocation cimport is_updated, name_of, operand_of, view_of
from fmha_native._binding.libraries cimport Library, library_of
from fmha_native._binding.streams cimport meet_stream
from fmha_native._binding.views cimport (
    alias,
    is_aligned,
    new_numpy,
    numpy_view,
    read_indirectly,
    read_numpy,
    refuse_dtype,
    set_axis,
    start_view,
)

cnp.import_array()


cdef int read_foreign(Invocation call, int number, value) except -1:
    if number == call.function.signature.kind_giver:
        call.like = value
    if type(value) is DeviceArray:
        view_of(call, number).place = (<DeviceArray>value).place
        if (<DeviceArray>value).place.is_gpu():
            meet_stream(call, 0, None)
        else:
            call.cpp.request.has_cpu_resident = True
        return read_numpy(call, number, (<DeviceArray>value).layout)
    cdef dlpack.Tensor tensor
    cdef const core.Operand* operand = operand_of(call, number)
    cdef bint written = operand.role == core.Role.result or is_updated(call, number)
    if import_tensor(call, operand.name, value, written, &tensor) and written:
        raise ValueError(
            f"{name_of(call, number)} is read-only; expected an array that can be written"
        )
    return read_tensor(call, number, &tensor)


cdef int read_tensor(Invocation call, int number, const dlpack.Tensor* tensor) except -1:
    cdef Array* view = start_view(
        call, number, <char*>tensor.data + tensor.byte_offset, tensor.ndim
    )
    view.dtype = dlpack.dtype_of(tensor[0])
    if view.dtype == core.FMHA_ABSENT:
        refuse_dtype(call, number, tensor_dtype_name(tensor))
    view.place = tensor_place(operand_of(call, number).name, tensor)
    tensor_strides(tensor, view.stride)
    for axis in range(view.ndim):
        set_axis(view, axis, tensor.shape[axis], view.stride[axis])
    if is_aligned(view):
        return 0
    if view.place.is_gpu():
        raise ValueError(
            f"{name_of(call, number)} is on a GPU and not aligned to its {tensor.bits // 8} bytes"
        )
    return read_indirectly(call, number, numpy_view(view))


cdef new_foreign(Invocation call, const Array* fresh, void** address):
    """Returns what `finish_foreign` takes."""
    cdef Library library = library_of(call.like)
    cdef dlpack.Tensor tensor
    cdef DeviceArray ours
    shape = cnp.PyArray_IntTupleFromIntp(fresh.ndim, <cnp.npy_intp*>fresh.shape)
    result = library.kind.empty(call.like, shape, numpy_dtype(fresh.dtype), fresh.place.is_gpu())
    if result is not None:
        import_usable(call, library_of(result), result, &tensor)
        address[0] = <char*>tensor.data + tensor.byte_offset
        if library.kind.knows_streams:
            return result
        layout = alias(
            numpy_dtype(fresh.dtype), fresh.ndim, <cnp.npy_intp*>fresh.shape, NULL, address[0]
        )
        ours = wrap_layout(layout, fresh.place, result)
    elif fresh.place.is_gpu() or type(call.like) is DeviceArray:
        ours = new_device_array(
            fresh.place, fresh.dtype, fresh.ndim, <cnp.npy_intp*>fresh.shape, True
        )
        address[0] = cnp.PyArray_DATA(ours.layout)
    else:
        return new_numpy(fresh, address)
    if fresh.place.is_gpu():
        meet_stream(call, 0, None)
    return ours


cdef finish_foreign(Invocation call, result):
    if type(result) is DeviceArray or type(result) is cnp.ndarray:
        return library_of(call.like).kind.adopted(call.like, result)
    return result
