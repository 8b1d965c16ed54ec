import copy
import re
import weakref

import numpy as np
import pytest

import fmha_native as fm

from .helpers import normal, operands

SCALARS = {"causal": True, "scale": 0.3, "return_lse": True}


def test_plan_matches_attention_on_new_contents():
    arrays = operands() | {"kv_eff_lens": [8, 6], "bias": normal(5, 8)}
    plan = fm.plan(**arrays, **SCALARS)
    assert (plan.kernel, plan.device) == (fm.explain(**arrays, **SCALARS).kernel, "cpu")
    for seed, lengths in enumerate(([5, 0], np.array([7, 8], np.int32)), start=1):
        arrays = {name: normal(*np.shape(x), seed=seed) for name, x in arrays.items()}
        arrays["kv_eff_lens"] = lengths
        out = np.full((2, 4, 12, 5), np.nan, np.float32).swapaxes(2, 3)
        results = plan(**arrays, out=out)
        assert results[0] is out
        for got, wanted in zip(results, fm.attention(**arrays, **SCALARS), strict=True):
            np.testing.assert_array_equal(got, wanted)


def test_a_window_that_short_lengths_hide_is_kept():
    plan = fm.plan(**operands(), kv_eff_lens=[0, 0], window=(1, 0))
    expected = fm.attention(**operands(), kv_eff_lens=[8, 7], window=(1, 0))
    np.testing.assert_array_equal(plan(**operands(), kv_eff_lens=[8, 7]), expected)


def test_an_integer_q_offset_is_fixed_and_an_array_is_passed_again():
    call = operands() | {"window": (2, 1)}
    expected = fm.attention(**call, q_offset=-1)
    fixed, varying = (fm.plan(**call, q_offset=offset) for offset in (-1, [4, 4]))
    np.testing.assert_array_equal(fixed(**operands()), expected)
    np.testing.assert_array_equal(varying(**operands(), q_offset=[-1, -1]), expected)
    with pytest.raises(ValueError, match="with a number, which is fixed; plan with an array"):
        fixed(**operands(), q_offset=2)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"q": normal(2, 4, 6, 16)}, "q has shape (2, 4, 6, 16), but the plan was made for"),
        ({"k": np.asfortranarray(normal(2, 2, 8, 16))}, "k has strides (4, 8, 16, 128)"),
        (operands(np.float64), "q is float64, but the plan was made for float32"),
        ({"mask": np.ones(8, bool)}, "mask was given, but the plan was made without it"),
        ({"kv_eff_lens": None}, "kv_eff_lens is missing"),
        ({"kv_eff_lens": [8, 9]}, "kv_eff_lens[1] is 9"),
        ({"page_table": [[0], [2]]}, "page_table[1, 0] is 2"),
        ({"out": normal(2, 4, 5, 16)}, "out has shape"),
    ],
)
def test_mismatch_is_refused(changes, words):
    arrays = operands() | {"kv_eff_lens": [8, 8], "page_table": [[0], [1]]}
    plan = fm.plan(**arrays)
    with pytest.raises(ValueError, match=re.escape(words)):
        plan(**arrays | changes)
    np.testing.assert_array_equal(plan(**arrays), fm.attention(**arrays))


def test_plan_is_immutable_and_keeps_no_array():
    arrays = operands() | {"out": normal(2, 4, 5, 12)}
    references = [weakref.ref(x) for x in arrays.values()]
    plan = fm.plan(**arrays)
    plan(**arrays)
    del arrays
    assert [reference() for reference in references] == [None] * 4
    with pytest.raises(AttributeError):
        plan.kernel = "other"
    with pytest.raises(TypeError, match="causal"):
        plan(**operands(), causal=True)


def test_an_object_that_holds_a_plan_can_be_copied():
    plan = fm.plan(**operands())
    assert copy.copy(plan) is copy.deepcopy({"step": plan})["step"] is plan


def test_only_plan_makes_a_plan():
    with pytest.raises(TypeError, match="made by"):
        fm.Plan()
    with pytest.raises(TypeError, match="made by"):
        fm.Plan.__new__(fm.Plan)
