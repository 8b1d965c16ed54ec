from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from fmha_native._binding.cpp.core cimport fmha_dtype


cdef extern from "dlpack_abi.hpp" namespace "dlpack" nogil:
    cdef enum:
        cpu, cuda, cuda_host, rocm, rocm_host, cuda_managed
        complex_float

    const uint64_t read_only_flag, copied_flag

    cdef struct Tensor:
        void* data
        int32_t device_type, device_id, ndim
        uint8_t code, bits
        uint16_t lanes
        int64_t* shape
        int64_t* strides
        uint64_t byte_offset

    cdef struct Managed:
        Tensor tensor
        void* owner
        void (*deleter)(Managed*) noexcept nogil

    cdef struct Versioned:
        uint32_t major, minor
        void* owner
        void (*deleter)(Versioned*) noexcept nogil
        uint64_t flags
        Tensor tensor


cdef extern from "dlpack_abi.hpp" namespace "dlpack":
    cdef struct Exchange:
        uint32_t major
        Exchange* older
        int (*view)(object array, Tensor*) except -1
        int (*current_stream)(int32_t device_type, int32_t device_id, void** stream) except -1


cdef extern from "dlpack_dtypes.hpp" namespace "dlpack" nogil:
    void set_dtype(Tensor&, fmha_dtype)
    fmha_dtype dtype_of(const Tensor&)
