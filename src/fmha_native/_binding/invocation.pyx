"""One call's state, from its arguments to its results."""

cimport cython
from cpython.ref cimport Py_XDECREF
from libc.stdint cimport uintptr_t

from fmha_native._binding.cpp cimport core

from fmha_native import _kinds


cdef extern from "recycled_call.hpp":
    core.Call* take_call "fmha::RecycledCall::take"() except +
    void give_back_call "fmha::RecycledCall::give_back"(core.Call*)


@cython.final
cdef class Function:
    """An operation, and what is to be done with a call of it."""


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Invocation:
    def __cinit__(self):
        self.cpp = take_call()

    def __dealloc__(self):
        give_back_call(self.cpp)
        for index in range(<int>core.max_results):
            Py_XDECREF(self.results[index])


cdef Invocation begin(Function function, stream):
    """`function` is None for a copy between arrays, which only needs its streams met."""
    cdef Invocation call = Invocation.__new__(Invocation)
    if function is not None:
        call.function = function
        call.cpp.arguments.signature = function.signature
    if stream is not None:
        call.stream = stream
        call.cpp.run_options.stream = <core.fmha_stream><uintptr_t>_kinds.stream_handle(stream)
    return call


cdef int hold(Invocation call, owner) except -1:
    if call.held is None:
        call.held = []
    call.held.append(owner)
    return 0


cdef str name_of(Invocation call, int number):
    return core.python_text(call.cpp.arguments.name(number))
