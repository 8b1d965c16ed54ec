# Views of arrays that are not NumPy's, and results of their kind.

cdef inline bint is_foreign(value) except -1:
    return type(value) in libraries or hasattr(type(value), "__dlpack__")


cdef int read_foreign(Invocation call, Argument argument, value) except -1:
    if argument == core.arg_q or argument == core.arg_a:
        call.like = value
    if type(value) is DeviceArray:
        call.arguments.arrays[<int>argument].place = (<DeviceArray>value).place
        meet_stream(call, 0, None)
        return read_numpy(call, argument, (<DeviceArray>value).layout)
    cdef dlpack.Tensor tensor
    cdef bint written = argument == core.arg_out
    if import_tensor(call, core.argument_name(argument), value, written, &tensor) and written:
        raise ValueError("out is read-only; expected an array that can be written")
    return read_tensor(call, argument, &tensor)


cdef int read_tensor(Invocation call, Argument argument, const dlpack.Tensor* tensor) except -1:
    cdef Array* view = &call.arguments.arrays[<int>argument]
    set_rank(view, argument, tensor.ndim)
    view.data = <char*>tensor.data + tensor.byte_offset
    view.dtype = tensor_dtype(tensor)
    if view.dtype == core.FMHA_ABSENT:
        refuse_dtype(argument, tensor_dtype_name(tensor))
    view.place = tensor_place(core.argument_name(argument), tensor)
    tensor_strides(tensor, view.stride)
    for axis in range(view.ndim):
        set_axis(view, axis, tensor.shape[axis], view.stride[axis])
    if is_aligned(view):
        return 0
    if view.place.is_gpu():
        raise ValueError(
            f"{name_of(argument)} is on a GPU and not aligned to its {tensor.bits // 8} bytes"
        )
    return read_indirectly(call, argument, numpy_view(view))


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
    elif fresh.place.is_gpu():
        ours = new_device_array(
            fresh.place, fresh.dtype, fresh.ndim, <cnp.npy_intp*>fresh.shape, True
        )
        address[0] = cnp.PyArray_DATA(ours.layout)
    else:
        return new_numpy(fresh, address)
    meet_stream(call, 0, None)
    return ours


cdef finish_foreign(Invocation call, result):
    if type(result) is DeviceArray or type(result) is cnp.ndarray:
        return library_of(call.like).kind.adopted(call.like, result)
    return result


cdef int refuse_derivatives(str name, value, int depth) except -1:
    """For a number, or lists `depth` deep, whose conversion would cut a tensor off its gradient."""
    if is_nested(value):
        if depth > 0 and "torch" in sys.modules:
            for item in value:
                if type(item) is not float and type(item) is not int and type(item) is not bool:
                    refuse_derivatives(name, item, depth - 1)
    elif is_foreign(value) and not isinstance(value, cnp.ndarray):
        try:
            library_of(value).kind.refuse_derivatives(value)
        except TypeError as error:
            raise TypeError(f"{name} cannot be used: {error}") from None
    return 0
