"""Matmul's function."""

from cpython.ref cimport PyObject

from fmha_native._binding.arrays cimport read_inputs, read_keyword
from fmha_native._binding.functions cimport begin_call, finish
from fmha_native._binding.invocation cimport Function, Invocation
from fmha_native._binding.options cimport read_request

from fmha_native._binding.functions import operation


@operation
def matmul(Function function):
    def matmul(a, b, *, out=None, device=None, kernel=None, stream=None, **unknown):
        """Returns a @ b for 2-D float16, bfloat16 or float32 arrays, summed in float32.

        `out`, `device`, `kernel` and `stream` are as for `attention`, and it raises as that does.

        >>> fm.matmul(np.ones((1, 3), np.float16), np.ones((3, 2), np.float16)).tolist()
        [[3.0, 3.0]]
        """
        cdef Invocation call = begin_call(function, stream, unknown)
        read_request(call, device, kernel)
        read_inputs(call, [<PyObject*>a, <PyObject*>b])
        read_keyword(call, "out", out)
        return finish(call)

    return matmul
