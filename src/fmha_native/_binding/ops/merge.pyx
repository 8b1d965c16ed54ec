"""Merge's function."""

from cpython.ref cimport PyObject

from fmha_native._binding.arrays cimport read_inputs, read_keyword
from fmha_native._binding.functions cimport begin_call, finish
from fmha_native._binding.invocation cimport Function, Invocation
from fmha_native._binding.ops.layout cimport Layout, layout_option
from fmha_native._binding.options cimport read_request

from fmha_native._binding.functions import operation


cdef extern from "ops/merge/options.hpp" namespace "fmha::merge":
    cdef cppclass Options:
        Layout layout


@operation
def merge(Function function):
    def merge(
        outs, lses, *, layout="bhsd", out=None, device=None, kernel=None, stream=None, **unknown
    ):
        """Joins attention's results over disjoint keys into the result over all of them.

        A part whose LSE is -inf is ignored, whatever it holds.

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

        Returns
        -------
        out, lse : arrays
            Shaped as each part's are.

        Raises
        ------
        TypeError, ValueError, UnsupportedError, DeviceError, MemoryError
            As `attention` does.

        Examples
        --------
        >>> q, k, v = np.random.default_rng(0).standard_normal((3, 8, 100, 64))
        >>> halves = np.s_[:, :50], np.s_[:, 50:]
        >>> outs, lses = zip(*(fm.attention(q, k[x], v[x], return_lse=True) for x in halves))
        >>> np.allclose(fm.merge(outs, lses)[0], fm.attention(q, k, v))
        True
        """
        cdef Invocation call = begin_call(function, stream, unknown)
        call.cpp.arguments.add_options[Options]().layout = layout_option(layout)
        read_request(call, device, kernel)
        read_inputs(call, [<PyObject*>outs, <PyObject*>lses])
        read_keyword(call, "out", out)
        return finish(call)

    return merge
