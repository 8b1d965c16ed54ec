# cython: boundscheck=False, wraparound=False, auto_pickle=False
# cython: c_string_type=bytes, embedsignature=False, autotestdict=False
"""Turns arrays into views, drops the GIL and calls the C++ core."""

cimport cython
cimport numpy as cnp
from cpython.number cimport PyNumber_Index
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport INT64_MAX, int64_t, uint32_t, uintptr_t
from libc.stdlib cimport calloc, free
from libcpp cimport bool as cpp_bool
from libcpp.string cimport string
from libcpp.string_view cimport string_view
from libcpp.vector cimport vector

cimport core
cimport dlpack
cimport gpu
from core cimport Argument, Array, fmha_dtype

import os
import sys
import threading
from collections import deque

import numpy as np

from fmha_native import _kinds, _plugins
from fmha_native._records import Device, Explanation, Kernel

cnp.import_array()

include "binding/invocation.pxi"
include "binding/dtypes.pxi"
include "binding/arrays.pxi"
include "binding/streams.pxi"
include "binding/dlpack_import.pxi"
include "binding/dlpack_export.pxi"
include "binding/device_array.pxi"
include "binding/foreign_arrays.pxi"
include "binding/options.pxi"
include "binding/borrowing.pxi"
include "binding/running.pxi"
include "binding/registry.pxi"
include "binding/plan.pxi"


def attention(
    q, k, v, *, scale=None, causal=False, window=None, align="bottom_right",
    mask=None, bias=None, alibi_slopes=None, softcap=None, sinks=None,
    q_eff_lens=None, kv_eff_lens=None, seqstart_q=None, seqstart_k=None, max_seqlen_q=None,
    page_table=None, layout="bhsd", out=None, return_lse=False,
    device=None, kernel=None, stream=None,
):
    """Returns softmax(scale * q @ k.T) @ v, without ever holding the matrix of scores.

    Parameters
    ----------
    q, k, v : arrays [B, Hq, Sq, D], [B, Hk, Sk, D] and [B, Hk, Sk, Dv]
        float16, bfloat16, float32 or float64. Hk divides Hq. A 3-D array has no batch axis, and a
        2-D array is one head. The result has q's rank, dtype and kind.
    scale : float, default D ** -0.5
    causal : bool
        Key j is visible to a row at position p if j <= p.
    window : (left, right)
        Key j is visible if p - left <= j <= p + right. None leaves a side unbounded.
    align : "bottom_right" or "top_left"
        Row i has p = i + kv_len - q_len, or p = i.
    mask, bias : arrays that broadcast to [B, Hq, Sq, Sk]
        A true or positive `mask` entry is visible. `bias` is added to the scores; -inf hides.
    alibi_slopes : [Hq] or [B, Hq]
        Adds -slope * abs(p - j).
    softcap : float
        Replaces each scaled score s with softcap * tanh(s / softcap).
    sinks : [Hq]
        Logits that join each row's denominator and carry no value.
    q_eff_lens, kv_eff_lens : [B]
        Only that many leading positions of each sequence count.
    seqstart_q, seqstart_k : [B + 1]
        Where each sequence starts, in arrays that pack them along the sequence axis.
    max_seqlen_q : int
        An upper bound on the query lengths, useful when the starts are on a GPU.
    page_table : [B, pages]
        Makes k and v pools of pages. Needs `kv_eff_lens`.
    layout : "bhsd" or "bshd"
    out : array
        Written in place and returned.
    return_lse : bool
        Also returns each row's log of the sum of exponentials, [B, Hq, Sq].
    device : "cpu", "cuda[:N]" or "rocm[:N]"
    kernel : a name from `kernels()`
        A named device or kernel runs or raises; it never falls back.
    stream : a GPU stream or its handle, default the array library's current one
    """
    cdef Invocation call = begin(stream)
    read_options(
        call, scale, causal, window, align, softcap, max_seqlen_q, layout, return_lse
    )
    read_request(call, device, kernel)
    read_attention_arrays(
        call, q, k, v, mask, bias, alibi_slopes, sinks,
        q_eff_lens, kv_eff_lens, seqstart_q, seqstart_k, page_table, out,
    )
    core.describe_attention(call.arguments, call.options, call.checked)
    bind_attention(call)
    return run(call, core.choose(call.checked, call.request, NULL))


def matmul(a, b, *, out=None, device=None, kernel=None, stream=None):
    """Returns a @ b for 2-D float16, bfloat16 or float32 arrays, summed in float32.

    `out`, `device`, `kernel` and `stream` are as for `attention`.
    """
    cdef Invocation call = prepare_matmul(a, b, out, device, kernel, stream)
    return run(call, core.choose(call.checked, call.request, NULL))


def explain_matmul(a, b, *, out=None, device=None, kernel=None, stream=None):
    return explanation_of(prepare_matmul(a, b, out, device, kernel, stream))


cdef Invocation prepare_matmul(a, b, out, device, kernel, stream):
    cdef Invocation call = begin(stream)
    read_request(call, device, kernel)
    a, b = typed_alike((a, b), core.arg_a)
    read_operand(call, core.arg_a, a)
    read_operand(call, core.arg_b, b)
    if out is not None:
        read_out(call, out)
    core.validate_matmul(call.arguments, call.checked)
    return call


def get_num_threads():
    """Returns how many threads a CPU call may use."""
    return core.thread_count()


def set_num_threads(n):
    """Sets how many threads a CPU call may use, for the whole process. Results do not change."""
    core.set_thread_count(integer_option("n", n))


def cgroup_cores(root):
    """The cores that the cgroup files under `root` grant, or 0 if they set no quota."""
    return core.cgroup_cores(os.fsencode(root))
