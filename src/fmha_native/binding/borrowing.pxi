# Working memory from the pool that holds the results, for when that pool has taken the whole GPU.

cdef void* lend(void* context, size_t size) noexcept nogil:
    with gil:
        return borrow(<Invocation>context, size)


cdef void* borrow(Invocation call, size_t size) noexcept:
    cdef void* address = NULL
    cdef Array wanted
    wanted.ndim, wanted.shape[0] = 1, size
    wanted.dtype, wanted.place = core.FMHA_UINT8, call.checked.home
    try:
        hold(call, new_foreign(call, &wanted, &address))
        before_queueing(call, core.device_at(wanted.place))
        return address
    except (MemoryError, RuntimeError):  # torch and JAX raise the second when they have no room
        pass
    except BaseException as error:
        call.lender_error = error
    return NULL
