from libc.stdint cimport int64_t
from libcpp.string_view cimport string_view

from fmha_native._binding.cpp cimport core
from fmha_native._binding.invocation cimport Invocation


cdef int read_request(Invocation call, device, kernel) except -1

cdef core.Place place_option(device) except *
cdef bint flag_option(str name, value) except -1
cdef double real_option(str name, value) except? -1
cdef int64_t integer_option(str name, value) except? -1
cdef bint word_option(str name, value, str default, str other) except -1
cdef string_view text_option(str name, value, str expected) except *
