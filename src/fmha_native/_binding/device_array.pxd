cimport cython
cimport numpy as cnp

from fmha_native._binding.cpp cimport core
from fmha_native._binding.cpp.core cimport fmha_dtype


@cython.final
cdef class DeviceArray:
    # Holds the device's addresses, for NumPy to do the index arithmetic. On a GPU its elements must
    # never be read, and it never owns them, so Python must never see it.
    cdef cnp.ndarray layout
    cdef core.Place place
    cdef object owner


cdef DeviceArray wrap_layout(cnp.ndarray layout, core.Place place, owner)
cdef DeviceArray new_device_array(
    core.Place place, fmha_dtype dtype, int ndim, const cnp.npy_intp* shape, bint brief
)
