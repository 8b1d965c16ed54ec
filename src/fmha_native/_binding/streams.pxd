from libc.stdint cimport uintptr_t

from fmha_native._binding.cpp cimport core
from fmha_native._binding.invocation cimport Invocation


cdef int meet_stream(Invocation call, uintptr_t current, owner) except -1
cdef int keep_until_finished(Invocation call, owner) except -1
cdef int before_queueing(Invocation call, const core.Device* device) except -1
cdef int after_queueing(Invocation call, const core.Device* device) except -1


cdef inline core.fmha_stream stream_of(Invocation call) noexcept:
    return call.cpp.run_options.stream.value_or(<core.fmha_stream>NULL)


cdef inline uintptr_t adopt_stream(Invocation call, uintptr_t current) noexcept:
    """Without `stream=`, the call runs on the current stream of its first GPU array's library."""
    if not call.cpp.run_options.stream.has_value():
        call.cpp.run_options.stream = <core.fmha_stream>current
    return <uintptr_t>stream_of(call)
