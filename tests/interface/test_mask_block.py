"""The forms that `mask_block` may take. Conformance has the values."""

import re

import numpy as np
import pytest

import fmha_native as fm

from .helpers import normal, operands

BLOCKS = np.array([[1, 0, 1], [0, 1, 1], [1, 1, 0]], np.int8)  # of 2 rows by 3 keys
DENSE = BLOCKS.repeat(2, 0).repeat(3, 1)[:5, :8]
BAD_CALLS = [
    (TypeError, {"mask_block": 128}, "mask_block is 128; expected (rows, keys)"),
    (TypeError, {"mask_block": (2.0, 3)}, "mask_block[0] is 2.0"),
    (TypeError, {"mask_block": (2, None)}, "mask_block[1] is None"),
    (ValueError, {"mask_block": (2, 3, 4)}, "expected two sizes"),
    (ValueError, {"mask_block": (0, 3)}, "mask_block is (0, 3); expected sizes from 1"),
    (ValueError, {"mask_block": (2, -1)}, "mask_block is (2, -1); expected sizes from 1"),
    (ValueError, {"mask": None}, "mask_block needs a mask"),
    (ValueError, {"mask": DENSE}, "[B, Hq, ceil(Sq / 2), ceil(Sk / 3)] = (2, 4, 3, 3)"),
    (ValueError, {"mask": BLOCKS[:2]}, "mask has shape (2, 3)"),
    (ValueError, {"mask": BLOCKS - np.diag([0, 0, 7])}, "mask holds -7"),
    (ValueError, {"mask": BLOCKS - np.diag([0, 8, 0]), "window": (0, 0)}, "mask holds -7"),
]


@pytest.mark.parametrize(("error", "changes", "words"), BAD_CALLS, ids=[x[2] for x in BAD_CALLS])
def test_bad_argument_is_named(error, changes, words):
    with pytest.raises(error, match=re.escape(words)):
        fm.attention(**operands() | {"mask": BLOCKS, "mask_block": (2, 3)} | changes)


@pytest.mark.parametrize("block", [(2, 3), [2, 3], np.array([2, 3])], ids=repr)
def test_blocks_equal_their_dense_mask(block):
    expected = fm.attention(**operands(), mask=DENSE)
    for attend in fm.attention, fm.reference.attention:
        out = attend(**operands(), mask=BLOCKS, mask_block=block)
        np.testing.assert_allclose(out, expected, atol=1e-6)


def test_a_plan_keeps_the_block_and_takes_a_new_mask():
    plan = fm.plan(**operands(), mask=1 - BLOCKS, mask_block=(2, 3))
    expected = fm.attention(**operands(), mask=DENSE)
    np.testing.assert_allclose(plan(**operands(), mask=BLOCKS), expected, atol=1e-6)


def test_a_packed_mask_must_reach_the_longest_sequence():
    q, starts = normal(9, 16), {"seqstart_q": [0, 2, 9], "seqstart_k": [0, 2, 9]}
    with pytest.raises(ValueError, match="expected at least 4 blocks of 2 rows"):
        fm.attention(q, q, q, **starts, mask=BLOCKS, mask_block=(2, 3))


def test_blocks_past_the_lengths_are_not_searched():
    mask = BLOCKS - np.diag([0, 0, 7])
    out = fm.attention(**operands(), mask=mask, mask_block=(2, 3), kv_eff_lens=[6, 6])
    expected = fm.attention(**operands(), mask=DENSE, kv_eff_lens=[6, 6])
    np.testing.assert_allclose(out, expected, atol=1e-6)
