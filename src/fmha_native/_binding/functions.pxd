from fmha_native._binding.invocation cimport Invocation


cdef finish(Invocation call)
