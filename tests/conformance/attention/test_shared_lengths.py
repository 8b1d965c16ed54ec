"""One integer as the length of every sequence."""

import numpy as np
import pytest
from support.attention.cases import Case, arguments
from support.attention.checks import assert_matches
from support.attention.fitting import fittings

import fmha_native as fm
from fmha_native._bench.accuracy import Oracle

SAME = Case((9, 9, 9), (21, 21, 21), padding=(3, 5), causal=True)
CASES = {"batch": SAME, "group": SAME.but(group=True), "paged": SAME.but(page_size=16)}


@pytest.mark.parametrize("number", [int, np.int32], ids=["int", "int32"])
@pytest.mark.parametrize("name", CASES)
def test_it_stands_for_each(target, name, number):
    if target.kernel and target.platform == "cpu":
        pytest.skip("CPU kernels share their length logic")
    case = fittings(target, CASES[name])[-1].but(lse=False)
    call = arguments(case)
    # With an axis and without, an array that may lie on the GPU is passed as the others are.
    form = int if number is int else lambda length: np.array(length, number)
    shared = {x: form(call[x][0]) for x in ("q_eff_lens", "kv_eff_lens") if x in call}
    assert shared
    out = target.run(fm.attention, **call | shared)
    assert_matches(Oracle(**call), out, layout=case.layout)
