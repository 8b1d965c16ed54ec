"""Which stream a call runs on, and how it meets arrays whose library works on another."""

cimport cython
from libcpp.vector cimport vector

from fmha_native._binding.cpp cimport gpu
from fmha_native._binding.invocation cimport hold

from collections import deque


cdef int meet_stream(Invocation call, uintptr_t current, owner) except -1:
    """For an array that is in use on the stream `current`, and whose memory is reused there.

    That stream then waits for the call. But `stream=` asks for work beside the current stream's,
    so in that case `owner`, if there is one, is kept until the call has finished instead.
    """
    if adopt_stream(call, current) == current:
        return 0
    add_once(call.streams_ahead, <core.fmha_stream>current)
    if call.stream is not None and owner is not None:
        return keep_until_finished(call, owner)
    return add_once(call.streams_waiting, <core.fmha_stream>current)


cdef int add_once(vector[core.fmha_stream]& streams, core.fmha_stream stream) except -1:
    for known in streams:
        if known == stream:
            return 0
    streams.push_back(stream)
    return 0


cdef int keep_until_finished(Invocation call, owner) except -1:
    call.outlives_return = True
    return hold(call, owner)


@cython.final
@cython.internal
cdef class Unfinished:
    cdef gpu.Milestone* end
    cdef list owners

    def __dealloc__(self):
        del self.end


cdef object unfinished_calls = deque()


cdef int before_queueing(Invocation call, const core.Device* device) except -1:
    # Oldest first, and no further than the first that is still running, to keep each call cheap.
    while unfinished_calls and (<Unfinished>unfinished_calls[0]).end.reached():
        unfinished_calls.popleft()
    for stream in call.streams_ahead:
        gpu.order_call_after(device[0], stream, stream_of(call))
    return 0


cdef int after_queueing(Invocation call, const core.Device* device) except -1:
    for stream in call.streams_waiting:
        gpu.order_streams(device[0], stream_of(call), stream)
    if not call.outlives_return:
        return 0
    cdef Unfinished unfinished = Unfinished.__new__(Unfinished)
    unfinished.end = new gpu.Milestone(device[0], stream_of(call))
    unfinished.owners = call.held
    unfinished_calls.append(unfinished)
    return 0
