"""A signed integer mask, which is searched for negative values, beside a boolean one."""

from functools import partial

import numpy as np
import pytest

import fmha_native as fm
from fmha_native.tracking._measuring import measure
from fmha_native.tracking._yardsticks import Yardstick

CASES = {
    "window": (16384, {"window": (255, 0)}),
    "causal": (4096, {"causal": True}),
    "full": (4096, {}),
}


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("case", CASES)
def test_signed_mask(benchmark, case, order):
    """The target for the "bool" ratio is 0.8."""
    length, options = CASES[case]
    q, k, v = np.random.default_rng(0).standard_normal((3, length, 64), np.float32)
    mask = np.ones((length, length), np.int8, order)
    mask[:, 1::7] = 0
    options = options | {"device": "cpu"}
    run = partial(fm.attention, q, k, v, mask=mask, **options)
    as_bool = partial(fm.attention, q, k, v, mask=mask.view(bool), **options)
    np.testing.assert_array_equal(run(), as_bool())

    pairs = length * {"window": 256, "causal": length // 2, "full": length}[case]
    kernel = fm.explain(q, k, v, mask=mask, **options).kernel.name
    yardsticks = [Yardstick("bool", as_bool)]
    measure(benchmark, run, kernel=kernel, flops=4 * 64 * pairs, rivals=lambda: ({}, yardsticks))
