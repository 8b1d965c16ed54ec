"""The named cases that every attention kernel faces."""

import re

from fmha_native._check.cases.append import EIGHT_BITS
from fmha_native._check.cases.fitting import everything, in_eight_bits, narrower_dims, within_record

from ..placement import PLACEMENTS
from .cases import LONGEST, Case

DENSE = Case((133, 133), (203, 203))
RAGGED = Case((133, 1, 0, 64, 37), (203, 77, 9, 0, 20))
DECODE = Case((1, 1, 1), (700, 1, 259), heads=(8, 2))

MASKS = {
    "no_mask": {},
    "top_left": {"causal": True, "align": "top_left"},
    "bottom_right": {"causal": True},
    "window": {"window": (37, 5)},
    "arbitrary": {"mask": "bhqk"},
}
OPTIONS = {
    "no_lse": {"lse": False},
    "scale": {"scale": 0.37},
    "negative_scale": {"scale": -0.2, "causal": True},
    "last_keys": {"window": (63, 0)},
    "own_key_only": {"window": (0, 0)},
    "window_open_left": {"window": (None, 11)},
    "window_open_right": {"window": (11, None), "align": "top_left"},
    "window_and_causal": {"window": (150, 40), "causal": True},
    "key_mask": {"mask": "bk", "mask_dtype": "int64"},
    "row_mask": {"mask": "hq", "mask_dtype": "uint8"},
    "shared_mask_causal": {"mask": "qk", "causal": True},
    "one_range": {"ranges": "bhq"},
    "most_ranges": {"ranges": "q", "range_count": 16, "range_dtype": "int64"},
    "ranges_of_all_rows": {"ranges": "", "range_count": 3, "range_dtype": "uint8"},
    "ranges_causal": {"ranges": "bh", "range_count": 2, "causal": True},
    "wide_out": {"wide_out": True},
    "bias": {"bias": "bhqk"},
    "bias_hides": {"bias": "hqk", "bias_hides": True},
    "key_bias_float32": {"bias": "bk", "bias_dtype": "float32"},
    "bias_float64": {"bias": "qk", "bias_dtype": "float64"},
    "mask_and_bias": {"mask": "bqk", "bias": "hqk"},
    "alibi": {"alibi": "h"},
    "alibi_causal": {"alibi": "bh", "causal": True},
    "alibi_top_left": {"alibi": "bh", "align": "top_left"},
    "softcap": {"softcap": 3.0},
    "wide_softcap_causal": {"softcap": 50.0, "causal": True},
    "softcap_and_bias": {"softcap": 3.0, "bias": "hqk"},
    "sinks": {"sinks": True},
    # With even weights, a single wrong bit of the mask puts its row out of bounds.
    "dropout": {"dropout": 0.1, "spread": 0.1},
    "dropout_causal": {"dropout": 0.5, "causal": True, "seed_form": "integer"},
    "dropout_window": {"dropout": 0.9, "window": (37, 5), "seed_form": "array"},
    "dropout_of_all": {"dropout": 1.0},
}
FORMS = {
    "eff_lens": {"padding": (2, 3)},
    "group": {"group": True, "layout": "bshd", "rank": 3},
    "padded_group": {"group": True, "padding": (3, 6), "margins": (2, 5)},
}
INVARIANT = {
    "dense": DENSE,
    "idle_sides": DECODE.but(causal=True, window=(5000, 0)),
    "group": RAGGED.but(**FORMS["group"], causal=True),
    "decode": DECODE,
    "mixed": Case((1, 150, 3, 1), (2500, 1300, 900, 5), (8, 2), causal=True, page_size=16),
}
# The cases that a reblocked kernel takes, short of a long run.
BLOCKING_MATTERS = (
    "tile|everything|dims|window$|bottom_right|freed_pages|^decode$|^wide_out|^invariant_group"
)


def catalogue(target, effort):
    return chosen_for(target, effort, all_cases(target, effort))


def all_cases(target, effort):
    cases = _small(target) if effort == "small" else _usual(target)
    return cases | _long(target) if effort == "long" else cases


def chosen_for(target, effort, cases):
    """Cases by name, without those that the kernel's record rules out."""
    if effort == "usual" and target.reblocked:
        cases = {name: cases[name] for name in cases if re.search(BLOCKING_MATTERS, name)}
    return {name: case for name, case in cases.items() if within_record(target, case)}


