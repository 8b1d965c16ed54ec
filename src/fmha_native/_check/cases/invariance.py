"""Random batches, and each of their sequences as a call of its own, for `batch_invariant`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Any

import numpy as np

from fmha_native.reference._arrays import Array, as_bhsd

from .attention import AnyCase, Call, Case, arguments

_ROWS = (1, 1), (2, 9), (1, 1), (10, 200)
_BY_ROW = ("q", "q_scale", "dout")
_BY_KEY = ("k", "v", "k_scale", "v_scale")
_BY_SEQUENCE = ("q_eff_lens", "kv_eff_lens", "page_table", "q_offset", "alibi_slopes")


def with_random_lengths(random: Random, case: AnyCase, count: int, most_keys: int) -> AnyCase:
    """Decodes, few rows and prefills by turns, over a few keys and over enough to be split."""
    lengths = []
    for number in range(count):
        q_len = random.randint(*_ROWS[number % len(_ROWS)])
        keys = (most_keys // 2, most_keys) if number % 3 != 2 else (0, random.choice((20, 400)))
        lengths.append((q_len, q_len + random.randint(*keys)))
    random.shuffle(lengths)
    q_lens, kv_lens = zip(*lengths, strict=True)
    return case.but(q_lens=q_lens, kv_lens=kv_lens, seed=random.randrange(2**32))


def forms(random: Random, case: AnyCase, page_sizes: Sequence[int | None]) -> Iterator[AnyCase]:
    """The same sequences for each page size, in either mode, with random capacities."""
    first_mode = random.randrange(2)
    for mode, page_size in enumerate(page_sizes, first_mode):
        padding = random.choice((0, 0, 3, 70)), random.choice((0, 5, 300, 3000))
        layout = random.choice(("bhsd", "bshd"))
        yield case.but(group=mode % 2 == 1, page_size=page_size, padding=padding, layout=layout)


def alone(case: Case, call: Call, sequence: int) -> Call:
    """The call for one sequence, in arrays that are no longer than it. Pools stay as they are.

    A mask, a bias, ranges and slopes must have every axis, and a scale array one for each token.
    """
    rows, keys = case.q_lens[sequence], case.kv_lens[sequence]
    one = np.s_[sequence : sequence + 1]
    own = {x: call[x][one] for x in _BY_SEQUENCE if isinstance(call.get(x), np.ndarray)}
    for side, names in enumerate((_BY_ROW, () if case.page_size else _BY_KEY)):
        for name in names:
            if isinstance(call.get(name), np.ndarray):
                own[name] = tokens_of(case, call[name], sequence, side)
    for name, (height, width) in ("mask", case.mask_block or (1, 1)), ("bias", (1, 1)):
        if name in call:
            own[name] = call[name][one, :, : -(-rows // height), : -(-keys // width)]
    if case.ranges:
        own["key_ranges"] = call["key_ranges"][one, :, :rows]
    if case.page_size:
        own["page_table"] = own["page_table"][:, : -(-keys // case.page_size)]
    else:
        own["kv_eff_lens"] = None
    for name, length in ("seqstart_q", rows), ("seqstart_k", keys):
        if name in call:
            own[name] = np.array([0, length], np.int32)
    return call | own | {"q_eff_lens": None, "max_seqlen_q": None}


def tokens_of(case: Case, array: Array, sequence: int, side: int = 0) -> Array:
    """A sequence's part of an array that is shaped as q (side 0) or as k, or of an LSE."""
    batch, start, length = case.slots(side)[1][sequence]
    tokens = np.s_[start : start + length]
    if case.layout == "bshd" and array.ndim == 4:
        return array[batch : batch + 1, tokens]
    return array[batch : batch + 1, :, tokens]


def bits_of(array: Array, layout: str) -> bytes:
    return (as_bhsd(array, layout) if array.ndim == 4 else array).tobytes()


def differences(attend: Callable[..., Any], single: Case, batches: Sequence[Case]) -> list[str]:
    """Names each sequence whose results in a batch are not those that it has alone.

    `single` and `batches` are forms of one case. The sequences are taken alone from the first.
    """

    def results(case: Case, call: Call) -> tuple[Array, ...]:
        return tuple(attend(**call)) if case.lse else (attend(**call),)

    call, sequences = arguments(single), range(len(single.q_lens))
    expected = [results(single, alone(single, call, sequence)) for sequence in sequences]
    found = []
    for batch in batches:
        together = results(batch, arguments(batch))
        for sequence, own in enumerate(expected):
            if any(
                bits_of(tokens_of(batch, whole, sequence), batch.layout)
                != bits_of(part, single.layout)
                for whole, part in zip(together, own, strict=False)
            ):
                found.append(f"sequence {sequence} of {batch}")
    return found


def differences_in_random_batches(
    attend: Callable[..., Any], case: Case, sequences: int, seed: int = 0
) -> list[str]:
    """For the library's own choice of kernel, which must take every form."""
    random = Random(seed)
    found = []
    while sequences > 0:
        count = min(random.randint(2, 24), sequences)
        window = random.choice((None, None, (random.randint(0, 2000), 0)))
        batch = case.but(causal=random.random() < 0.7, window=window)
        batch = with_random_lengths(random, batch, count, random.choice((600, 4000)))
        single, *batches = forms(random, batch, random.sample((None, None, 1, 16, 256), 3))
        found += differences(attend, single, batches)
        sequences -= count
    return found
