from libc.stdint cimport int64_t, uint64_t
from libcpp.optional cimport optional

from fmha_native._binding.cpp.core cimport fmha_dtype
from fmha_native._binding.invocation cimport Invocation
from fmha_native._binding.ops.layout cimport Layout


cdef extern from "ops/attention/options.hpp" namespace "fmha::attention":
    cdef cppclass Options:
        optional[double] scale, softcap, q_scale, k_scale, v_scale
        optional[int64_t] window_left, window_right, max_seqlen_q, q_offset
        optional[int64_t] mask_block_rows, mask_block_keys
        double dropout
        uint64_t seed, seed_offset
        bint has_seed, causal, top_left, return_lse, batch_invariant
        fmha_dtype out_dtype
        Layout layout


cdef int read_options(
    Invocation call, Options* options, scale, causal, window, align, q_offset, mask, bias,
    alibi_slopes, softcap, sinks, q_eff_lens, kv_eff_lens, seqstart_q, seqstart_k, max_seqlen_q,
    page_table, dropout, seed, layout, key_ranges, q_scale, k_scale, v_scale, out_dtype,
    batch_invariant, mask_block,
) except -1
