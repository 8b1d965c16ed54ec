"""The dropout mask, as docs/training.md defines it."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array

_ROUNDS = 7
_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_LOW, _HALF = np.uint64(2**32 - 1), np.uint64(32)
OFFSETS_PER_HEAD = 64


def dropout_factors(
    rate: float, seed: ArrayLike | None, sequence: int, heads: int, rows: int, keys: Array
) -> Array | None:
    """What each weight of a sequence is multiplied by, as [head, row, key]. None at a rate of 0."""
    if not 0 <= rate <= 1:
        raise ValueError(f"dropout is {rate}; expected 0 to 1")
    if rate == 0:
        return None
    if seed is None:
        raise ValueError("dropout needs a seed")
    threshold = 0 if rate == 1 else min(max(round(256 * (1 - float(rate))), 1), 255)
    kept = random_bytes(seed, sequence, heads, rows, keys) < threshold
    return kept * (256 / max(threshold, 1))


def seed_and_offset(seed: ArrayLike) -> tuple[int, int]:
    """Each as its 64 bits."""
    words = np.asarray(seed, object)  # Python's integers have no limit
    first, second = words if words.ndim else (words.item(), 0)
    return int(first) % 2**64, int(second) % 2**64


def random_bytes(seed: ArrayLike, sequence: int, heads: int, rows: int, keys: Array) -> Array:
    """By [head, row, key]. One draw serves a key in 16 of a block's 32 rows."""
    key, offset = seed_and_offset(seed)
    blocks = -(-rows // 32)
    head, block, half = (x[..., None].astype(np.uint64) for x in np.ogrid[:heads, :blocks, :2])
    column = keys.astype(np.uint64)
    first = np.uint64((offset + sequence * heads * OFFSETS_PER_HEAD) % 2**64)
    x = first + head * OFFSETS_PER_HEAD + half * 32 + column % 32
    words = _philox([x & _LOW, x >> _HALF, block, column // 32], key)
    draws = np.stack(words, axis=-1).astype("<u4").view(np.uint8)
    # A row's number is 32 * block + 16 * (byte // 8) + 8 * half + byte % 8.
    by_row = draws.reshape(heads, blocks, 2, len(keys), 2, 8).transpose(0, 1, 4, 2, 5, 3)
    return by_row.reshape(heads, 32 * blocks, len(keys))[:, :rows]


def _philox(x: list[Array], key: int) -> list[Array]:
    """Philox4x32, with each word held in 64 bits."""
    for i in range(_ROUNDS):
        low_key = np.uint64((key + i * _KEY_STEPS[0]) % 2**32)
        high_key = np.uint64(((key >> 32) + i * _KEY_STEPS[1]) % 2**32)
        a, b = x[0] * _MULTIPLIERS[0], x[2] * _MULTIPLIERS[1]
        x = [(b >> _HALF) ^ x[1] ^ low_key, b & _LOW, (a >> _HALF) ^ x[3] ^ high_key, a & _LOW]
    return x
