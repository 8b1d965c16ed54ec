from libcpp.vector cimport vector

from fmha_native._binding.cpp cimport core


cdef record_of(core.KernelPointer kernel)
cdef list records_of(const vector[core.KernelPointer]& kernels)
