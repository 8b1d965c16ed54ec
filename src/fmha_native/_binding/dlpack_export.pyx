"""Hands a DeviceArray's memory to another library in a DLPack capsule."""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free

from fmha_native._binding.cpp cimport dlpack
from fmha_native._binding.dtypes cimport dtype_of

cnp.import_array()


cdef extern from "Python.h":
    bint Py_IsInitialized() nogil


# The consumer gets one of the two forms, and their deleter frees all of it.
cdef struct Exported:
    dlpack.Versioned versioned
    dlpack.Managed managed
    int64_t shape[8]
    int64_t strides[8]
    PyObject* owner


cdef void release_exported(void* address) noexcept nogil:
    cdef Exported* exported = <Exported*>address
    if Py_IsInitialized():  # a consumer may outlive the interpreter
        with gil:
            Py_XDECREF(exported.owner)
    free(exported)


cdef void release_versioned(dlpack.Versioned* versioned) noexcept nogil:
    release_exported(versioned.owner)


cdef void release_managed(dlpack.Managed* managed) noexcept nogil:
    release_exported(managed.owner)


cdef void release_unless_consumed(capsule) noexcept:
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        release_versioned(<dlpack.Versioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned"))
    elif PyCapsule_IsValid(capsule, "dltensor"):
        release_managed(<dlpack.Managed*>PyCapsule_GetPointer(capsule, "dltensor"))


cdef int dlpack_device_type(core.Place place) noexcept:
    if not place.is_gpu():
        return dlpack.cpu
    return dlpack.rocm if place.platform == core.Platform.rocm else dlpack.cuda


cdef export_capsule(owner, cnp.ndarray layout, core.Place place, bint versioned, bint is_copy):
    cdef core.fmha_dtype dtype = dtype_of(layout)
    cdef Exported* exported = <Exported*>calloc(1, sizeof(Exported))
    if not exported:
        raise MemoryError()
    cdef dlpack.Tensor* tensor = &exported.managed.tensor
    tensor.data = cnp.PyArray_DATA(layout)
    tensor.device_type, tensor.device_id = dlpack_device_type(place), place.index
    dlpack.set_dtype(tensor[0], dtype)
    tensor.ndim, tensor.shape, tensor.strides = layout.ndim, exported.shape, exported.strides
    for axis in range(layout.ndim):
        tensor.shape[axis] = layout.shape[axis]
        tensor.strides[axis] = layout.strides[axis] // core.element_size(dtype)
    exported.managed.owner = exported.versioned.owner = exported
    exported.managed.deleter = release_managed
    exported.versioned.deleter = release_versioned
    exported.versioned.major, exported.versioned.minor = 1, 1  # 1.1 brought the fp8 codes
    exported.versioned.flags = dlpack.copied_flag if is_copy else 0
    exported.versioned.tensor = tensor[0]
    Py_INCREF(owner)
    exported.owner = <PyObject*>owner
    if versioned:
        return PyCapsule_New(&exported.versioned, "dltensor_versioned", release_unless_consumed)
    return PyCapsule_New(&exported.managed, "dltensor", release_unless_consumed)
