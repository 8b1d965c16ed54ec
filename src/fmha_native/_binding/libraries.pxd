cimport cython

from fmha_native._binding.cpp cimport core, dlpack


@cython.final
cdef class Library:
    cdef object kind
    cdef bint has_threads
    cdef core.OpenMp open_mp
    cdef const dlpack.Exchange* exchange  # several times quicker than `__dlpack__`; may be null


cdef Library library_of(value)
cdef bint is_foreign(value) except -1
cdef int refuse_derivatives(str name, value, int depth) except -1


cdef inline bint is_nested(value) noexcept:
    return isinstance(value, (list, tuple))
