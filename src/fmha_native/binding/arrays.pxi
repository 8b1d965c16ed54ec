# Views of NumPy arrays, and of whatever NumPy can make into one.

cdef inline int read_attention_arrays(
    Invocation call, q, k, v, mask, bias, alibi_slopes, sinks,
    q_eff_lens, kv_eff_lens, seqstart_q, seqstart_k, page_table, out,
) except -1:
    if is_nested(q) or is_nested(k) or is_nested(v):
        q, k, v = typed_alike((q, k, v), core.arg_q)
    read_operand(call, core.arg_q, q)
    read_operand(call, core.arg_k, k)
    read_operand(call, core.arg_v, v)
    read_optional(call, core.arg_mask, mask)
    read_optional(call, core.arg_bias, bias)
    read_optional(call, core.arg_alibi_slopes, alibi_slopes)
    read_optional(call, core.arg_sinks, sinks)
    read_optional(call, core.arg_q_eff_lens, q_eff_lens)
    read_optional(call, core.arg_kv_eff_lens, kv_eff_lens)
    read_optional(call, core.arg_seqstart_q, seqstart_q)
    read_optional(call, core.arg_seqstart_k, seqstart_k)
    read_optional(call, core.arg_page_table, page_table)
    return 0 if out is None else read_out(call, out)


cdef inline int read_operand(Invocation call, Argument argument, value) except -1:
    if type(value) is cnp.ndarray:
        return read_numpy(call, argument, <cnp.ndarray>value)
    if type(value) is Converted:
        call.copied |= 1 << argument
        hold(call, value)
        return read_numpy(call, argument, (<Converted>value).array)
    if isinstance(value, cnp.ndarray):
        refuse_masked(argument, value)
        return read_numpy(call, argument, <cnp.ndarray>value)
    if is_foreign(value):
        return read_foreign(call, argument, value)
    array = as_numpy(argument, value)
    if (<object>array).base is None:
        call.copied |= 1 << argument
    hold(call, array)
    return read_numpy(call, argument, array)


cdef inline int read_optional(Invocation call, Argument argument, value) except -1:
    if value is None:
        return 0
    read_operand(call, argument, value)
    cdef Array* view = &call.arguments.arrays[<int>argument]
    if not view.on_host():
        return 0
    if core.is_index(argument):
        call.copied |= (view.dtype != core.FMHA_INT32) << argument  # the core converts it
    elif argument in (core.arg_alibi_slopes, core.arg_sinks) and core.is_integer(view.dtype):
        read_copy(call, argument, numpy_view(view).astype(np.float64))
    return 0


cdef int read_out(Invocation call, out) except -1:
    call.out = out
    if is_foreign(out) and not isinstance(out, cnp.ndarray):
        return read_foreign(call, core.arg_out, out)
    refuse_masked(core.arg_out, out)
    if not isinstance(out, cnp.ndarray):
        try:
            out = np.asarray(memoryview(out))
        except TypeError:
            raise TypeError(f"out is a {type(out).__name__}; expected an array") from None
        hold(call, out)
    if not cnp.PyArray_ISWRITEABLE(out):
        raise ValueError("out is read-only; expected an array that can be written")
    return read_numpy(call, core.arg_out, out)


cdef int read_numpy(Invocation call, Argument argument, cnp.ndarray array) except -1:
    cdef Array* view = &call.arguments.arrays[<int>argument]
    cdef fmha_dtype dtype = dtype_of(array)
    if dtype == core.FMHA_ABSENT:
        refuse_dtype(argument, array.dtype)
    set_rank(view, argument, cnp.PyArray_NDIM(array))
    view.data = cnp.PyArray_DATA(array)
    view.dtype = dtype
    for axis in range(view.ndim):
        set_axis(view, axis, cnp.PyArray_DIM(array, axis), cnp.PyArray_STRIDE(array, axis))
    if is_aligned(view) and cnp.PyArray_ISNOTSWAPPED(array):
        return 0
    return read_indirectly(call, argument, array)


cdef inline int set_rank(Array* view, Argument argument, int ndim) except -1:
    if not 0 <= ndim <= core.max_rank:
        raise ValueError(f"{name_of(argument)} has {ndim} axes; expected at most {core.max_rank}")
    view.ndim = ndim
    return 0


cdef inline void set_axis(Array* view, int axis, int64_t size, int64_t stride) noexcept:
    view.shape[axis] = size
    view.stride[axis] = stride if size > 1 else 0


