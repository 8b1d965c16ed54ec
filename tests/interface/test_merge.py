"""What the layers above merge's kernels do with lists of arrays. Conformance has the values."""

import re
import weakref

import numpy as np
import pytest

import fmha_native as fm

from .helpers import normal

SHAPE = (2, 4, 5, 12)


def parts(count=3, seed=0):
    seeds = range(seed, seed + count)
    return {
        "outs": [normal(*SHAPE, seed=i) for i in seeds],
        "lses": [normal(*SHAPE[:3], seed=i) for i in seeds],
    }


def with_last(name, value):
    return {name: [*parts()[name][:-1], value]}


def assert_merged(results, call):
    for actual, expected in zip(results, fm.reference.merge(**call), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


BAD_CALLS = [
    (TypeError, {"outs": normal(3, *SHAPE)}, "outs is a ndarray; expected a list of arrays"),
    (TypeError, {"lses": None}, "lses is a NoneType; expected a list of arrays"),
    (TypeError, with_last("outs", None), "outs[2] is None; expected an array"),
    (TypeError, with_last("outs", np.ones(SHAPE, int)), "outs[2] is int64; expected float16"),
    (
        TypeError,
        with_last("lses", np.ones(SHAPE[:3], "f2")),
        "lses[2] is float16; expected float32",
    ),
    (TypeError, with_last("outs", np.ma.zeros(SHAPE)), "outs[2] is a masked array"),
    (TypeError, {"out": np.zeros(SHAPE, int)}, "out is int64; expected float16"),
    (TypeError, {"causal": True}, "causal"),
    (ValueError, {"outs": [], "lses": []}, "outs is empty; expected one array or more"),
    (ValueError, {"lses": parts(2)["lses"]}, "lses has length 2; expected 3, as outs has"),
    (ValueError, with_last("outs", normal(2, 4, 5, 8)), "outs[2] has shape (2, 4, 5, 8); expected"),
    (
        ValueError,
        with_last("lses", normal(2, 4, 1)),
        "lses[2] has shape (2, 4, 1); expected (2, 4,",
    ),
    (ValueError, {"layout": "bshd"}, "lses[0] has shape (2, 4, 5); expected (2, 5, 4)"),
    (ValueError, {"out": normal(2, 4, 5, 8)}, "out has shape (2, 4, 5, 8); expected (2, 4, 5, 12)"),
]


@pytest.mark.parametrize(("error", "changes", "words"), BAD_CALLS, ids=[x[2] for x in BAD_CALLS])
def test_bad_argument_is_named_before_any_write(error, changes, words):
    out = np.full(SHAPE, 7, np.float32)
    for function in (fm.merge, fm.merge.explain, fm.merge.plan):
        with pytest.raises(error, match=re.escape(words)):
            function(**parts() | {"out": out} | changes)
    assert (out == 7).all()


@pytest.mark.parametrize("part", [0, 2])
def test_out_may_be_a_part_but_not_another_view_of_one(part):
    call = parts()
    with pytest.raises(ValueError, match=rf"out overlaps outs\[{part}\]; expected that very array"):
        fm.merge(**call, out=call["outs"][part][:, ::-1])
    results = fm.merge(**call, out=call["outs"][part])
    assert results[0] is call["outs"][part]
    assert_merged(results, parts())


def test_out_may_not_overlap_an_lse():
    out = normal(*SHAPE)
    with pytest.raises(ValueError, match=r"out overlaps lses\[2\]"):
        fm.merge(**parts() | with_last("lses", out[..., 0]), out=out)


def test_a_byte_swapped_part_may_be_out():
    call = parts()
    out = call["outs"][1] = call["outs"][1].astype(">f4")
    assert fm.merge.explain(**call, out=out).copies == ["out", "outs[1]"]
    assert_merged(fm.merge(**call, out=out), parts())


def test_tuples_and_many_parts():
    call = parts(300)
    assert_merged(fm.merge(*map(tuple, call.values())), call)


def test_the_results_are_of_the_first_part_s_kind():
    torch = pytest.importorskip("torch")
    call = parts()
    call["outs"][0] = torch.from_numpy(call["outs"][0])
    results = fm.merge(**call)
    assert [type(result) for result in results] == [torch.Tensor] * 2
    assert_merged(results, parts())


def test_a_plan_takes_as_many_parts_again_and_keeps_none():
    call = parts()
    references = [weakref.ref(x) for arrays in call.values() for x in arrays]
    plan = fm.merge.plan(**call)
    plan(**call)
    del call
    assert [reference() for reference in references] == [None] * 6
    assert_merged(plan(*parts(seed=5).values()), parts(seed=5))
    with pytest.raises(ValueError, match="outs has length 2, but the plan was made for 3"):
        plan(**parts(2))
    with pytest.raises(ValueError, match=r"outs\[2\] is float64, but the plan was made for"):
        plan(**parts() | with_last("outs", np.ones(SHAPE)))


def test_a_plan_fixes_the_dtype_of_the_result():
    call = parts()
    call["outs"] = [out.astype(np.float16) for out in call["outs"]]
    wide = np.empty(SHAPE, np.float32)
    with pytest.raises(
        TypeError, match="out is float32; expected float16, which the plan was made"
    ):
        fm.merge.plan(**call)(**call, out=wide)
    plan = fm.merge.plan(**call, out=wide)
    assert_merged(plan(**call, out=wide), call)
    np.testing.assert_array_equal(plan(**call)[0], wide, strict=True)
