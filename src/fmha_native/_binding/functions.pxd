from fmha_native._binding.invocation cimport Function, Invocation


cdef Invocation begin_call(Function function, stream, dict unknown)
cdef finish(Invocation call)
