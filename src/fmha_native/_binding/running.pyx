"""Hands a call to the core, and serves the core while it works."""

from cpython.ref cimport PyObject
from libcpp cimport bool as cpp_bool

from fmha_native._binding.cpp cimport core, gpu
from fmha_native._binding.foreign_arrays cimport new_foreign
from fmha_native._binding.invocation cimport hold
from fmha_native._binding.results cimport allocate, drop_allocated, results_of
from fmha_native._binding.streams cimport after_queueing, before_queueing, stream_of

import os
import threading

from fmha_native import _kinds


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
        call.cpp.run_options.poll_interrupt = poll_signals


cdef int prepare(Invocation call) except -1:
    """Checks the arguments and chooses a kernel, but does not run it."""
    cdef core.PythonCaller caller
    hear_signals(call)
    return caller.prepare(call.cpp[0])


cdef run(Invocation call):
    """Tries again if a GPU is full, once other libraries have given back their idle memory."""
    cdef Py_ssize_t arguments_held = 0 if call.held is None else len(call.held)
    try:
        return run_once(call)
    except MemoryError:
        if not make_room(call, arguments_held):
            raise
    return run_once(call)


cdef run_once(Invocation call):
    cdef core.PythonCaller caller
    caller.context = <PyObject*>call
    caller.on_allocate, caller.on_running = allocate, before_running
    hear_signals(call)
    call.cpp.run_options.kernel_seconds = kernel_clock
    try:
        caller.call(call.cpp[0])
        if call.cpp.checked.home.is_gpu():
            after_queueing(call, call.cpp.choice.device)
    finally:
        if call.lender_error is not None:
            raise call.lender_error
    return results_of(call)


cdef int before_running(invocation) except -1:
    cdef Invocation call = <Invocation>invocation
    call.has_begun = True
    if not call.cpp.checked.home.is_gpu():
        return 0
    call.cpp.run_options.lender.lend = lend
    call.cpp.run_options.lender.context = <void*>call
    return before_queueing(call, call.cpp.choice.device)


cdef bint make_room(Invocation call, Py_ssize_t arguments_held) except -1:
    """Whether a call that ran out of memory is worth another try."""
    cdef const core.Device* device = call.cpp.choice.device
    if device == NULL or not device.place.is_gpu() or call.cpp.choice.yields_to_cpu:
        return False
    if call.cpp.checked.overwrites_input and call.has_begun:
        return False
    cdef core.fmha_stream stream = stream_of(call)
    with nogil:
        finished = gpu.finish_unless_capturing(device[0], stream)
    if not finished:  # freeing memory would spoil the capture
        return False
    # The first results may be all that keeps a large block of a pool in use.
    drop_allocated(call)
    if call.held is not None:
        del call.held[arguments_held:]
    return _kinds.empty_pools(device.place.index)


cdef void* lend(void* context, size_t size) noexcept nogil:
    with gil:
        return borrow(<Invocation>context, size)


cdef void* borrow(Invocation call, size_t size) noexcept:
    """Working memory from the pool that holds the results, which may have the whole GPU."""
    cdef void* address = NULL
    cdef core.Array wanted
    wanted.ndim, wanted.shape[0] = 1, size
    wanted.dtype, wanted.place = core.FMHA_UINT8, call.cpp.checked.home
    try:
        hold(call, new_foreign(call, &wanted, &address))
        before_queueing(call, core.device_at(wanted.place))
        return address
    except (MemoryError, RuntimeError):  # torch and JAX raise the second when they have no room
        pass
    except BaseException as error:
        call.lender_error = error
    return NULL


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
