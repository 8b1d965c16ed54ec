"""One seed gives one mask on every kernel. The catalogue has dropout among other options."""

import numpy as np
import pytest
from support.attention.cases import Case, arguments
from support.attention.fitting import accepted_form, attend_changed, habits
from support.checks import assert_same_bits, describe

import fmha_native as fm
from fmha_native.reference._dropout import random_bytes


@pytest.fixture(autouse=True)
def _serves_dropout(target):
    if "dropout" not in target.features:
        pytest.skip("its record rules this out")


@pytest.mark.parametrize(
    ("rate", "threshold", "seed"),
    [
        (0.1, 230, 7),
        (0.5, 128, (0x0123456789ABCDEF, 0xFFFFFFF0)),
        (0.5, 128, np.array([-3, -100])),  # the offset wraps round
        (1e-9, 255, (1, 2)),
        (1 - 1e-9, 1, (1, 2)),
    ],
    ids=["integer", "pair", "array", "least", "greatest"],
)
def test_the_exact_mask(target, rate, threshold, seed):
    """With the identity for v, a channel of the output is 0 just where its key was dropped."""
    keys = habits(target).dims[1]
    if set(habits(target).features) - {"dropout"} or "batch" not in target.features:
        pytest.skip("needs a plain batch")

    def identity(call):
        call["v"][...] = np.eye(keys)
        call |= {"dropout": rate, "seed": seed}

    case = Case((70, 70), (keys, keys), spread=0.1, dropout=rate)
    out = attend_changed(target, case, identity)[1]
    drawn = np.stack([random_bytes(seed, b, 4, out.shape[2], np.arange(keys)) for b in range(2)])
    wrong = (out != 0) != (drawn < threshold)
    axes = ("batch", "head", "row", "key")
    assert not wrong.any(), describe("the mask", wrong, out, drawn < threshold, axes)


def test_a_rate_of_zero_is_no_dropout(target):
    call = arguments(accepted_form(target, Case((70,), (90,), lse=False))) | {"dropout": 0.0}
    without = target.run(fm.attention, **call | {"seed": None})
    for seed in 5, np.array([5, 6]):
        assert_same_bits(target.run(fm.attention, **call | {"seed": seed}), without, "out")
