"""Few rows and many keys, which the CUDA kernels split across blocks and then combine."""

import ml_dtypes
import numpy as np
import pytest
from support.attention.cases import Case
from support.attention.checks import run_case
from support.attention.fitting import check_or_skip
from support.attention.ramps import assert_rows, attend, ramp
from support.checks import assert_same_bits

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
    "splits_hidden_by_mask": UNEVEN.but(mask="bk", blocky=True, padding=(0, 4)),
    "splits_hidden_by_bias": UNEVEN.but(bias="hk", bias_hides=True, blocky=True, sinks=True),
    "score_options": UNEVEN.but(alibi="bh", softcap=4.0, causal=True),
    "packed": UNEVEN.but(group=True, margins=(2, 3), padding=(1, 2), max_seqlen_q=False),
    "one_long_query_among_short": Case((1, 150, 1, 2), (900, 800, 5, 1300), (2, 1), group=True),
    "odd_pages": UNEVEN.but(page_size=5, group=True, layout="bshd", rank=3),
    "narrow_heads": UNEVEN.but(dims=(24, 40), strides=("sliced",) * 5),
}


@pytest.mark.parametrize("name", CASES)
def test_split_case(target, name):
    case, out, _ = check_or_skip(target, CASES[name])
    assert_same_bits(run_case(target, case)[0], out, "out differs in a second call")


def test_saturated_logits_keep_their_counts(target):
    """Combining through the LSE would weigh unequal splits equally, as each LSE rounds alike."""
    bias = np.full((1, 1001), ml_dtypes.finfo(np.float32).min, np.float32)
    assert_rows(attend(target, ramp(target, 1, 1001), bias=bias), [501])
