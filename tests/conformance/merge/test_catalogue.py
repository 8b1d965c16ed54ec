"""Every merge kernel on named and random cases, into an `out` that was full of NaN."""

import random
from itertools import product

import pytest
from support.merge.cases import Case, arguments, dtypes_of, random_case
from support.merge.checks import check
from support.placement import PLACEMENTS

import fmha_native as fm

large = pytest.mark.large
TINY = Case((2, 2, 5, 64))
SMALL = {
    "bhsd": TINY,
    "bshd_ignored": TINY.but(layout="bshd", ignored=0.5),
    "odd_dim": Case((2, 7, 13), parts=2, strides=("offset", "stepped"), out_strides="offset"),
    "two_axes_many_parts": Case((3, 8), parts=70, ignored=0.2),
}
USUAL = {
    "three_axes": Case((5, 33, 128)),
    "three_axes_bshd": Case((5, 33, 128), layout="bshd"),
    "two_axes_bshd": Case((70, 64), layout="bshd"),
    "as_many_heads_as_rows": Case((2, 9, 9, 32), layout="bshd"),
    "decode": Case((7, 32, 1, 128), parts=16),
    "one_element": Case((1, 1)),
    "many_rows": Case((2, 5, 701, 32), parts=2),
    "many_rows_bshd": Case((2, 5, 701, 32), parts=2, layout="bshd", ignored=0.1),
    "long_batch": Case((65537, 1, 1, 2), parts=2),
    "many_heads": Case((1, 65537, 1, 2), parts=2),
    "ignored": Case(ignored=0.6),
    "all_ignored": Case(ignored=1.0),
    "equal_lses": Case(lse_spread=0.0),
    "lses_far_apart": Case(lse_spread=20.0),
    "lses_that_overflow_exp": Case(lse_mean=3000.0),
    "lses_that_underflow_exp": Case(lse_mean=-3000.0),
    "mixed_strides": Case(parts=6, strides=PLACEMENTS, lse_strides=PLACEMENTS[::-1]),
    "only_out_strided": Case(out_strides="stepped", layout="bshd"),
    **{
        how: Case(strides=(how,), lse_strides=(how,), out_strides=how, ignored=0.2)
        for how in PLACEMENTS[1:]
    },
    **{f"dim_{d}": Case((2, 19, d)) for d in (1, 7, 8, 24, 65, 96, 255, 256, 1000, 1024)},
    **{
        f"parts_{n}": Case((2, 9, 72), parts=n, ignored=0.1)
        for n in (1, 2, 4, 5, 8, 9, 17, 33, 300)
    },
}


@pytest.mark.parametrize("name", [*SMALL, *(pytest.param(name, marks=large) for name in USUAL)])
def test_case(merger, dtype, name):
    check(merger, arguments((SMALL | USUAL)[name].of(dtype)))


def test_no_kernel_passes_by_declining(merger, dtype):
    explanation = merger.call(fm.merge.explain, **arguments(TINY.of(dtype)))
    assert (explanation.kernel.op, explanation.kernel.platform) == ("merge", merger.platform)


def test_each_part_has_its_own_dtype(merger, dtype):
    """Without `out`, the result has the first one's."""
    others = dtypes_of(merger)
    call = arguments(TINY.but(parts=5, dtypes=(dtype, *others), lse_dtypes=others[2:]))
    del call["out"]
    assert check(merger, call)[0].dtype == dtype


@large
def test_out_has_its_own_dtype(merger, dtype):
    for out_dtype, lse_dtype in product(dtypes_of(merger), dtypes_of(merger)[2:]):
        case = Case(dtypes=(dtype,), lse_dtypes=(lse_dtype,), out_dtype=out_dtype)
        check(merger, arguments(case), f"on {case}")


@large
@pytest.mark.parametrize("shape", [(0, 2, 3, 8), (2, 2, 0, 8)], ids=["batch", "rows"])
def test_nothing_to_merge(merge_target, shape):
    out, lse = check(merge_target, arguments(Case(shape)))
    assert (out.shape, lse.shape) == (shape, shape[:3])


@large
def test_random_cases(merge_target, pytestconfig):
    rng = random.Random(f"{merge_target} {pytestconfig.getoption('seed')}")
    for _ in range(2000 if pytestconfig.getoption("long") else 40):
        case = random_case(rng, merge_target)
        check(merge_target, arguments(case), f"on {case}")
