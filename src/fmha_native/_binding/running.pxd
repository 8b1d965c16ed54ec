from fmha_native._binding.invocation cimport Invocation


cdef int prepare(Invocation call) except -1
cdef run(Invocation call)
