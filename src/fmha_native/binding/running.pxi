# Allocates the results and runs the chosen kernel without the GIL.

cdef extern from "Python.h":
    int run_signal_handlers "PyErr_CheckSignals"()  # leaves a handler's exception set
    unsigned long PyThread_get_thread_ident()


cdef extern from *:
    """static thread_local double* fmha_kernel_clock = nullptr;"""
    double* kernel_clock "fmha_kernel_clock"


# Only this thread runs signal handlers, and no other may ask for the GIL as Python shuts down.
cdef unsigned long main_thread = threading.main_thread().ident


def _note_main_thread():
    global main_thread
    main_thread = PyThread_get_thread_ident()


os.register_at_fork(after_in_child=_note_main_thread)


cdef cpp_bool poll_signals() noexcept nogil:
    with gil:
        return run_signal_handlers() != 0


cdef inline void hear_signals(Invocation call) noexcept:
    if PyThread_get_thread_ident() == main_thread:
        call.run_options.poll_interrupt = poll_signals


cdef inline int bind_attention(Invocation call) except -1:
    if not core.takes_long_to_bind(call.checked):
        core.bind_attention(call.arguments, call.options, call.checked, NULL)
        return 0
    hear_signals(call)
    with nogil:
        core.bind_attention(
            call.arguments, call.options, call.checked, call.run_options.poll_interrupt
        )
    return 0


cdef extern from "recycled_results.hpp":
    object new_recycler "fmha::RecycledResults::new_handler"()
    const size_t smallest_recycled "fmha::RecycledResults::smallest"
    object PyDataMem_SetHandler(object)


cdef object recycler = new_recycler()


cdef new_result(Invocation call, core.Choice choice, const Array* fresh, void** address):
    if call.like is not None:
        return new_foreign(call, fresh, address)
    if not choice.device.place.is_gpu():
        return new_numpy(fresh, address)
    cdef size_t elements = cnp.PyArray_MultiplyList(<cnp.npy_intp*>fresh.shape, fresh.ndim)
    if elements * core.element_size(fresh.dtype) < smallest_recycled:
        return new_numpy(fresh, address)
    usual = PyDataMem_SetHandler(recycler)
    try:
        return new_numpy(fresh, address)
    finally:
        PyDataMem_SetHandler(usual)


cdef inline new_numpy(const Array* fresh, void** address):
    array = numpy_view(fresh)
    address[0] = cnp.PyArray_DATA(array)
    return array


cdef run(Invocation call, core.Choice choice):
    """Tries again if a GPU is full, once other libraries have given back their idle memory."""
    cdef core.fmha_stream stream
    cdef Py_ssize_t arguments_held = 0 if call.held is None else len(call.held)
    try:
        return run_once(call, choice)
    except MemoryError:
        if not choice.device.place.is_gpu() or choice.yields_to_cpu:
            raise
        stream = stream_of(call)
        with nogil:
            finished = gpu.finish_unless_capturing(choice.device[0], stream)
        if not finished:  # freeing memory would spoil the capture
            raise
        # The first results may be all that keeps a large block of a pool in use.
        if call.held is not None:
            del call.held[arguments_held:]
        if not _kinds.empty_pools(choice.device.place.index):
            raise
    return run_once(call, choice)


cdef run_once(Invocation call, core.Choice choice):
    cdef void* out_address = NULL
    cdef void* lse_address = NULL
    out = lse = None
    if call.out is None:
        out = new_result(call, choice, &call.checked.fresh_out, &out_address)
    elif call.indirect_out is not None:
        out = new_numpy(&call.checked.fresh_out, &out_address)
    if call.checked.fresh_lse.dtype != core.FMHA_ABSENT:
        lse = new_result(call, choice, &call.checked.fresh_lse, &lse_address)
    call.checked.set_results(out_address, lse_address)

    hear_signals(call)
    call.run_options.kernel_seconds = kernel_clock
    if call.checked.home.is_gpu():
        call.run_options.lender.lend = lend
        call.run_options.lender.context = <void*>call
        before_queueing(call, choice.device)
    try:
        with nogil:
            core.run(choice, call.checked.problem, call.run_options)
        if call.checked.home.is_gpu():
            after_queueing(call, choice.device)
    finally:
        if call.lender_error is not None:
            raise call.lender_error

    if call.indirect_out is not None:
        as_bits(call.indirect_out)[...] = as_bits(out)
    if call.out is not None:
        out = call.out
    elif call.like is not None:
        out = finish_foreign(call, out)
    if lse is None:
        return out
    return out, lse if call.like is None else finish_foreign(call, lse)


def timed(function, /, *arguments, **options):
    """Returns one call's result and its seconds in kernels, transfers not counted."""
    global kernel_clock
    cdef double seconds = 0
    cdef double* outer = kernel_clock
    kernel_clock = &seconds
    try:
        return function(*arguments, **options), seconds
    finally:
        kernel_clock = outer
