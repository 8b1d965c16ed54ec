"""The named cases of each operation.

Sizes follow a kernel's tile only coarsely, so that many kernels share one answer of the oracle.
"""

from typing import Any

from .cases import append, matmul, merge
from .cases.attention import Case
from .cases.attention_backward import BackwardCase
from .cases.fitting import everything, in_eight_bits, narrower_dims
from .subject import Subject

_MODEST = Case((40, 40), (150, 150), heads=(2, 1))
_RAGGED = Case((70, 0, 1, 9), (45, 9, 133, 0), heads=(2, 1))
# Enough keys for every back end to split them.
_DECODE = Case((1, 1), (1300, 67), heads=(4, 2))
_PACKED: dict[str, Any] = {"group": True, "layout": "bshd", "rank": 3}
_SLICED = ("sliced",) * 5

# One for each feature that the shapes below leave out.
_OPTIONS = {
    "mask": _MODEST.but(mask="bqk"),
    "mask_block": _MODEST.but(mask="hqk", mask_block=(16, 24)),
    "bias": _MODEST.but(bias="hqk", bias_hides=True),
    "key_ranges": _MODEST.but(ranges="bhq", range_count=2, range_dtype="int64"),
    "out_dtype": _MODEST.but(wide_out=True),
    "alibi": _MODEST.but(alibi="bh"),
    "softcap": _MODEST.but(softcap=3.0),
    "sinks": _RAGGED.but(sinks=True),
    "q_offset": _MODEST.but(q_offset=(-7, 100), causal=True),
    # With even weights, a single wrong bit of the mask puts its row out of bounds.
    "dropout": _MODEST.but(dropout=0.25, spread=0.1, seed_form="array"),
    "batch_invariant": _RAGGED.but(batch_invariant=True, causal=True),
    "pages_of_7": _RAGGED.but(page_size=7),
    "pages_of_16": _RAGGED.but(page_size=16, causal=True),
    "pages_of_128": _MODEST.but(page_size=128),
}


def _tile(kernel: Subject) -> tuple[int, int]:
    rows, columns = (min(max(n, 128), 512) for n in kernel.kernel.tile[:2])
    return rows, columns


def _of_both_passes(kernel: Subject) -> dict[str, Case]:
    rows, keys = _tile(kernel)
    tiles = Case((rows + 19,), (2 * keys + 21,), heads=(2, 1))
    one_head = tiles.but(heads=(1, 1))
    few = Case((19,), (70,), heads=(2, 1))
    usual = kernel.dims if max(kernel.dims) <= 256 else (64, 64)
    return {
        "tiles": tiles,
        "tiles_causal": one_head.but(causal=True),
        "tiles_window": one_head.but(window=(keys + 1, 3)),
        "tiles_documents": one_head.but(ranges="q", blocky=True),
        "tiles_every_option": everything(kernel, one_head),
        "grouped_heads": few.but(heads=(6, 2), layout="bshd", scale=0.2, lse=False),
        "padded": _RAGGED.but(padding=(2, 3), causal=True),
        "packed": _RAGGED.but(**_PACKED, margins=(2, 5), causal=True, align="top_left"),
        "packed_every_option": everything(kernel, _RAGGED.but(**_PACKED)),
        "strided": few.but(q_lens=(19, 19), kv_lens=(70, 70), strides=_SLICED),
        "narrower_heads": few.but(dims=narrower_dims(kernel, usual), strides=_SLICED),
        "odd_heads": few.but(dims=tuple(max(n - 3, 1) for n in usual), strides=("offset",) * 5),
        **({} if usual == kernel.dims else {"widest_heads": few.but(dims=kernel.dims)}),
        **_OPTIONS,
    }