def _under_limit(target):
    """Head dims just short of the kernel's, whose neighbours in memory are NaN."""
    dims = narrower_dims(target, [min(n, 256) for n in target.dims])
    return {"dims": dims, "strides": ("sliced",) * 5}


def _at_limits(case):
    """The greatest q_offset that a batch of this shape may have, and the least, by turns."""
    limits = LONGEST - max(case.q_lens), max(case.kv_lens) - LONGEST
    return case.but(q_offset=tuple(limits[b % 2] for b in range(len(case.q_lens))))


def _small(target):
    rows, keys = (min(n, 128) for n in target.tile)
    dense = Case((19, 19), (45, 45), heads=(2, 1))
    ragged = Case((21, 0, 9), (40, 3, 5), heads=(1, 1))
    tiles = Case((rows + 3,), (2 * keys + 5,), heads=(1, 1))
    decode = Case((3, 1), (530, 40), heads=(3, 1), causal=True)  # long enough to be split
    cases = {name: dense.but(**options) for name, options in MASKS.items()}
    cases |= {name: ragged.but(**form) for name, form in FORMS.items()}
    cases |= {x: dense.but(**OPTIONS[x]) for x in ("bias", "alibi", "softcap", "sinks", "dropout")}
    return cases | {
        "gqa_bshd": Case((5,), (33,), layout="bshd", lse=False),
        "paged": ragged.but(page_size=16),
        "ranges": dense.but(ranges="bhq", range_count=2, range_dtype="int64"),
        "tiles_documents": tiles.but(ranges="q", blocky=True),
        "decode_ranges": decode.but(ranges="bhq", range_count=2),
        "mask_blocks": ragged.but(mask="bhqk", mask_block=(4, 7), group=True),
        "tiles_mask_blocks": tiles.but(mask="qk", mask_block=(32, 64)),
        "decode_mask_blocks": decode.but(mask="bhk", mask_block=(1, 100)),
        "wide_out": ragged.but(wide_out=True),
        "decode_wide_out": decode.but(wide_out=True),
        "batch_invariant": ragged.but(batch_invariant=True),
        "decode_batch_invariant": decode.but(batch_invariant=True),
        "scales_by_head": in_eight_bits(target, dense.but(heads=(4, 2)), "head"),
        "decode_scales": in_eight_bits(target, decode, "number"),
        "decode_few_rows": decode,
        "decode_sinks_group": decode.but(sinks=True, **FORMS["padded_group"]),
        "decode_mask_alibi": decode.but(mask="bhk", alibi="h"),
        "decode_freed_pages": decode.but(page_size=7, window=(400, 0)),
        "under_limit": Case((9,), (33,), heads=(2, 2), **_under_limit(target)),
        "tiles": tiles,
        "tiles_everything": everything(target, tiles),
        "ragged_everything": everything(target, ragged.but(heads=(2, 1), group=True)),
        "q_offset_negative": dense.but(q_offset=-7, causal=True),
        "q_offset_each_window": dense.but(q_offset=(5, 50), window=(20, 3)),
        "q_offset_limits": _at_limits(dense.but(heads=(1, 1), causal=True)),
        "q_offset_alibi": dense.but(heads=(1, 1), q_offset=(-300, 11), alibi="bh"),
        "q_offset_group_everything": everything(
            target, ragged.but(group=True, q_offset=(-4, 1, 700))
        ),
    }


def _usual(target):
    cases = {name: DENSE.but(**options) for name, options in (MASKS | OPTIONS).items()}
    for form_name, form in FORMS.items():
        cases |= {f"{form_name}_{x}": RAGGED.but(**form, **mask) for x, mask in MASKS.items()}
        cases[f"{form_name}_everything"] = everything(target, RAGGED.but(**form))
    cases["everything"] = everything(target, DENSE)
    cases["everything_in_window"] = cases["everything"].but(window=(90, 0), align="top_left")
    cases |= {f"q_offset_{name}": case for name, case in _offsets(target).items()}
    cases |= {f"dropout_{name}": case.but(dropout=0.25) for name, case in _dropout(target).items()}
    cases["dropout_leaves_faint_weights"] = Case((70,), (90,), spread=4.0, dropout=0.99)
    cases |= {f"ranges_{name}": case for name, case in _ranges(target).items()}
    cases |= {f"blocks_{name}": case for name, case in _mask_blocks(target).items()}
    cases |= {f"narrow_{name}": case for name, case in _narrow(target).items()}
    cases |= {f"invariant_{x}": case.but(batch_invariant=True) for x, case in INVARIANT.items()}
    return cases | _shapes(target) | _tiles(target) | _decode_and_pages(target)


