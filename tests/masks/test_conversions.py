"""Unions, intersections, dense masks and pictures."""

import re

import numpy as np
import pytest

from fmha_native import masks

KEYS = 40


def wild_ranges(rng):
    """They overlap, come in any order, are empty and pass both ends, in shapes that broadcast."""
    shape = [n if rng.random() < 0.7 else 1 for n in (2, 3, 9)][rng.integers(4) :]
    return rng.integers(-9, KEYS + 9, (*shape, rng.integers(1, 6), 2))


def by_definition(ranges):
    starts, stops = np.split(ranges, 2, axis=-1)
    return np.atleast_2d(((starts <= np.arange(KEYS)) & (np.arange(KEYS) < stops)).any(axis=-2))


def assert_tidy(ranges):
    """A row's ranges rise and do not touch, the empty ones are last, and some row uses them all."""
    used = ranges[..., 0] < ranges[..., 1]
    assert (used[..., 1:] <= used[..., :-1]).all()
    assert (ranges[..., 1:, 0] > ranges[..., :-1, 1])[used[..., 1:]].all()
    assert ranges.shape[-2] == 1 or used[..., -1].any()


@pytest.mark.parametrize("seed", range(40))
def test_each_operation_equals_that_on_dense_masks(seed):
    rng = np.random.default_rng(seed)
    patterns = [wild_ranges(rng) for _ in range(rng.integers(1, 4))]
    dense = np.broadcast_arrays(*map(by_definition, patterns))
    for ranges, expected in (
        (masks.union(*patterns), np.any(dense, axis=0)),
        (masks.intersection(*patterns), np.all(dense, axis=0)),
        (masks.from_dense(dense[0]), dense[0]),
    ):
        np.testing.assert_array_equal(by_definition(ranges), expected, strict=True)
        assert_tidy(ranges)
    np.testing.assert_array_equal(masks.to_dense(patterns[0], KEYS), by_definition(patterns[0]))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "uint64", ">i4"])
def test_bounds_at_the_ends_of_their_dtype(dtype):
    limits = np.iinfo(dtype)
    ranges = np.array([[limits.min, 2], [5, limits.max]], dtype)
    assert masks.picture(ranges, 7) == "█ █ · · · █ █"


def test_any_positive_entry_is_visible():
    assert masks.from_dense([0, 256, 1, 0, 2]).tolist() == [[[1, 3], [4, 5]]]


def test_nothing_visible_is_one_empty_range():
    assert masks.from_dense(np.zeros((2, 5), bool)).tolist() == [[[0, 0]]] * 2
    assert masks.intersection([0, 3], [3, 5]).tolist() == [[[0, 0]]]


def test_sixteen_ranges_fit_and_seventeen_do_not():
    mask = np.zeros((2, 1, 3, 34), bool)
    mask[1, 0, 2, :32:2] = True
    ranges = masks.from_dense(mask)
    assert ranges.shape == (2, 1, 3, 16, 2)
    mask[1, 0, 2, 32] = True
    for too_many in lambda: masks.from_dense(mask), lambda: masks.union(ranges, [32, 33]):
        with pytest.raises(ValueError, match=r"row \[1, 0, 2\] needs 17 ranges.*mask_block="):
            too_many()


def test_a_large_picture_has_a_mark_for_each_cell():
    ranges = masks.documents([300, 650])
    assert masks.picture(ranges, 950, size=4).split("\n") == [
        "█ ▒ · ·",
        "▒ ▒ ▒ ▒",
        "· ▒ █ █",
        "· ▒ █ █",
    ]


BAD_CALLS = [
    (TypeError, lambda: masks.from_dense([0, -np.inf]), "for an additive mask, write mask == 0"),
    (ValueError, lambda: masks.from_dense([0, -9]), "mask holds -9; expected no negative value"),
    (ValueError, lambda: masks.from_dense(True), "mask has shape ()"),
    (TypeError, lambda: masks.union([0, 1], [0.5, 1]), "pattern 2 is float64; expected integers"),
    (ValueError, lambda: masks.union(masks.causal(3), masks.causal(4)), "differ in B, Hq or Sq"),
    (ValueError, lambda: masks.to_dense([1, 2, 3], 5), "broadcasts to [B, Hq, Sq, R, 2]"),
    (ValueError, lambda: masks.picture(masks.left_padding([1, 2]), 5), "such as ranges[0, 0]"),
]


@pytest.mark.parametrize(("error", "call", "words"), BAD_CALLS, ids=[x[2] for x in BAD_CALLS])
def test_bad_argument_is_named(error, call, words):
    with pytest.raises(error, match=re.escape(words)):
        call()
