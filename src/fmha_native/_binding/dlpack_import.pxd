from libc.stdint cimport int64_t

from fmha_native._binding.cpp cimport core, dlpack
from fmha_native._binding.invocation cimport Invocation
from fmha_native._binding.libraries cimport Library


cdef int import_tensor(
    Invocation call, const char* name, value, bint written, dlpack.Tensor* tensor
) except -1
cdef int import_usable(Invocation call, Library library, value, dlpack.Tensor* tensor) except -1

cdef core.Place tensor_place(const char* name, const dlpack.Tensor* tensor) except *
cdef void tensor_strides(const dlpack.Tensor* tensor, int64_t* in_bytes) noexcept
cdef str tensor_dtype_name(const dlpack.Tensor* tensor)
