"""The function of attention's backward pass."""

from cpython.ref cimport PyObject
from libc.stdint cimport uint32_t

from fmha_native._binding.arrays cimport read_inputs, read_keyword
from fmha_native._binding.functions cimport begin_call, finish
from fmha_native._binding.invocation cimport Function, Invocation
from fmha_native._binding.ops.attention_options cimport Options as ForwardOptions, read_options
from fmha_native._binding.options cimport flag_option, read_request

from collections.abc import Iterable

from fmha_native._binding.functions import operation
from fmha_native._records import Gradients


cdef extern from "ops/attention_backward/options.hpp" namespace "fmha::attention_backward":
    cdef cppclass Options:
        ForwardOptions forward
        uint32_t wanted
        bint deterministic


@operation(returns=Gradients)
def attention_backward(Function function):
    def attention_backward(
        dout, q, k, v, out, lse, *, dlse=None, wrt=("q", "k", "v"), into=None, deterministic=True,
        scale=None, causal=False, window=None, align="bottom_right", q_offset=None,
        mask=None, mask_block=None, key_ranges=None, bias=None, alibi_slopes=None, softcap=None,
        sinks=None, q_eff_lens=None, kv_eff_lens=None, seqstart_q=None, seqstart_k=None,
        max_seqlen_q=None, page_table=None, dropout=0.0, seed=None, q_scale=None, k_scale=None,
        v_scale=None, layout="bhsd", out_dtype=None, batch_invariant=False, device=None,
        kernel=None, stream=None, **unknown,
    ):
        """Computes the gradients of one call of `attention`, in linear memory.

        Parameters
        ----------
        dout : array
            The gradient of `out`.
        q, k, v, out, lse : arrays
            The inputs and results of `attention(..., return_lse=True)`.
        dlse : array
            The gradient of `lse`.
        wrt : any of "q", "k", "v", "bias" and "sinks"
            The gradients to compute. The other fields are None.
        into : dict from those names to arrays
            Written in place and returned.
        deterministic : bool
            If false the order of sums is free, which is faster on a GPU.
        scale, causal, window, ..., dropout, seed, layout
            As in that call. `page_table` is refused, as are k and v that are narrower than q, and
            8-bit arrays.
        device, kernel, stream
            As for `attention`.

        Returns
        -------
        Gradients(q, k, v, bias, sinks)
            Each has its argument's shape and dtype, and is of q's kind. It is summed over grouped
            heads and broadcast axes, and is 0 for padding and for keys that no row sees.

        Raises
        ------
        TypeError, ValueError, UnsupportedError, DeviceError, MemoryError
            As `attention` does.

        Examples
        --------
        >>> dout = q = k = v = np.ones((2, 8, 100, 64), np.float32)
        >>> out, lse = fm.attention(q, k, v, causal=True, return_lse=True)
        >>> fm.attention_backward(dout, q, k, v, out, lse, causal=True).k.shape
        (2, 8, 100, 64)
        """
        cdef Invocation call = begin_call(function, stream, unknown)
        cdef Options* options = &call.cpp.arguments.add_options[Options]()
        options.wanted = fields_named(wrt) << function.signature.first_result()
        options.deterministic = flag_option("deterministic", deterministic)
        read_request(call, device, kernel)
        read_inputs(call, [
            <PyObject*>dout, <PyObject*>q, <PyObject*>k, <PyObject*>v, <PyObject*>out,
            <PyObject*>lse,
        ])
        read_keyword(call, "dlse", dlse)
        read_options(
            call, &options.forward, scale, causal, window, align, q_offset, mask, bias,
            alibi_slopes, softcap, sinks, q_eff_lens, kv_eff_lens, seqstart_q, seqstart_k,
            max_seqlen_q, page_table, dropout, seed, layout, key_ranges, q_scale, k_scale, v_scale,
            out_dtype, batch_invariant, mask_block,
        )
        read_keyword(call, "into", into)
        return finish(call)

    return attention_backward


cdef uint32_t fields_named(wrt) except? 0:
    """A bit for each field of Gradients."""
    cdef uint32_t bits = 0
    cdef tuple fields = Gradients._fields
    if not (type(wrt) is tuple or isinstance(wrt, Iterable)):
        raise TypeError(f"wrt is {wrt!r:.60}; expected names such as ('q', 'k', 'v')")
    for name in (wrt,) if isinstance(wrt, str) else wrt:
        if not isinstance(name, str) or name not in fields:
            raise ValueError(f"wrt names {name!r:.60}; expected any of {', '.join(fields)}")
        bits |= 1 << fields.index(name)
    return bits
