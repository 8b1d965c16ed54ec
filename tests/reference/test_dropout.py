"""The oracle's dropout mask against its definition."""

import numpy as np
import pytest

import fmha_native as fm
from fmha_native.reference._dropout import random_bytes

SEED = (0x0123456789ABCDEF, 0xFFFFFFF0)


def one_byte(seed, offset, b, h, heads, row, col):
    """The definition, a weight at a time in Python's integers."""
    x = (offset + (b * heads + h) * 64 + 32 * (row >> 3 & 1) + col % 32) % 2**64
    c, key = [x % 2**32, x >> 32, row // 32, col // 32], [seed % 2**32, seed >> 32]
    for _ in range(7):
        p, r = c[0] * 0xD2511F53, c[2] * 0xCD9E8D57
        c = [r >> 32 ^ c[1] ^ key[0], r % 2**32, p >> 32 ^ c[3] ^ key[1], p % 2**32]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return b"".join(word.to_bytes(4, "little") for word in c)[8 * (row >> 4 & 1) + row % 8]


def weights(rate, seed, batch=2, heads=4, size=64):
    """With equal scores and the identity for v, the output is the mask over `size`."""
    zeros = np.zeros((batch, heads, size, 1))
    v = np.broadcast_to(np.eye(size), (batch, heads, size, size))
    return size * fm.reference.attention(zeros, zeros, v, dropout=rate, seed=seed)


def test_check_values():
    drawn = random_bytes(SEED, 2, 3, 70, np.arange(100))
    assert drawn[0, 0, :6].tolist() == [155, 160, 189, 7, 29, 66]
    assert drawn[2, 69, 94:].tolist() == [211, 74, 252, 32, 159, 145]


@pytest.mark.parametrize("seed", [SEED, (2**64 - 1, 2**64 - 300)], ids=["carries", "wraps"])
def test_every_weight_follows_the_definition(seed):
    kept = weights(0.5, seed, batch=2, heads=3, size=70) > 0
    for b, h, row, col in np.random.default_rng(0).integers(0, kept.shape, (500, 4)).tolist():
        assert kept[b, h, row, col] == (one_byte(*seed, b, h, 3, row, col) < 128)


@pytest.mark.parametrize(
    ("rate", "threshold"), [(0.1, 230), (1e-9, 255), (1 - 1e-9, 1), (3 / 512, 254), (0, 256)]
)
def test_the_mean_is_unbiased(rate, threshold):
    factors = weights(rate, 7)
    assert set(np.unique(factors)) - {0} == {256 / threshold}
    assert (factors > 0).mean() == pytest.approx(threshold / 256, abs=0.005)


def test_a_rate_of_one_keeps_nothing_but_the_lse():
    x = np.ones((3, 2))
    out, lse = fm.reference.attention(x, x, x, dropout=1, seed=0, return_lse=True)
    assert not out.any()
    np.testing.assert_array_equal(lse, fm.reference.attention(x, x, x, return_lse=True)[1])


def test_heads_columns_and_calls_are_independent():
    kept, later = (weights(0.1, (5, offset)) > 0 for offset in (0, 64 * 2 * 4))
    for a, b in (kept[:, 0], kept[:, 1]), (kept[..., 1:], kept[..., :-1]), (kept, later):
        assert (a == b).mean() == pytest.approx(0.82, abs=0.015)


def test_every_form_of_a_seed_gives_one_mask():
    expected = weights(0.3, 2**64 - 5)
    for seed in -5, np.int64(-5), (2**64 - 5, 0), [-5, 0], np.array([-5, 0]):
        np.testing.assert_array_equal(weights(0.3, seed), expected)


@pytest.mark.parametrize("options", [{"dropout": 0.1}, {"dropout": 1.5, "seed": 0}], ids=str)
def test_bad_dropout_is_refused(options):
    with pytest.raises(ValueError, match="dropout"):
        fm.reference.attention(*np.ones((3, 2, 2)), **options)
