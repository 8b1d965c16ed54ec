from fmha_native._binding.cpp.core cimport Array
from fmha_native._binding.invocation cimport Invocation


cdef int read_foreign(Invocation call, int number, value) except -1
cdef new_foreign(Invocation call, const Array* fresh, void** address)
cdef finish_foreign(Invocation call, result)
