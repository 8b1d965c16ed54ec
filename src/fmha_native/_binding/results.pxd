from fmha_native._binding.cpp.core cimport Array
from fmha_native._binding.invocation cimport Invocation


cdef int allocate(invocation, int row, const Array& fresh, void** address) except -1
cdef results_of(Invocation call)
cdef void drop_allocated(Invocation call) noexcept
