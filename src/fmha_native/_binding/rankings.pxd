from fmha_native._binding.invocation cimport Invocation


cdef entry_of(Invocation call)
