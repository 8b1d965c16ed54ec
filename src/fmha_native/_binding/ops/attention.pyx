"""Attention's function."""

from cpython.ref cimport PyObject

from fmha_native._binding.arrays cimport read_inputs, read_keyword
from fmha_native._binding.functions cimport begin_call, finish
from fmha_native._binding.invocation cimport Function, Invocation
from fmha_native._binding.ops.attention_options cimport Options, read_options
from fmha_native._binding.options cimport flag_option, read_request

from fmha_native._binding.functions import operation


@operation
def attention(Function function):
    def attention(
        q, k, v, *, scale=None, causal=False, window=None, align="bottom_right", q_offset=None,
        mask=None, mask_block=None, key_ranges=None, bias=None, alibi_slopes=None, softcap=None,
        sinks=None, q_eff_lens=None, kv_eff_lens=None, seqstart_q=None, seqstart_k=None,
        max_seqlen_q=None, page_table=None, dropout=0.0, seed=None, q_scale=None, k_scale=None,
        v_scale=None, layout="bhsd", out_dtype=None, batch_invariant=False, out=None,
        return_lse=False, device=None, kernel=None, stream=None, **unknown,
    ):
        """Returns softmax(scale * q @ k.T) @ v, without ever holding the matrix of scores.

        Parameters
        ----------
        q, k, v : arrays [B, Hq, Sq, D], [B, Hk, Sk, D] and [B, Hk, Sk, Dv]
            float16, bfloat16, float32 or float64. Hk divides Hq. A 3-D array has no batch axis,
            and a 2-D array is one head. The result has q's rank, dtype and kind. k and v may be
            narrower than q, down to int8 and fp8, and all three may be of one fp8 dtype.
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
        mask_block : (rows, keys)
            Each entry of `mask` then stands for such a block, and its last two axes count blocks.
        key_ranges : integers that broadcast to [B, Hq, Sq, R, 2]
            A row sees only keys that lie in one of its R ranges [start, stop). R is 1 to 16.
            `fmha_native.masks` builds them for documents, prefixes, trees and more.
        alibi_slopes : [Hq] or [B, Hq]
            Adds -slope * abs(p - j).
        softcap : float
            Replaces each scaled score s with softcap * tanh(s / softcap).
        sinks : [Hq]
            Logits that join each row's denominator and carry no value.
        q_eff_lens, kv_eff_lens : int or [B]
            Only that many leading positions of each sequence count.
        seqstart_q, seqstart_k : [B + 1]
            Where each sequence starts, in arrays that pack them along the sequence axis.
        max_seqlen_q : int
            An upper bound on the query lengths, useful when the starts are on a GPU.
        page_table : [B, pages]
            Makes k and v pools of pages. Needs `kv_eff_lens`.
        dropout : float from 0 to 1
            The share of weights to drop. The others are scaled up to match.
        seed : int, (seed, offset), or that pair as an int64 array
            Decides which are dropped, alike on every device. A call uses 64 * B * Hq offsets.
        q_scale, k_scale, v_scale : float, or a float32 array shaped as its array with one channel
            An element of an 8-bit array stands for its number times its scale. They broadcast.
        layout : "bhsd" or "bshd"
        out_dtype : q's dtype (bfloat16 for an fp8 q), or float32
        batch_invariant : bool
            A sequence's bits then depend neither on the other sequences, nor on the cache's
            capacity or paging, nor on where index arrays are held. It excludes dropout.
        out : array
            Written in place and returned.
        return_lse : bool
            Also returns each row's log of the sum of exponentials, [B, Hq, Sq].
        device : "cpu", "cuda[:N]" or "rocm[:N]"
        kernel : a name from `kernels()`
            A named device or kernel runs or raises; it never falls back.
        stream : a GPU stream or its handle, default the array library's current one

        Returns
        -------
        out : array [B, Hq, Sq, Dv]
            In q's layout, and of q's kind: NumPy, torch, CuPy or JAX.
        lse : array [B, Hq, Sq]
            Only with `return_lse`. It is float32, or float64 for float64.

        Raises
        ------
        TypeError, ValueError
            For a wrong dtype or keyword, or a wrong shape or value. Nothing has been written.
        UnsupportedError
            If the named kernel, or every kernel on the device, declines the call.
        DeviceError, MemoryError
            If the GPU is absent or fails, or there is no room.

        Examples
        --------
        >>> q = np.ones((2, 8, 100, 64), np.float32)
        >>> k = v = np.ones((2, 2, 300, 64), np.float32)
        >>> fm.attention(q, k, v, causal=True, kv_eff_lens=[300, 120]).shape
        (2, 8, 100, 64)
        """
        cdef Invocation call = begin_call(function, stream, unknown)
        cdef Options* options = &call.cpp.arguments.add_options[Options]()
        options.return_lse = flag_option("return_lse", return_lse)
        read_request(call, device, kernel)
        read_inputs(call, [<PyObject*>q, <PyObject*>k, <PyObject*>v])
        read_options(
            call, options, scale, causal, window, align, q_offset, mask, bias, alibi_slopes,
            softcap, sinks, q_eff_lens, kv_eff_lens, seqstart_q, seqstart_k, max_seqlen_q,
            page_table, dropout, seed, layout, key_ranges, q_scale, k_scale, v_scale, out_dtype,
            batch_invariant, mask_block,
        )
        read_keyword(call, "out", out)
        return finish(call)

    return attention


def explain(q, k, v, **options):
    """Says what `attention` would do with these arguments and why, without doing it.

    Returns an `Explanation`, and raises what `attention` would.

    >>> q = np.ones((8, 100, 64), np.float32)
    >>> fm.explain(q, q, q, device="cpu").kernel.platform
    'cpu'
    """
    return attention.explain(q, k, v, **options)


def plan(q, k, v, **options):
    """Checks `attention`'s arguments and chooses its kernel once, for many calls.

    Returns a `Plan`, to call with arrays like these, and raises what `attention` would.

    >>> q, cache = np.ones((8, 1, 64), np.float32), np.ones((8, 100, 64), np.float32)
    >>> step = fm.plan(q, cache, cache, kv_eff_lens=1)
    >>> step(q, cache, cache, kv_eff_lens=57).shape
    (8, 1, 64)
    """
    return attention.plan(q, k, v, **options)


def tune(q, k, v, **options):
    """Times every kernel that accepts this call of `attention`, and keeps their order.

    Later calls of the same class on this model of device, in any process, get the fastest.
    Returns a `Timing` for each, the fastest first. Raises what `attention` would, and OSError if
    the tuning file cannot be written.

    >>> q = np.ones((8, 100, 64), np.float32)
    >>> kernel, seconds = fm.tune(q, q, q, device="cpu")[0]
    """
    return attention.tune(q, k, v, **options)
