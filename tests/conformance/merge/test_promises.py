"""What merge promises beyond accuracy on ordinary inputs: range, containment and exact bits."""

import ml_dtypes
import numpy as np
import pytest
from support.checks import assert_same_bits
from support.merge.cases import Case, arguments
from support.merge.checks import check, run

import fmha_native as fm

large = pytest.mark.large
FEW_ROWS = Case((2, 9, 40))


def test_the_only_part_that_counts_is_copied(merger, dtype):
    call = arguments(FEW_ROWS.of(dtype))
    call["outs"][1][abs(call["outs"][1]) < 0.01] = 1  # subnormals may be flushed
    for part in (0, 2):
        call["outs"][part][...], call["lses"][part][...] = np.nan, -np.inf
    out, lse = run(merger, call)
    assert_same_bits(out, call["outs"][1], "out is not that part")
    assert_same_bits(lse, call["lses"][1], "lse is not that part's")


@pytest.mark.parametrize("part", [0, pytest.param(2, marks=large)])
@pytest.mark.parametrize("others", [0.0, 1.0], ids=["others count", "others ignored"])
def test_a_nan_lse_reaches_its_row_alone(merger, dtype, part, others):
    call = arguments(FEW_ROWS.of(dtype).but(ignored=others))
    call["lses"][part][1, 4] = np.nan
    out, lse = check(merger, call)
    assert np.isnan(out[1, 4]).all()
    assert (np.isnan(out).sum(), np.isnan(lse).sum()) == (out.shape[-1], 1)


@large
def test_a_value_that_is_not_finite_shows_in_its_element_alone(merger, dtype):
    call = arguments(FEW_ROWS.of(dtype))
    call["outs"][1][1, 4, :3] = np.inf, -np.inf, np.nan
    assert np.count_nonzero(~np.isfinite(check(merger, call)[0])) == 3


def test_huge_lses(merger, dtype):
    """Adding log(2) does not change them, so weights taken against the whole's LSE would be 1."""
    call = arguments(FEW_ROWS.of(dtype))
    most = np.finfo(call["lses"][0].dtype).max
    rows = [
        (1e30, 1e30, 1e30),
        (1e30, 0, 1e30),
        (-1e30, -1e30, -np.inf),
        (most, most, -most),
        (-most, -most, -most),
        (-np.inf, -most, -np.inf),
        (-most, 3, -most),
        (2**24, 2**24 + 2, 2**24 - 1),
    ]
    for lse, values in zip(call["lses"], np.transpose(rows), strict=True):
        lse[:, : len(rows)] = values
    assert np.isfinite(check(merger, call)[1]).all()


@large
def test_an_infinite_lse_takes_all_the_weight(merger, dtype):
    """Attention gives one to a row whose sink is infinite."""
    call = arguments(FEW_ROWS.of(dtype))
    call["lses"][1][1, 4] = np.inf
    assert check(merger, call)[1][1, 4] == np.inf


@pytest.mark.parametrize("parts", [3, pytest.param(11, marks=large)])
def test_largest_values(merger, dtype, parts):
    """Weights that are rounded may add up to over 1."""
    call = arguments(FEW_ROWS.of(dtype).but(parts=parts))
    most = ml_dtypes.finfo(dtype).max
    for part in call["outs"]:
        part[..., 0::2], part[..., 1::2] = most, -most
    assert np.isfinite(check(merger, call)[0]).all()


@large
@pytest.mark.parametrize("out_dtype", ["float16", "bfloat16"])
def test_a_narrower_out_saturates(merge_target, out_dtype):
    call = arguments(FEW_ROWS.but(out_dtype=out_dtype))
    for part in call["outs"]:
        part[..., :2] = 3.4e38, -3.4e38
    assert np.isfinite(check(merge_target, call)[0]).all()


def test_a_tie_rounds_to_even(merger, dtype):
    """The mean of two neighbouring numbers."""
    call = arguments(FEW_ROWS.of(dtype).but(parts=2, lse_spread=0.0))
    lower, upper = (part.view(f"u{part.itemsize}") for part in call["outs"])
    call["outs"][0][abs(call["outs"][0]) < 0.01] = 1
    upper[...] = lower + 1
    even = (lower + lower % 2).view(dtype)
    assert_same_bits(run(merger, call)[0], even, "not the even neighbour")


@pytest.mark.parametrize(
    ("case", "part"),
    [
        (FEW_ROWS, 1),
        pytest.param(Case((2, 3, 301, 64), parts=2, layout="bshd"), 0, marks=large),
        pytest.param(Case(strides=("stepped",), ignored=0.3), 2, marks=large),
        pytest.param(Case((2, 9, 72), parts=150), 0, marks=large),
        pytest.param(Case((2, 9, 72), parts=150), 149, marks=large),
    ],
    ids=["middle", "first", "strided", "first of many", "last of many"],
)
def test_out_may_be_a_part(merger, dtype, case, part):
    call = arguments(case.of(dtype))
    check(merger, call | {"out": call["outs"][part]})


@large
def test_parts_may_repeat_or_be_broadcast_and_are_left_alone(merger, dtype):
    call = arguments(Case().of(dtype))
    outs, lses = call["outs"], call["lses"]
    outs[1] = np.broadcast_to(outs[1][:1, :, :, :1], outs[1].shape)
    lses[0] = np.broadcast_to(lses[0][:, :1], lses[0].shape)
    call |= {"outs": (*outs, outs[0]), "lses": (*lses, lses[2])}
    before = [x.copy() for x in outs + lses]
    check(merger, call)
    for array, copy in zip(outs + lses, before, strict=True):
        assert_same_bits(array, copy, "an input was written")


@large
@pytest.mark.usefixtures("restored_threads")
def test_same_bits_whatever_the_thread_count(merger, dtype):
    call = arguments(Case((2, 5, 701, 72), layout="bshd", ignored=0.1).of(dtype))
    del call["out"]
    fm.set_num_threads(1)
    first = run(merger, call)
    for threads in (2, 5):
        fm.set_num_threads(threads)
        for again, expected in zip(run(merger, call), first, strict=True):
            assert_same_bits(again, expected, f"it differs with {threads} threads")
