cimport numpy as cnp

from fmha_native._binding.cpp.core cimport fmha_dtype


cdef cnp.dtype numpy_dtype(fmha_dtype dtype)
cdef fmha_dtype dtype_of(cnp.ndarray array) except *
