cimport numpy as cnp
from libc.stdint cimport int64_t, uintptr_t

from fmha_native._binding.cpp cimport core
from fmha_native._binding.cpp.core cimport Array, fmha_dtype
from fmha_native._binding.invocation cimport Invocation


cdef int read_numpy(Invocation call, int number, cnp.ndarray array) except -1
cdef int read_copy(Invocation call, int number, copy) except -1
cdef int read_indirectly(Invocation call, int number, cnp.ndarray array) except -1
cdef Array* start_view(Invocation call, int number, void* data, int ndim) except NULL
cdef int refuse_dtype(Invocation call, int number, dtype) except -1

cdef as_bits(array)
cdef cnp.ndarray numpy_view(const Array* view)
cdef new_numpy(const Array* fresh, void** address)
cdef cnp.ndarray alias(
    cnp.dtype dtype, int ndim, const cnp.npy_intp* shape, const cnp.npy_intp* strides, void* data
)


cdef inline void set_axis(Array* view, int axis, int64_t size, int64_t stride) noexcept:
    view.shape[axis] = size
    view.stride[axis] = stride if size > 1 else 0


cdef inline bint is_aligned(const Array* view) noexcept:
    cdef uintptr_t bits = <uintptr_t>view.data
    for axis in range(view.ndim):
        bits |= view.stride[axis]
    return bits & (core.element_size(view.dtype) - 1) == 0