def _shapes(target):
    modest = Case((33, 33), (65, 65))
    cases = {
        "more_queries_causal": Case((203,), (70,), causal=True),
        "more_queries_top_left": Case((203,), (70,), causal=True, align="top_left"),
        "sinks_without_keys": RAGGED.but(sinks=True, causal=True),
        "only_q_eff_lens": Case((133, 5), (150, 150), causal=True),
        "only_kv_eff_lens": Case((40, 40), (203, 41), causal=True),
        "group_without_bound": RAGGED.but(group=True, max_seqlen_q=False, causal=True),
        "group_with_margins": RAGGED.but(group=True, margins=(3, 140)),
        "many_sequences": Case(tuple(range(40)), tuple(range(78, -1, -2)), (2, 1), group=True),
        "no_keys": Case((5, 5), (0, 0)),
        "no_queries": Case((0, 0), (9, 9)),
        "one_by_one": Case((1,), (1,), heads=(1, 1), rank=2),
        "two_axes": Case((70,), (90,), heads=(1, 1), rank=2, causal=True),
        "three_axes": Case((70,), (90,), heads=(3, 3), rank=3),
        "bshd": DENSE.but(layout="bshd"),
        "one_kv_head": modest.but(heads=(5, 1), causal=True),
        "odd_group": modest.but(heads=(9, 3)),
        "under_limit": modest.but(**_under_limit(target)),
    }
    for how in PLACEMENTS[1:]:
        cases[how] = modest.but(strides=(how,) * 5)
    cases["mixed_strides_everything"] = everything(target, modest.but(strides=PLACEMENTS[1:]))
    for dims in ((32, 32), (80, 80), (128, 128), (192, 128), (64, 256), (256, 256), (1024, 1024)):
        cases["dims_{}_{}".format(*dims)] = Case((37,), (70,), heads=(2, 1), dims=dims)
    return cases


def several_tiles(target):
    rows, keys = (min(n, 512) for n in target.tile)
    tall = rows + min(rows, 128)
    return Case((tall + 7,), (max(3 * keys, tall) + 21,), heads=(2, 1))


def _tiles(target):
    rows, keys = (min(n, 512) for n in target.tile)
    # One sequence for each way of meeting a tile's edge.
    edges = Case((rows - 1, rows, rows + 1), (keys + 1, keys, keys - 1), heads=(1, 1))
    tall, several = rows + min(rows, 128), several_tiles(target)
    cases = {"tile_edges": edges, "tile_edges_causal": edges.but(causal=True)}
    for step in (-1, 0, 1):
        cases[f"tile{step:+}"] = Case((rows + step,), (keys + step,), heads=(2, 1))
    cases["square_tiles_causal"] = Case((tall,), (tall,), heads=(2, 1), causal=True)
    return cases | {
        "tiles": several,
        "tiles_causal": several.but(causal=True),
        "tiles_window": several.but(window=(keys + 1, 3)),
        "tiles_block_mask": several.but(mask="hqk", blocky=True),
        "tiles_block_bias": several.but(bias="hqk", bias_hides=True, blocky=True),
        "tiles_everything": everything(target, several),
        "tiles_everything_but_ranges": everything(target, several).but(ranges=None),
    }


def _decode_and_pages(target):
    speculative = DECODE.but(q_lens=(3, 1, 4), causal=True)
    cases = {
        "decode": Case((1,), (2500,), heads=(8, 2)),
        "decode_one_head_each": Case((1, 1), (300, 300), heads=(3, 3), layout="bshd"),
        "decode_wide_group": Case((1,), (300,), heads=(20, 1)),
        "decode_eff_lens": DECODE.but(causal=True),
        "decode_window": DECODE.but(window=(99, 0)),
        "decode_everything": everything(target, DECODE),
        "decode_few_rows": speculative,
        "decode_few_rows_group": speculative.but(group=True),
        "latent": Case((5, 70), (200, 70), (6, 1), (192, 128), v_in_k=True, causal=True),
        "latent_paged_decode": DECODE.but(
            heads=(16, 1), dims=(576, 512), v_in_k=True, page_size=64
        ),
        "latent_two_tiles": speculative.but(
            heads=(40, 1), dims=(576, 512), v_in_k=True, page_size=16
        ),
        "paged_everything": everything(target, RAGGED.but(page_size=16)),
        "paged_group": RAGGED.but(page_size=64, causal=True, **FORMS["group"]),
        "paged_window_freed_pages": speculative.but(page_size=16, window=(70, 0)),
        "paged_prefill_window": DENSE.but(page_size=16, window=(20, 0)),
    }
    for size in (1, 7, 256):
        cases[f"paged_{size}"] = RAGGED.but(page_size=size)
        cases[f"paged_{size}_decode"] = DECODE.but(page_size=size, layout="bshd")
    return cases


