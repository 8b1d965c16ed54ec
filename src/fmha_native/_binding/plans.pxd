from fmha_native._binding.invocation cimport Invocation


cdef explanation_of(Invocation call)
cdef plan_of(Invocation call)
