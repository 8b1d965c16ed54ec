"""Each pattern, against the rule that defines it for a row at position p and a key j."""

import re
import tracemalloc

import numpy as np
import pytest

import fmha_native as fm
from fmha_native import masks

OF_THREE = np.array([0, 4, 30])
RULES = {
    "causal": (masks.causal, {}, lambda p, j: j <= p),
    "window": (masks.window, {"left": 3, "right": 2}, lambda p, j: (p - 3 <= j) & (j <= p + 2)),
    "window_ahead": (masks.window, {"left": 0, "right": None}, lambda p, j: p <= j),
    "no_window": (masks.window, {"left": None, "right": None}, lambda p, j: p + j > -np.inf),
    "leading": (
        masks.leading_and_window,
        {"leading": 2, "left": 3},
        lambda p, j: (j <= p) & ((j < 2) | (p - j <= 3)),
    ),
    "prefix": (masks.prefix_lm, {"prefix": 5}, lambda p, j: (j < 5) | (j <= p)),
    "prefixes": (
        masks.prefix_lm,
        {"prefix": OF_THREE},
        lambda p, j: (j < OF_THREE[:, None, None, None]) | (j <= p),
    ),
    "chunks": (masks.chunks, {"size": 4}, lambda p, j: p // 4 == j // 4),
}


def assert_shows(ranges, expected):
    assert ranges.dtype == np.int32
    np.testing.assert_array_equal(masks.to_dense(ranges, expected.shape[-1]), expected, strict=True)


@pytest.mark.parametrize(
    ("queries", "keys"), [(13, None), (4, 19), (1, 19), (9, 3), (0, 5), (4, [19, 0, 7])], ids=str
)
@pytest.mark.parametrize("name", RULES)
def test_patterns_of_positions(name, queries, keys):
    function, arguments, rule = RULES[name]
    lengths = np.reshape(keys, (-1, 1, 1, 1)) if np.ndim(keys) else keys or queries
    p, j = np.arange(queries)[:, None] + lengths - queries, np.arange(np.max(lengths))
    assert_shows(function(queries, keys, **arguments), rule(p, j))


def test_left_padding_serves_any_shape():
    assert_shows(masks.left_padding(OF_THREE), np.arange(9) >= OF_THREE.reshape(3, 1, 1, 1))
    assert_shows(masks.left_padding(2), np.arange(9)[None] >= 2)


@pytest.mark.parametrize("lengths", [[3, 0, 1, 6], [7], [0], []], ids=str)
def test_documents(lengths):
    ids = np.repeat(np.arange(len(lengths)), lengths)
    assert_shows(masks.documents(lengths), ids[:, None] == ids)


def test_rows_past_a_sequence_s_documents_see_nothing():
    ids = np.array([[0, 0, 1, 1, 1], [0, 0, 0, -1, -1]])[:, None, :, None]
    expected = (ids == ids.swapaxes(2, 3)) & (ids >= 0)
    assert_shows(masks.documents([[2, 3], [3, 0]]), expected)


@pytest.mark.parametrize("shape", [(30,), (3, 30), (1, 1), (0,), (2, 0), (0, 4)], ids=str)
@pytest.mark.parametrize("values", [(0, 1, 2), (-5, 2**40), (7,)], ids=str)
def test_segments_follow_the_ids_and_not_their_runs(shape, values):
    ids = np.random.default_rng(0).choice(values, shape)
    same = ids[..., None] == ids[..., None, :]
    assert_shows(masks.segments(ids), same[:, None] if ids.ndim == 2 else same)


def drafts_see(parents, cached, keys):
    seen = np.zeros((len(parents), keys), bool)
    seen[:, :cached] = True
    for row in range(len(parents)):
        draft = row
        while draft >= 0:
            seen[row, cached + draft], draft = True, parents[draft]
    return seen


@pytest.mark.parametrize("cached", [0, 9])
@pytest.mark.parametrize("seed", range(5))
def test_trees(seed, cached):
    parents = np.random.default_rng(seed).integers(-1, np.arange(64), (2, 64))
    assert_shows(masks.tree(parents[0], cached=cached), drafts_see(parents[0], cached, 80))
    lengths = [cached, 5]
    expected = [drafts_see(*each, 80) for each in zip(parents, lengths, strict=True)]
    assert_shows(masks.tree(parents, cached=lengths), np.array(expected)[:, None])
    expected = [drafts_see(parents[0], length, 80) for length in lengths]
    assert_shows(masks.tree(parents[0], cached=lengths), np.array(expected)[:, None])


def test_a_tree_of_15_levels_fits_in_the_worst_order():
    def two_chains(levels):
        return np.maximum(np.arange(2 * levels) - 2, -1)

    assert masks.tree(two_chains(15), cached=3).shape == (30, 16, 2)
    with pytest.raises(ValueError, match="row 31 needs 17 ranges"):
        masks.tree(two_chains(16), cached=3)
    assert masks.tree(np.arange(100) - 1, cached=3).shape == (100, 1, 2)


@pytest.mark.parametrize("clipped", [False, True])
@pytest.mark.parametrize("size", [1, 3, (2, 5), (4, 20), (40, 3)], ids=str)
def test_neighbourhoods(size, clipped):
    def along(length, box):
        near = np.zeros((length, length), bool)
        for place in range(length):
            start = place - box // 2
            if not clipped:
                start = max(min(start, length - box), 0)
            near[place, max(start, 0) : start + box] = True
        return near

    expected = np.kron(*map(along, (6, 7), np.broadcast_to(size, 2)))
    assert_shows(masks.neighbourhood((6, 7), size, clipped=clipped), expected)


def test_attention_takes_a_batch_of_patterns_as_it_is():
    q, k, v = np.random.default_rng(0).standard_normal((3, 3, 3, 40, 8))
    ranges = masks.intersection(masks.prefix_lm(40, prefix=OF_THREE), masks.left_padding([1, 2, 3]))
    expected = fm.reference.attention(q, k, v, mask=masks.to_dense(ranges, 40))
    np.testing.assert_allclose(fm.attention(q, k, v, key_ranges=ranges), expected, atol=1e-12)


LONG = 2**18


@pytest.mark.parametrize(
    "build",
    [
        lambda: masks.documents([LONG // 64] * 64),
        lambda: masks.segments(np.arange(LONG) // 3),
        lambda: masks.neighbourhood((512, 512), (2, 7)),
        lambda: masks.union(masks.chunks(LONG, size=99), masks.prefix_lm(LONG, prefix=7)),
        lambda: masks.intersection(masks.causal(LONG), masks.left_padding(5)),
        lambda: masks.picture(masks.leading_and_window(LONG, leading=4, left=9), LONG),
    ],
    ids=["documents", "segments", "neighbourhood", "union", "intersection", "picture"],
)
def test_memory_is_linear_in_the_length(build):
    """One bit for each pair would be 32 KiB a row."""
    tracemalloc.start()
    try:
        build()
        assert tracemalloc.get_traced_memory()[1] < 400 * LONG
    finally:
        tracemalloc.stop()


BAD_CALLS = [
    (TypeError, lambda: masks.causal(4.0), "queries is float64; expected integers"),
    (TypeError, lambda: masks.causal(True), "queries is bool; expected integers"),
    (ValueError, lambda: masks.causal([4]), "queries has shape (1,); expected a number"),
    (ValueError, lambda: masks.causal(2**30), "queries is 1073741824; expected 0 to 1073741823"),
    (ValueError, lambda: masks.causal(2, [[4]]), "shape (1, 1); expected a number or [B]"),
    (ValueError, lambda: masks.window(4, left=-1), "left is -1; expected 0 to"),
    (ValueError, lambda: masks.chunks(4, size=0), "size is 0; expected 1 to"),
    (ValueError, lambda: masks.prefix_lm(2, [4, 5], prefix=OF_THREE), "each of 2 sequences"),
    (ValueError, lambda: masks.documents([[1, 2], [3]]), "lengths has rows of unequal length"),
    (ValueError, lambda: masks.documents([3, -1]), "lengths holds -1"),
    (ValueError, lambda: masks.documents([2**29] * 2), "the sum of lengths is 1073741824"),
    (ValueError, lambda: masks.segments(3), "ids has shape (); expected [S] or [B, S]"),
    (ValueError, lambda: masks.segments([0, 1] * 17), "row 0 needs 17 ranges"),
    (ValueError, lambda: masks.tree([-1, 1]), "draft 1 has parent 1; expected an earlier draft"),
    (ValueError, lambda: masks.tree([-2]), "parents holds -2"),
    (ValueError, lambda: masks.neighbourhood((4, 4, 4), 3), "expected (height, width)"),
    (ValueError, lambda: masks.neighbourhood((20, 20), 17), "size is 17 high"),
    (ValueError, lambda: masks.neighbourhood((2**20, 2**20), 3), "height times its width"),
]


@pytest.mark.parametrize(("error", "call", "words"), BAD_CALLS, ids=[x[2] for x in BAD_CALLS])
def test_bad_argument_is_named(error, call, words):
    with pytest.raises(error, match=re.escape(words)):
        call()