cdef inline bint is_aligned(const Array* view) noexcept:
    cdef uintptr_t bits = <uintptr_t>view.data
    for axis in range(view.ndim):
        bits |= view.stride[axis]
    return bits & (core.element_size(view.dtype) - 1) == 0


cdef int read_indirectly(Invocation call, Argument argument, cnp.ndarray array) except -1:
    """For a byte-swapped or misaligned array."""
    if argument == core.arg_out:
        call.copied |= 1 << argument
        call.arguments.out_is_indirect = True
        call.indirect_out = array
        return 0
    # Broadcast axes stay so, or a small mask could become a huge one.
    distinct = as_bits(array)[(..., *[slice(None if s else 1) for s in (<object>array).strides])]
    copy = distinct.astype(distinct.dtype.newbyteorder("="), order="C")
    copy = copy.view(numpy_dtype(dtype_of(array)))
    return read_copy(call, argument, np.broadcast_to(copy, (<object>array).shape))


cdef as_bits(array):
    """A view as unsigned integers of the same byte order, which NumPy swaps for every dtype."""
    bits = np.dtype(f"u{array.itemsize}")
    return np.asarray(array).view(bits if array.dtype.isnative else bits.newbyteorder())


cdef int read_copy(Invocation call, Argument argument, copy) except -1:
    call.copied |= 1 << argument
    hold(call, copy)
    return read_numpy(call, argument, copy)


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        type, cnp.dtype, int, const cnp.npy_intp*, const cnp.npy_intp*, void*, int, void*
    )


cdef cnp.ndarray numpy_view(const Array* view):
    """Does not own the memory. For a view with no address, allocates it."""
    cdef cnp.dtype dtype = numpy_dtype(view.dtype)
    Py_INCREF(dtype)  # NumPy takes a reference
    cdef bint fresh = view.data == NULL
    cdef cnp.npy_intp* strides = NULL
    if not fresh:
        strides = <cnp.npy_intp*>view.stride
    return PyArray_NewFromDescr(
        cnp.ndarray, dtype, view.ndim, <cnp.npy_intp*>view.shape,
        strides, view.data,
        0 if fresh else cnp.NPY_ARRAY_WRITEABLE, NULL,
    )


cdef int refuse_masked(Argument argument, value) except -1:
    masked = sys.modules.get("numpy.ma")
    if masked is not None and isinstance(value, masked.MaskedArray):
        raise TypeError(
            f"{name_of(argument)} is a masked array, whose mask would be ignored; pass its "
            ".filled(0), and hide keys with mask="
        )
    return 0


cdef cnp.ndarray as_numpy(Argument argument, value):
    name = name_of(argument)
    if value is None or isinstance(value, (str, bytes, dict, set)):
        raise TypeError(f"{name} is {value!r:.60}; expected an array")
    if not core.is_index(argument):
        refuse_derivatives(name, value, core.max_rank)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} cannot be made into an array: {error}") from None
    if is_nested(value):
        if core.is_index(argument) and array.size == 0:
            return array.astype(np.int32)
        if core.is_index(argument) and array.dtype.kind in "fO":
            for item in np.asarray(value, dtype=object).flat:
                if isinstance(item, int) and abs(item) > INT64_MAX:
                    raise ValueError(f"{name} holds {item}; expected values that fit in int32")
        if argument == core.arg_bias and array.dtype.kind == "i":
            return array.astype(np.float64)
    return array


cdef inline bint is_nested(value) noexcept:
    return isinstance(value, (list, tuple))


@cython.final
@cython.internal
cdef class Converted:
    cdef cnp.ndarray array


cdef list typed_alike(tuple operands, Argument first):
    """Python's numbers have no dtype, so lists of them take that of the other operands."""
    cdef Converted converted
    typed = [x.dtype for x in operands if isinstance(x, cnp.ndarray)]
    dtype = typed[0].newbyteorder("=") if typed else np.float32 if first == core.arg_a else float
    results = list(operands)
    for index, operand in enumerate(operands):
        leaf = operand
        while is_nested(leaf) and len(leaf):
            leaf = leaf[0]
        if leaf is not operand and type(leaf) in (float, int):
            array = as_numpy(<Argument>(<int>first + <int>index), operand)
            converted = results[index] = Converted()
            converted.array = array.astype(dtype) if array.dtype.kind in "fi" else array
    return results
