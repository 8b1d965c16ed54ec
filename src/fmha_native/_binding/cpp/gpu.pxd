# The declarations of cpp/core/gpu. Each file named here has the meanings.

from libc.stdint cimport int64_t

from fmha_native._binding.cpp.core cimport Device, fmha_stream, raise_error


cdef extern from "fmha/runtime.h" nogil:
    ctypedef enum fmha_direction:
        FMHA_TO_GPU, FMHA_TO_HOST, FMHA_WITHIN_GPU


cdef extern from "gpu/box.hpp" namespace "fmha::gpu" nogil:
    const int max_rank "fmha::gpu::Box::max_rank"

    cdef cppclass Box:
        char* to
        const char* source "from"
        int64_t item
        void add_axis(int64_t size, int64_t to_stride, int64_t from_stride)


cdef extern from "gpu/pinned.hpp" namespace "fmha::gpu" nogil:
    cdef cppclass PinnedMemory:
        PinnedMemory(const Device&, size_t) except +raise_error
        char* data()

    bint can_pin(const Device&) except +raise_error


cdef extern from "gpu/held.hpp" namespace "fmha::gpu" nogil:
    cdef cppclass DeviceMemory:
        DeviceMemory(const Device&, size_t, bint brief) except +raise_error
        char* data()
        void share()

    cdef cppclass Milestone:
        Milestone(const Device&, fmha_stream) except +raise_error
        bint reached()

    void copy_array(const Device&, Box, fmha_direction) except +raise_error
    void order_streams(const Device&, fmha_stream ahead, fmha_stream waiting) except +raise_error
    void order_call_after(const Device&, fmha_stream ahead, fmha_stream call) except +raise_error
    bint finish_unless_capturing(const Device&, fmha_stream) except +raise_error
