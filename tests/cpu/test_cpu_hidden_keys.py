"""Whole tiles that are hidden are never computed, so a NaN in them cannot show.

That is how the CPU works, and no promise of the interface.
"""

import numpy as np
import pytest
from support.checks import assert_same_bits

import fmha_native as fm

KEYS, WORD = 4096, 64
WORDS = np.random.default_rng(0).random(KEYS // WORD) < 0.3
BLOCKS = np.arange(KEYS // 256) % 5 == 1
OPTIONS = {
    "mask_block": ({"mask": WORDS, "mask_block": (128, WORD)}, WORDS.repeat(WORD)),
    "mask": ({"mask": WORDS.repeat(WORD)}, WORDS.repeat(WORD)),
    "key_ranges": ({"key_ranges": fm.masks.from_dense(BLOCKS.repeat(256))}, BLOCKS.repeat(256)),
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("rows", [1, 700], ids=["decode", "prefill"])
@pytest.mark.parametrize("name", OPTIONS)
def test_hidden_tiles_are_not_computed(name, rows, dtype):
    options, visible = OPTIONS[name]
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal((2, n, 64)).astype(dtype) for n in (rows, KEYS, KEYS))

    def both_passes():
        results = fm.attention(q, k, v, **options, return_lse=True, device="cpu")
        return results + fm.attention_backward(q, q, k, v, *results, **options, device="cpu")[:3]

    clean = both_passes()
    k[:, ~visible] = v[:, ~visible] = np.nan
    for actual, expected in zip(both_passes(), clean, strict=True):
        assert_same_bits(actual, expected, "a hidden key was used")
