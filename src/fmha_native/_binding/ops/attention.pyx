"""Attention's function."""

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t
from libcpp.optional cimport optional

from fmha_native._binding.arrays cimport read_inputs, read_keyword
from fmha_native._binding.functions cimport finish
from fmha_native._binding.invocation cimport Function, Invocation, begin
from fmha_native._binding.libraries cimport is_nested
from fmha_native._binding.ops.layout cimport Layout, layout_option
from fmha_native._binding.options cimport (
    flag_option,
    integer_option,
    read_request,
    real_option,
    word_option,
)

from fmha_native._binding.functions import operation


cdef extern from "ops/attention/options.hpp" namespace "fmha::attention":
    cdef cppclass Options:
        optional[double] scale, softcap
        optional[int64_t] window_left, window_right, max_seqlen_q, q_offset
        bint causal, top_left, return_lse
        Layout layout


@operation
def attention(Function function):
    def attention(
        q, k, v, *, scale=None, causal=False, window=None, align="bottom_right", q_offset=None,
        mask=None, bias=None, alibi_slopes=None, softcap=None, sinks=None,
        q_eff_lens=None, kv_eff_lens=None, seqstart_q=None, seqstart_k=None, max_seqlen_q=None,
        page_table=None, layout="bhsd", out=None, return_lse=False,
        device=None, kernel=None, stream=None,
    ):
        """Returns softmax(scale * q @ k.T) @ v, without ever holding the matrix of scores.

        Parameters
        ----------
        q, k, v : arrays [B, Hq, Sq, D], [B, Hk, Sk, D] and [B, Hk, Sk, Dv]
            float16, bfloat16, float32 or float64. Hk divides Hq. A 3-D array has no batch axis,
            and a 2-D array is one head. The result has q's rank, dtype and kind.
        scale : float, default D ** -0.5
        causal : bool
            Key j is visible to a row at position p if j <= p.
        window : (left, right)
            Key j is visible if p - left <= j <= p + right. None leaves a side unbounded.
        align : "bottom_right" or "top_left"
            Row i has p = i + kv_len - q_len, or p = i.
        q_offset : int or [B]
            Row i has p = i + q_offset, of any sign. It replaces `align`.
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
        cdef Invocation call = begin(function, stream)
        cdef Options* options = &call.cpp.arguments.add_options[Options]()
        if scale is not None:
            options.scale = real_option("scale", scale)
        if softcap is not None:
            options.softcap = real_option("softcap", softcap)
        if max_seqlen_q is not None:
            options.max_seqlen_q = integer_option("max_seqlen_q", max_seqlen_q)
        if window is not None:
            read_window(options, window)
        options.causal = flag_option("causal", causal)
        options.return_lse = flag_option("return_lse", return_lse)
        options.top_left = word_option("align", align, "bottom_right", "top_left")
        options.layout = layout_option(layout)
        read_request(call, device, kernel)
        read_inputs(call, [<PyObject*>q, <PyObject*>k, <PyObject*>v])
        read_keyword(call, "mask", mask)
        read_keyword(call, "bias", bias)
        read_keyword(call, "alibi_slopes", alibi_slopes)
        read_keyword(call, "sinks", sinks)
        read_keyword(call, "q_eff_lens", q_eff_lens)
        read_keyword(call, "kv_eff_lens", kv_eff_lens)
        read_keyword(call, "seqstart_q", seqstart_q)
        read_keyword(call, "seqstart_k", seqstart_k)
        read_keyword(call, "page_table", page_table)
        if q_offset is not None:
            read_q_offset(call, options, q_offset)
        read_keyword(call, "out", out)
        return finish(call)

    return attention


def explain(q, k, v, **options):
    """Says what `attention` would do with these arguments and why, and runs nothing."""
    return attention.explain(q, k, v, **options)


def plan(q, k, v, **options):
    """Checks `attention`'s arguments and chooses its kernel once, for many calls."""
    return attention.plan(q, k, v, **options)


cdef int read_window(Options* options, window) except -1:
    if not (is_nested(window) or getattr(window, "ndim", 0) == 1):
        raise TypeError(
            f"window is {window!r:.60}; expected (left, right): for the last W keys write "
            "window=(W - 1, 0)"
        )
    if len(window) != 2:
        raise ValueError(f"window is {window!r:.60}; expected two sides, (left, right)")
    left, right = window
    if left is not None:
        options.window_left = integer_option("window's left side", left)
    if right is not None:
        options.window_right = integer_option("window's right side", right)
    return 0


cdef int read_q_offset(Invocation call, Options* options, q_offset) except -1:
    if is_nested(q_offset) or getattr(q_offset, "ndim", 0) > 0:
        return read_keyword(call, "q_offset", q_offset)
    options.q_offset = integer_option("q_offset", q_offset)
    return 0
