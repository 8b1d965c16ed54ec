"""The options that attention and its backward pass share."""

from cpython.number cimport PyNumber_Index

from fmha_native._binding.arrays cimport read_keyword
from fmha_native._binding.dtypes cimport dtype_option
from fmha_native._binding.libraries cimport is_nested
from fmha_native._binding.ops.layout cimport layout_option
from fmha_native._binding.ops.numbers cimport read_position, read_scale
from fmha_native._binding.options cimport flag_option, integer_option, real_option, word_option


cdef int read_options(
    Invocation call, Options* options, scale, causal, window, align, q_offset, mask, bias,
    alibi_slopes, softcap, sinks, q_eff_lens, kv_eff_lens, seqstart_q, seqstart_k, max_seqlen_q,
    page_table, dropout, seed, layout, key_ranges, q_scale, k_scale, v_scale, out_dtype,
    batch_invariant, mask_block,
) except -1:
    if scale is not None:
        options.scale = real_option("scale", scale)
    if softcap is not None:
        options.softcap = real_option("softcap", softcap)
    if max_seqlen_q is not None:
        options.max_seqlen_q = integer_option("max_seqlen_q", max_seqlen_q)
    if window is not None:
        read_window(options, window)
    if mask_block is not None:
        read_mask_block(options, mask_block)
    options.causal = flag_option("causal", causal)
    options.batch_invariant = flag_option("batch_invariant", batch_invariant)
    options.top_left = word_option("align", align, "bottom_right", "top_left")
    options.layout = layout_option(layout)
    read_keyword(call, "mask", mask)
    read_keyword(call, "bias", bias)
    read_keyword(call, "alibi_slopes", alibi_slopes)
    read_keyword(call, "sinks", sinks)
    read_keyword(call, "q_eff_lens", q_eff_lens)
    read_keyword(call, "kv_eff_lens", kv_eff_lens)
    read_keyword(call, "seqstart_q", seqstart_q)
    read_keyword(call, "seqstart_k", seqstart_k)
    read_keyword(call, "page_table", page_table)
    read_keyword(call, "key_ranges", key_ranges)
    read_position(call, "q_offset", q_offset, &options.q_offset)
    read_scale(call, "q_scale", q_scale, &options.q_scale)
    read_scale(call, "k_scale", k_scale, &options.k_scale)
    read_scale(call, "v_scale", v_scale, &options.v_scale)
    if out_dtype is not None:
        options.out_dtype = dtype_option("out_dtype", out_dtype)
    options.dropout = real_option("dropout", dropout)
    if seed is not None:
        read_seed(call, options, seed)
    return 0


cdef bint is_flat_sequence(value) except -1:
    return is_nested(value) or getattr(value, "ndim", 0) == 1


cdef int read_window(Options* options, window) except -1:
    if not is_flat_sequence(window):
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


cdef int read_mask_block(Options* options, block) except -1:
    if not is_flat_sequence(block):
        raise TypeError(f"mask_block is {block!r:.60}; expected (rows, keys), such as (128, 128)")
    if len(block) != 2:
        raise ValueError(f"mask_block is {block!r:.60}; expected two sizes, (rows, keys)")
    rows, keys = block
    options.mask_block_rows = integer_option("mask_block[0]", rows)
    options.mask_block_keys = integer_option("mask_block[1]", keys)
    return 0


cdef int read_seed(Invocation call, Options* options, seed) except -1:
    if getattr(seed, "ndim", 0) > 0:
        return read_keyword(call, "seed", seed)
    if not is_nested(seed):
        options.seed = bits_of("seed", seed)
    elif len(seed) == 2:
        options.seed, options.seed_offset = bits_of("seed[0]", seed[0]), bits_of("seed[1]", seed[1])
    else:
        raise ValueError(f"seed is {seed!r:.60}; expected an integer, or (seed, offset)")
    options.has_seed = True
    return 0


cdef uint64_t bits_of(str name, value) except? 0:
    """Signed or not, since an int64 array holds the upper half of the seeds as negative."""
    integer_option(name, value)
    number = PyNumber_Index(value)
    if not -0x8000000000000000 <= number <= 0xFFFFFFFFFFFFFFFF:
        raise ValueError(f"{name} is {number!r:.60}; expected an integer that fits in 64 bits")
    return number & 0xFFFFFFFFFFFFFFFF
