"""The handlers that `jax.ffi` registers."""

from cpython.pycapsule cimport PyCapsule_New

from fmha_native._binding.cpp cimport core


cdef extern from "xla_handler.hpp" namespace "xla":
    void* handler_for(core.Platform)


def handlers():
    """By JAX's names for the platforms."""
    return {
        "cpu": PyCapsule_New(handler_for(core.Platform.cpu), NULL, NULL),
        "CUDA": PyCapsule_New(handler_for(core.Platform.cuda), NULL, NULL),
        "ROCM": PyCapsule_New(handler_for(core.Platform.rocm), NULL, NULL),
    }