def _offsets(target):
    """Rows that stand before the keys, among them, across their end, and far from them."""
    dense = DENSE.but(heads=(2, 1))
    ragged = RAGGED.but(heads=(2, 1), q_offset=(-40, 30, 5, 2, 1))
    least, greatest = dense.kv_lens[0] - LONGEST, LONGEST - dense.q_lens[0]
    several, keys = several_tiles(target), min(target.tile[1], 512)
    long_decode = Case((1, 1, 1, 1), (2500,) * 4, heads=(8, 2), q_offset=(1300, -1, 0, 2600))
    return {
        "unused": dense.but(q_offset=-500),
        "zero": dense.but(q_offset=0, causal=True),
        "among_keys": dense.but(q_offset=31, causal=True),
        "negative": dense.but(q_offset=-70, causal=True),
        "before_keys": dense.but(q_offset=-133, causal=True, sinks="sinks" in target.features),
        "after_keys": dense.but(q_offset=1000, causal=True),
        "each": dense.but(q_offset=(150, -3), causal=True),
        "window_at_both_ends": dense.but(q_offset=(-60, 170), window=(37, 5)),
        "window_past_keys": dense.but(q_offset=(-139, 240), window=(37, 5)),
        # Sides that are wider than the arrays, and yet hide keys.
        "window_far_left": dense.but(q_offset=5000, window=(4950, None)),
        "window_far_right": dense.but(q_offset=(-5000, -4900), window=(None, 4950)),
        "least": dense.but(q_offset=least, window=(0, 50 - least)),
        "greatest": dense.but(q_offset=greatest, window=(greatest - 50, 0)),
        "limits": _at_limits(ragged.but(causal=True)),
        "alibi": dense.but(q_offset=(-50, 120), alibi="bh"),
        "alibi_causal": dense.but(q_offset=100, alibi="h", causal=True),
        "alibi_far": dense.but(q_offset=(-5000, 5000), alibi="h"),
        "alibi_limits": _at_limits(dense.but(alibi="h")),
        "mask": dense.but(q_offset=(-20, 99), causal=True, mask="bqk"),
        "eff_lens": ragged.but(causal=True, **FORMS["eff_lens"]),
        "only_kv_eff_lens": Case((40, 40), (203, 41), q_offset=20, causal=True),
        "group": ragged.but(causal=True, **FORMS["group"]),
        "padded_group": ragged.but(q_offset=-9, window=(37, 5), **FORMS["padded_group"]),
        "everything": everything(target, ragged),
        "tiles_causal": several.but(q_offset=-keys - 1, causal=True),
        "tiles_window": several.but(q_offset=2 * keys + 1, window=(keys + 1, 3)),
        "decode": long_decode.but(causal=True),
        "decode_last_keys": long_decode.but(window=(700, 0)),
        "decode_alibi": DECODE.but(q_offset=(350, -9, 400), alibi="h"),
        "decode_few_rows": DECODE.but(q_lens=(3, 1, 4), q_offset=(-2, 0, 126), causal=True),
        "paged": ragged.but(page_size=16, causal=True),
        "paged_last_keys": DECODE.but(page_size=16, q_offset=(100, 500, 300), window=(70, 0)),
    }


def _dropout(target):
    """Wherever a row's or a key's number in its sequence differs from its place in a tile."""
    ragged = RAGGED.but(heads=(2, 1), spread=0.1)
    return {
        **{name: ragged.but(**form) for name, form in FORMS.items()},
        "everything": everything(target, ragged.but(seed_form="array", strides=("stepped",) * 5)),
        "odd_group": Case((33, 33), (65, 65), heads=(6, 2), spread=0.1),
        "q_offset": ragged.but(q_offset=(-40, 30, 5, 2, 1), window=(37, 5)),
        "tiles": several_tiles(target).but(spread=0.1),
        "decode": Case((1, 1), (2500, 2500), heads=(8, 2), spread=0.1),
        "decode_few_rows": DECODE.but(q_lens=(3, 1, 11), causal=True),
        "paged": ragged.but(page_size=16, window=(70, 0)),
    }


