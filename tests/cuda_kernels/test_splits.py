"""Few rows and many keys, which the CUDA kernels split across blocks and then combine."""

import ml_dtypes
import numpy as np
import pytest
from conformance.matmul.test_matmul import check as check_product
from support.attention.cases import Case
from support.attention.checks import run_case
from support.attention.fitting import check_changed, check_or_skip
from support.attention.ramps import assert_rows, attend, ramp
from support.checks import assert_same_bits

import fmha_native as fm

pytestmark = pytest.mark.large

# Sequences that use all the splits, some of them, one, and none.
UNEVEN = Case((1, 2, 1, 1, 0), (2300, 700, 100, 0, 900), heads=(6, 2))
CASES = {
    "uneven": UNEVEN,
    "more_splits_than_are_combined_at_once": Case((1,), (9000,), heads=(2, 1)),
    "several_row_tiles": Case((70,), (1500,), heads=(2, 1), causal=True),
    "sinks": UNEVEN.but(sinks=True),
    "window": UNEVEN.but(window=(900, 0), page_size=16),
    "top_left": UNEVEN.but(causal=True, align="top_left"),
    "offsets": UNEVEN.but(q_offset=(1500, -1, 2**29, 0, 0), causal=True, sinks=True),
    "offsets_alone": Case((1, 1, 1), (2300,) * 3, q_offset=(2299, 600, -5), causal=True),
    "offsets_window": UNEVEN.but(q_offset=(2900, -400, 50, 0, 0), window=(1500, 600)),
    "offsets_alibi": UNEVEN.but(q_offset=(2500, -9, 50, 0, 0), alibi="bh", sinks=True),
    "splits_hidden_by_mask": UNEVEN.but(mask="bk", blocky=True, padding=(0, 4)),
    "splits_hidden_by_bias": UNEVEN.but(bias="hk", bias_hides=True, blocky=True, sinks=True),
    "ranges": UNEVEN.but(ranges="bhq", range_count=3, blocky=True, page_size=16),
    "blocks": UNEVEN.but(mask="bk", mask_block=(1, 128), window=(1900, 0), sinks=True),
    "score_options": UNEVEN.but(alibi="bh", softcap=4.0, causal=True),
    "packed": UNEVEN.but(group=True, margins=(2, 3), padding=(1, 2), max_seqlen_q=False),
    "one_long_query_among_short": Case((1, 150, 1, 2), (900, 800, 5, 1300), (2, 1), group=True),
    "odd_pages": UNEVEN.but(page_size=5, group=True, layout="bshd", rank=3),
    "narrow_heads": UNEVEN.but(dims=(24, 40), strides=("sliced",) * 5),
    "no_rows": Case((0, 0), (3000, 3000)),
    "full_tiles": Case((300,), (4000,), heads=(1, 1), causal=True, spread=1.0),
    "dropout": Case((150,), (3000,), heads=(1, 1), dropout=0.25, spread=0.1),
    # On Hopper the splits of a short cache are one cluster.
    "short_cache": Case((1,), (500,), heads=(8, 2), spread=1.0),
    "short_caches": Case((1, 2, 1, 0), (2000, 200, 30, 700), sinks=True, padding=(1, 0)),
    "short_packed_caches": Case((1, 3, 2), (400, 0, 650), group=True, margins=(2, 3), alibi="h"),
}


@pytest.mark.parametrize("name", CASES)
def test_split_case(target, name):
    case, out, _ = check_or_skip(target, CASES[name])
    assert_same_bits(run_case(target, case)[0], out, "out differs in a second call")


def test_saturated_logits_keep_their_counts(target):
    """Combining through the LSE would weigh unequal splits equally, as each LSE rounds alike."""
    bias = np.full((1, 1001), ml_dtypes.finfo(np.float32).min, np.float32)
    assert_rows(attend(target, ramp(target, 1, 1001), bias=bias), [501])


@pytest.mark.parametrize(("rows", "keys"), [(1, 700), (3, 5000)])
@pytest.mark.parametrize("dtype", ["bool", "int64"])
def test_padding_masks(target, rows, keys, dtype):
    """Padding on either side, a hole, one key and none. Each row sees one more than the last."""
    spans = [(0, 301), (keys - 333, keys - 3), (5, 600), (77, 78), (0, -9)]

    def pad(call):
        key, row = np.arange(keys), np.arange(rows)[:, None]
        for mask, (begin, end) in zip(call["mask"], spans, strict=True):
            mask[...] = (key >= begin) & (key < end + row)
        call["mask"][2, ..., 100:400] = 0

    case = Case((rows,) * 5, (keys,) * 5, spread=1.0, mask="bqk", mask_dtype=dtype)
    check_changed(target, case, pad)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(40, 20008, 72), (264, 9000, 136)])
@pytest.mark.parametrize("order", ["contiguous", "fortran"])
def test_a_long_inner_axis(matmul_target, rows, depth, columns, order):
    check_product(matmul_target, rows, columns, depth, ("contiguous", order, "sliced"))
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal((n, depth)).astype(matmul_target.dtype) for n in (rows, columns))
    first, second = (matmul_target.run(fm.matmul, a=a, b=b.T) for _ in range(2))
    assert_same_bits(second, first, "out differs in a second call")
