cimport cython
from cpython.ref cimport Py_XDECREF, Py_XINCREF, PyObject
from libc.stdint cimport uint32_t
from libcpp.vector cimport vector

from fmha_native._binding.cpp cimport core, dlpack


cdef enum Purpose:
    to_run, to_explain, to_plan, to_classify


@cython.final
cdef class Function:
    cdef const core.Signature* signature
    cdef Purpose purpose
    cdef object defined  # what Python calls
    cdef tuple inputs  # the names of its positional arguments
    cdef vector[int] input_rows
    cdef object record  # makes its value of all its results, where None stands for an absent one
    cdef dict rows  # of the arrays that it takes as keywords, by name


@cython.final
cdef class Invocation:
    cdef core.Call* cpp
    cdef Function function
    cdef list held  # whatever owns the memory of a view, other than the caller's own arrays

    cdef object like  # the input that gives the results their kind, unless that is NumPy's
    cdef PyObject* results[core.max_results]  # given or allocated; a list would slow small calls
    cdef dict indirect  # a NumPy view of each that kernels cannot write, and then its stand-in
    cdef bint has_begun  # to write them
    cdef uint32_t updated  # a bit for each term that the call writes in place

    cdef object stream  # the caller's
    cdef const dlpack.Exchange* last_asked  # for its current stream
    cdef void* last_current
    cdef vector[core.fmha_stream] streams_ahead, streams_waiting  # see meet_stream
    cdef bint outlives_return  # `held` must last until the GPU has finished
    cdef object lender_error  # such as a Ctrl-C, which cannot be raised through the core


cdef Invocation begin(Function function, stream)
cdef int hold(Invocation call, owner) except -1
cdef str name_of(Invocation call, int number)


cdef inline const core.Operand* operand_of(Invocation call, int number) noexcept:
    return &call.cpp.arguments.signature.operand(number)


cdef inline bint is_updated(Invocation call, int number) noexcept:
    return number < 32 and call.updated >> number & 1


cdef inline core.Array* view_of(Invocation call, int number) noexcept:
    return &call.cpp.arguments.add(number)


cdef inline void keep_result(Invocation call, int row, result) noexcept:
    cdef PyObject** slot = &call.results[row - call.function.signature.first_result()]
    cdef PyObject* earlier = slot[0]
    slot[0] = <PyObject*>result
    Py_XINCREF(slot[0])
    Py_XDECREF(earlier)