def attention(kernel: Subject) -> dict[str, Case]:
    return _of_both_passes(kernel) | {
        "decode": _DECODE,
        # One row may give a key almost no weight, and so not miss it.
        "decode_even_weights": _DECODE.but(q_lens=(1,), kv_lens=(1300,), spread=0.3),
        "decode_every_option": everything(kernel, _DECODE.but(q_lens=(3, 1), heads=(2, 1))),
        "decode_pages_window": _DECODE.but(page_size=128, window=(700, 0)),
        "decode_batch_invariant": _DECODE.but(batch_invariant=True),
        "scales_by_head": in_eight_bits(kernel, _RAGGED.but(heads=(4, 2)), "head"),
        "scales_by_token": in_eight_bits(kernel, _MODEST, "token", "float8_e5m2"),
        "decode_scales": in_eight_bits(kernel, _DECODE, "number", "float8_e4m3fn"),
    }


def attention_backward(kernel: Subject) -> dict[str, BackwardCase]:
    cases = {
        name: BackwardCase.of(case, dlse="every_option" in name, more_strides=case.strides[:4])
        for name, case in _of_both_passes(kernel).items()
    }
    return cases | {"tiles_in_any_order": cases["tiles"].but(deterministic=False)}


def appends(kernel: Subject) -> dict[str, append.Case]:
    usual = append.Case(dtype=kernel.dtype.name)
    packed = usual.but(lengths=(7, 0, 1, 19), at=(3, 0, 39, 16), packed=True, layout="bshd")
    cases = {
        "plain": usual.but(heads=(0, 2), at=9),
        "rotary": usual.but(rotary=64),
        "partly_interleaved": usual.but(rotary=24, interleaved=True, positions=True),
        "packed_pages": packed.but(page_size=7, rotary=64, margins=(2, 3)),
        "only_keys": packed.but(dims=(576, 0), heads=(3, 1), rotary=64),
        "odd_heads": usual.but(dims=(37, 5), rotary=10, strides=("offset",) * 3),
        "widest_heads": usual.but(dims=kernel.dims, rotary=kernel.dims[0], lengths=(2, 2)),
    }
    for dtype in "float16", "bfloat16":
        cases[dtype] = usual.but(dtype=dtype, rotary=32, strides=_SLICED[:3])
        cases[f"{dtype}_cache"] = usual.but(cache_dtype=dtype, rotary=32)
    for dtype, scales in zip(append.EIGHT_BITS, ("token", "number", "head", None), strict=True):
        cases[f"{dtype}_cache"] = usual.but(cache_dtype=dtype, scales=scales, rotary=32)
        cases[f"{dtype}_written_scales"] = cases["packed_pages"].but(
            cache_dtype=dtype, scales="written"
        )
    return cases


def merges(kernel: Subject) -> dict[str, merge.Case]:
    dtypes, usual = merge.dtypes_of(kernel), merge.Case().of(kernel.dtype.name)
    return {
        **{dtype: usual.of(dtype) for dtype in dtypes},
        "mixed_dtypes": usual.but(dtypes=dtypes[::-1], parts=4, layout="bshd"),
        "ignored_rows": usual.but(ignored=0.4, lse_spread=12.0),
        "many_parts": usual.but(shape=(2, 5, 128), parts=37),
        "strided": usual.but(strides=_SLICED, out_strides="sliced"),
        "odd_heads": usual.but(shape=(3, 9, 67), strides=("offset",), out_strides="offset"),
        "widest_heads": usual.but(shape=(2, 3, kernel.dims[1])),
    }


def matmuls(kernel: Subject) -> dict[str, matmul.Case]:
    (rows, columns), dtype = _tile(kernel), kernel.dtype.name
    return {
        "tiles": matmul.Case(rows + 19, columns + 24, 328, dtype),
        "one_row": matmul.Case(1, 72, 520, dtype),
        "odd_sizes": matmul.Case(33, 65, 17, dtype),
        "b_by_columns": matmul.Case(40, 72, 88, dtype, ("contiguous", "fortran", "contiguous")),
        "strided": matmul.Case(40, 72, 88, dtype, _SLICED[:3]),
    }
