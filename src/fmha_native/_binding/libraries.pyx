"""Which library an array belongs to."""

cimport cython
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid

import os
import sys

from numpy import generic, ndarray

from fmha_native import _kinds


@cython.final
cdef class Library:
    pass


cdef dict libraries = {}


cdef Library library_of(value):
    cdef Library library = libraries.get(type(value))
    if library is not None:
        return library
    library = Library.__new__(Library)
    library.kind = _kinds.kind_of(value)
    if (path := library.kind.threaded_module()) is not None:
        library.has_threads, library.open_mp = True, core.open_mp_of(os.fsencode(path))
    capsule = library.kind.exchange_api(type(value))
    if PyCapsule_IsValid(capsule, "dlpack_exchange_api"):
        library.exchange = <dlpack.Exchange*>PyCapsule_GetPointer(capsule, "dlpack_exchange_api")
        while library.exchange and library.exchange.major != 1:
            library.exchange = library.exchange.older
        if library.exchange and not library.exchange.view:
            library.exchange = NULL
    if len(libraries) > 256:  # a program that makes classes as it goes
        libraries.clear()
    libraries[type(value)] = library
    return library


cdef bint is_foreign(value) except -1:
    if type(value) in libraries:
        return True
    # NumPy's scalars are numbers, though they have had `__dlpack__` since 2.6.
    return hasattr(type(value), "__dlpack__") and not isinstance(value, generic)


cdef int refuse_derivatives(str name, value, int depth) except -1:
    """For a number, or lists `depth` deep, whose conversion would cut a tensor off its gradient."""
    if is_nested(value):
        if depth > 0 and "torch" in sys.modules:
            for item in value:
                if type(item) is not float and type(item) is not int and type(item) is not bool:
                    refuse_derivatives(name, item, depth - 1)
    elif is_foreign(value) and not isinstance(value, ndarray):
        try:
            library_of(value).kind.refuse_derivatives(value)
        except TypeError as error:
            raise TypeError(f"{name} cannot be used: {error}") from None
    return 0
