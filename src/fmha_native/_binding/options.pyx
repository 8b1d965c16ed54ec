"""The scalar options: their types here, their ranges in the core."""

from cpython.number cimport PyNumber_Index
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport INT64_MAX

from fmha_native._binding.libraries cimport refuse_derivatives

import numpy as np

from fmha_native._records import Device


cdef int read_request(Invocation call, device, kernel) except -1:
    cdef string_view name
    if device is not None:
        call.cpp.request.device = place_option(device)
    if kernel is not None:
        name = text_option("kernel", kernel, "a name from fmha_native.kernels()")
        call.cpp.request.kernel = core.kernel_named(name)
    return 0


cdef core.Place place_option(device) except *:
    if isinstance(device, str):
        pass
    elif isinstance(device, Device):
        device = device.name
    elif type(device).__name__ == "device":  # torch's
        device = str(device)
    return core.parse_place(text_option("device", device, "a name such as 'cuda:0'"), "device")


cdef inline bint is_flag(value) except -1:
    return value is True or value is False or isinstance(value, np.bool_)


cdef bint flag_option(str name, value) except -1:
    if value is False or value is True:
        return value is True
    if is_flag(value) or (isinstance(value, (int, np.integer)) and value in (0, 1)):
        return bool(value)
    raise TypeError(f"{name} is {value!r:.60}; expected True or False")


cdef double real_option(str name, value) except? -1:
    if type(value) is float:
        return value
    refuse_derivatives(name, value, 0)
    is_real = not (is_flag(value) or isinstance(value, (str, bytes)) or np.iscomplexobj(value))
    if is_real and getattr(value, "ndim", 0) == 0 and hasattr(value, "__float__"):
        try:
            return float(value)
        except OverflowError:
            return np.inf
    raise TypeError(f"{name} is {value!r:.60}; expected a real number")


cdef int64_t integer_option(str name, value) except? -1:
    """Saturates, since every limit is far below 64 bits."""
    try:
        if type(value) is int or not is_flag(value):
            return max(-INT64_MAX, min(PyNumber_Index(value), INT64_MAX))
    except TypeError:
        refuse_derivatives(name, value, 0)
    raise TypeError(f"{name} is {value!r:.60}; expected an integer")


cdef bint word_option(str name, value, str default, str other) except -1:
    if value is default:
        return False
    if isinstance(value, str) and value in (default, other):
        return value == other
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{name} is {value!r:.60}; expected {default!r} or {other!r}")


cdef string_view text_option(str name, value, str expected) except *:
    """Valid while `value` lives."""
    if not isinstance(value, str):
        raise TypeError(f"{name} is {value!r:.60}; expected {expected}")
    cdef Py_ssize_t size = 0
    cdef const char* text = PyUnicode_AsUTF8AndSize(value, &size)
    return string_view(text, size)
