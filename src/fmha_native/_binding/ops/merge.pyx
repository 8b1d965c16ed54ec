"""Merge's function."""

from cpython.ref cimport PyObject

from fmha_native._binding.arrays cimport read_inputs, read_keyword
from fmha_native._binding.functions cimport finish
from fmha_native._binding.invocation cimport Function, Invocation, begin
from fmha_native._binding.ops.layout cimport Layout, layout_option
from fmha_native._binding.options cimport read_request

from fmha_native._binding.functions import operation


cdef extern from "ops/merge/options.hpp" namespace "fmha::merge":
    cdef cppclass Options:
        Layout layout


@operation
def merge(Function function):
    def merge(outs, lses, *, layout="bhsd", out=None, device=None, kernel=None, stream=None):
        """Joins attention's results over disjoint keys into the result over all of them.

        Returns `(out, lse)`. A part whose LSE is -inf is ignored, whatever it holds.

        Parameters
        ----------
        outs, lses : lists of arrays
            What `attention(..., return_lse=True)` gave for each part, in any float dtypes.
        layout : "bhsd" or "bshd"
        out : array
            Written in place and returned. It may be one of `outs`. Without it the result has
            the first part's dtype and kind.
        device, kernel, stream
            As for `attention`.
        """
        cdef Invocation call = begin(function, stream)
        call.cpp.arguments.add_options[Options]().layout = layout_option(layout)
        read_request(call, device, kernel)
        read_inputs(call, [<PyObject*>outs, <PyObject*>lses])
        read_keyword(call, "out", out)
        return finish(call)

    return merge
