cimport numpy as cnp

from fmha_native._binding.cpp cimport core


cdef int dlpack_device_type(core.Place place) noexcept
cdef export_capsule(owner, cnp.ndarray layout, core.Place place, bint versioned, bint is_copy)
