# One call's state, from its arguments to its results.

@cython.final
@cython.no_gc
@cython.internal
@cython.freelist(8)
cdef class Invocation:
    cdef core.Arguments arguments
    cdef core.AttentionOptions options
    cdef core.Request request
    cdef core.Call checked
    cdef core.RunOptions run_options
    cdef list held  # whatever owns the memory of a view, other than the caller's own arrays
    cdef uint32_t copied  # one bit for each Argument
    cdef object like  # the first operand, where the results are not to be NumPy arrays
    cdef object out  # the caller's
    cdef object indirect_out  # a NumPy view of it, where a kernel cannot write it in place
    cdef bint names_stream
    cdef const dlpack.Exchange* last_asked  # for its current stream
    cdef void* last_current
    cdef vector[core.fmha_stream] streams_ahead, streams_waiting  # see meet_stream
    cdef bint outlives_return  # `held` must last until the GPU has finished
    cdef object lender_error  # such as a Ctrl-C, which cannot be raised through the core


cdef inline Invocation begin(stream):
    cdef Invocation call = Invocation.__new__(Invocation)
    if stream is not None:
        call.names_stream = True
        call.run_options.stream = <core.fmha_stream><uintptr_t>_kinds.stream_handle(stream)
    return call


cdef int hold(Invocation call, owner) except -1:
    if call.held is None:
        call.held = []
    call.held.append(owner)
    return 0


cdef str name_of(Argument argument):
    return core.argument_name(argument).decode()