def _ranges(target):
    ragged, several = RAGGED.but(heads=(2, 1), ranges="bq", range_count=2), several_tiles(target)
    long_decode = Case((1, 3), (2500, 1300), heads=(8, 2), ranges="bhq", range_count=2)
    return {
        **{name: ragged.but(**form) for name, form in FORMS.items()},
        "window": ragged.but(window=(37, 5), q_offset=(-40, 30, 5, 2, 1)),
        "paged": ragged.but(page_size=7),
        "sinks": ragged.but(sinks=True),
        "tiles": several.but(ranges="hq"),
        "tiles_documents": several.but(ranges="q", blocky=True),
        "tiles_documents_apart": several.but(ranges="hq", range_count=3, blocky=True, causal=True),
        "decode": long_decode,
        "decode_documents": long_decode.but(blocky=True, page_size=16, layout="bshd"),
    }


def _mask_blocks(target):
    ragged, several = (
        RAGGED.but(heads=(2, 1), mask="bqk", mask_block=(9, 20)),
        several_tiles(target),
    )
    long_decode = Case((1, 3), (2500, 1300), heads=(8, 2), mask="bhqk", mask_block=(2, 128))
    return {
        **{name: ragged.but(**form) for name, form in FORMS.items()},
        "window": ragged.but(window=(37, 5), q_offset=(-40, 30, 5, 2, 1), mask_dtype="int16"),
        "paged": ragged.but(page_size=7, strides=("stepped",) * 5),
        "of_single_rows": ragged.but(mask="hqk", mask_block=(1, 64)),
        "of_single_keys": ragged.but(mask="hqk", mask_block=(64, 1)),
        "larger_than_the_sequences": ragged.but(mask="bhqk", mask_block=(2**40, 1000)),
        "tiles": several.but(mask="qk", mask_block=(128, 128)),
        "tiles_astride": several.but(mask="hqk", mask_block=(100, 300), ranges="q", blocky=True),
        "decode": long_decode.but(layout="bshd"),
        "decode_pages": long_decode.but(mask="bk", mask_block=(1, 16), page_size=16),
    }


def _narrow(target):
    """Keys and values in fewer bits than q, or all three in fp8."""
    cases = {}
    for dtype, scales in zip(EIGHT_BITS, ("number", "head", None, "token"), strict=True):
        cases[dtype] = in_eight_bits(target, DENSE, scales, dtype)
        cases[f"{dtype}_decode"] = in_eight_bits(target, DECODE, scales, dtype)
    for dtype in ("float16", "bfloat16") if target.dtype == "float32" else ():
        cases[dtype] = DENSE.but(kv_dtype=dtype)
        cases[f"{dtype}_decode"] = DECODE.but(kv_dtype=dtype)
    by_token = {
        "group": RAGGED.but(**FORMS["padded_group"], layout="bshd", rank=3),
        "paged": RAGGED.but(page_size=7, window=(70, 0)),
        "paged_decode": DECODE.but(page_size=16, layout="bshd", window=(300, 0)),
        "split_decode": Case((1,), (2500,), heads=(8, 2)),
        "odd_dims": RAGGED.but(dims=(37, 5), strides=PLACEMENTS[1:]),
        "tiles": several_tiles(target),
        "everything": everything(target, RAGGED.but(wide_out="out_dtype" in target.features)),
    }
    return cases | {name: in_eight_bits(target, x, "token") for name, x in by_token.items()}


def _long(target):
    """Enough work for every multiprocessor to take several tiles."""
    prefill = Case((1100, 1100), (1500, 1500), heads=(6, 2))
    lens = tuple(7 + n * n * 37 % 401 for n in range(48))
    cases = {f"long_{name}": prefill.but(**mask) for name, mask in MASKS.items()}
    return cases | {
        "long_everything": everything(target, prefill),
        "long_dropout": prefill.but(dropout=0.1, causal=True),
        "long_q_offset": prefill.but(q_offset=(-600, 900), causal=True),
        "long_many_heads": Case((260,) * 6, (260,) * 6, heads=(32, 8), causal=True),
        "long_ragged": Case(lens, lens, heads=(8, 4), group=True, causal=True),
        "long_decode": Case((1, 1), (33000, 9000), heads=(8, 2)),
        "long_paged_decode": Case((1,) * 48, tuple(5 * n for n in lens), (8, 2), page_size=16),
    }
