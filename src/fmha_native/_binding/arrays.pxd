from fmha_native._binding.invocation cimport Invocation


cdef int read_inputs(Invocation call, tuple inputs) except -1
cdef int read_given(Invocation call, str name, value) except -1


cdef inline int read_keyword(Invocation call, str name, value) except -1:
    return 0 if value is None else read_given(call, name, value)
