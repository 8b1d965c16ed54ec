from cpython.ref cimport PyObject

from fmha_native._binding.invocation cimport Invocation


# `inputs` has an object for each of the function's. A tuple would slow small calls.
cdef int read_inputs(Invocation call, PyObject** inputs) except -1
cdef int read_given(Invocation call, str name, value) except -1


cdef inline int read_keyword(Invocation call, str name, value) except -1:
    return 0 if value is None else read_given(call, name, value)
