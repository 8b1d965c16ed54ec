"""A bias of q's dtype, which Hopper's copy engine brings in tiles, after a copy if need be."""

import pytest
from support.attention.cases import Case
from support.attention.fitting import check_or_skip

pytestmark = pytest.mark.large

CASES = {
    "shared": Case((200, 200), (328, 328), heads=(2, 1), bias="hqk"),
    "one_row": Case((70,), (264,), heads=(2, 1), bias="k", causal=True),
    # The rows go on with NaN after lengths that end within a piece, and at the end of one.
    "lengths": Case((70, 9), (331, 136), heads=(2, 1), bias="bhqk", padding=(1, 5)),
    "several_jobs": Case((20,) * 10, (136,) * 10, heads=(40, 8), bias="hqk", bias_hides=True),
    "unaligned": Case((401, 230), (333, 333), heads=(4, 2), bias="hqk", causal=True),
    "unaligned_row": Case((200, 3), (131, 131), heads=(2, 1), bias="bk"),
    "masked": Case((300,), (520,), heads=(2, 1), bias="hqk", mask="bhqk", window=(150, 20)),
    "packed": Case((200, 0, 70), (264, 5, 129), heads=(2, 1), group=True, bias="bhqk"),
    "one_step_each": Case((130,) * 30, (99,) * 30, heads=(16, 4), bias="hqk"),
    "split": Case((70,), (20_000,), heads=(2, 1), bias="hqk"),
}


@pytest.mark.parametrize("name", CASES)
def test_bias(target, name):
    check_or_skip(target, CASES[name])
