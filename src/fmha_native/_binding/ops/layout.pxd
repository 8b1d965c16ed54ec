from fmha_native._binding.options cimport word_option


cdef extern from "ops/attention/layout.hpp" namespace "fmha::attention":
    cdef enum class Layout:
        bhsd, bshd


cdef inline Layout layout_option(layout) except *:
    return Layout.bshd if word_option("layout", layout, "bhsd", "bshd") else Layout.bhsd
