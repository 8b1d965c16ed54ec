"""Append's function."""

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t
from libcpp.optional cimport optional

from fmha_native._binding.arrays cimport read_inputs, read_keyword
from fmha_native._binding.functions cimport begin_call, finish
from fmha_native._binding.invocation cimport Function, Invocation
from fmha_native._binding.ops.layout cimport Layout, layout_option
from fmha_native._binding.ops.numbers cimport read_position, read_scale
from fmha_native._binding.options cimport flag_option, read_request

from fmha_native._binding.functions import operation
from fmha_native._keywords import REQUIRED


cdef extern from "ops/append/options.hpp" namespace "fmha::append":
    cdef cppclass Options:
        optional[int64_t] at
        optional[double] k_scale, v_scale
        bint interleaved, write_scales
        Layout layout


cdef extern from "fmha/operands.hpp":
    const int k_cache_row "fmha::Table<fmha_append>::k_cache"
    const int v_cache_row "fmha::Table<fmha_append>::v_cache"
    const int k_scale_row "fmha::Table<fmha_append>::k_scale"
    const int v_scale_row "fmha::Table<fmha_append>::v_scale"


@operation
def append(Function function):
    def append(
        k_cache, v_cache, k, v, *, at=REQUIRED, q=None, rotary=None, interleaved=False,
        positions=None, seqstart=None, page_table=None, k_scale=None, v_scale=None,
        write_scales=False, layout="bhsd", device=None, kernel=None, stream=None, **unknown,
    ):
        """Rotates and narrows new keys and values, and writes them into caches in place.

        It runs where the caches lie.

        Parameters
        ----------
        k_cache, v_cache : arrays [B, Hk, capacity, D] and [B, Hk, capacity, Dv]
            Of any float dtype, int8 or fp8. Narrowing rounds to nearest even, and saturates.
        k, v : arrays [B, Hk, S, D] and [B, Hk, S, Dv]
            The new tokens, in a float dtype. `v_cache` and `v` may both be None.
        at : int or [B]
            The lengths before the call, which it does not change. Token t goes to at + t.
        q : array [B, Hq, S, D]
            Rotated as k is.
        rotary : (cos, sin), each [positions, R / 2]
            Turns the first R channels of k and q by each token's position.
        interleaved : bool
            Channel c pairs with its neighbour, and not with c + R / 2.
        positions : [B, S] or [S]
            The rows of `cos` and `sin` to use, in place of at + t.
        seqstart : [B + 1]
            Where each sequence starts, in new tokens that are packed.
        page_table : [B, pages]
            Makes the caches pools of pages.
        k_scale, v_scale : float, or a float32 array shaped as its cache with one channel
            An 8-bit cache stores each value divided by its scale. They broadcast.
        write_scales : bool
            Fills in the scale of each new token and head, from its largest magnitude.
        layout, device, kernel, stream
            As for `attention`.

        Returns
        -------
        The rotated q, or None without one.

        Raises
        ------
        TypeError, ValueError, UnsupportedError, DeviceError, MemoryError
            As `attention` does. Going past a cache's end is a ValueError, unless `at` is on a GPU.

        Examples
        --------
        >>> k_cache, v_cache = np.zeros((2, 1, 2, 100, 64), np.float16)
        >>> k = v = np.ones((1, 2, 3, 64), np.float32)
        >>> fm.append(k_cache, v_cache, k, v, at=1)
        >>> k_cache[0, 0, :5, 0].tolist()
        [0.0, 1.0, 1.0, 1.0, 0.0]
        """
        cdef Invocation call = begin_call(function, stream, unknown)
        cdef Options* options = &call.cpp.arguments.add_options[Options]()
        options.interleaved = flag_option("interleaved", interleaved)
        options.write_scales = flag_option("write_scales", write_scales)
        options.layout = layout_option(layout)
        call.updated = 1 << k_cache_row | 1 << v_cache_row
        if options.write_scales:
            call.updated |= 1 << k_scale_row | 1 << v_scale_row
        read_request(call, device, kernel)
        read_inputs(call, [<PyObject*>k_cache, <PyObject*>v_cache, <PyObject*>k, <PyObject*>v])
        read_position(call, "at", None if at is REQUIRED else at, &options.at)
        read_keyword(call, "q", q)
        read_keyword(call, "rotary", rotary)
        read_keyword(call, "positions", positions)
        read_keyword(call, "seqstart", seqstart)
        read_keyword(call, "page_table", page_table)
        read_scale(call, "k_scale", k_scale, &options.k_scale)
        read_scale(call, "v_scale", v_scale, &options.v_scale)
        return finish(call)

    return append
