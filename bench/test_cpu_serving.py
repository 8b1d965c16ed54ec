"""Serving on the CPU: 8-bit caches beside our own 16-bit one, and what batch_invariant costs."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

import fmha_native as fm
from fmha_native._bench.accuracy import Oracle
from fmha_native._bench.measure import visible_pairs
from fmha_native._check.cases.attention import Case
from fmha_native._check.cases.invariance import differences_in_random_batches
from fmha_native.tracking._measuring import measure
from fmha_native.tracking._yardsticks import READ_BYTES, Yardstick, read_ceiling

HEADS, DIM, KEYS, PAGE = 32, 128, 4096, 16
SPREAD = 30  # of an 8-bit cache's numbers
# The query and key lengths of each sequence.
BATCHES = {
    "one_decode": [(1, 32768)],
    "decodes": [(1, 4096)] * 16,
    "uneven_decodes": [(1, 50 + n * n * 331 % 6000) for n in range(32)],
    "drafts": [(4, 3000)] * 8,
    "prefills": [(512, 512)] * 4,
    "chunks": [(32, 4096)] * 4,
    "mixed": [(256, 1024), (40, 3000), *((1, 200 + 370 * n) for n in range(14))],
}


def normal(shape: tuple[int, ...], dtype: str, seed: int, spread: float = 1) -> fm.DeviceArray:
    """It repeats with a prime period, since drawing every number would take seconds."""
    numbers = spread * np.random.default_rng(seed).standard_normal(100_003, np.float32)
    return fm.to_device(np.resize(numbers.clip(-127, 127).astype(dtype), shape), "cpu")


@dataclass(frozen=True)
class Decode:
    batch: int
    kv_heads: int
    paged: bool

    def arguments(self, q_dtype: str, dtype: str, scales: str | None = None) -> dict:
        call = {"q": normal((self.batch, HEADS, 1, DIM), q_dtype, 0)}
        tokens = self.batch, self.kv_heads, KEYS
        if self.paged:
            tokens = self.batch * KEYS // PAGE, self.kv_heads, PAGE
            pages = np.random.default_rng(0).permutation(tokens[0]).astype(np.int32)
            call["page_table"] = pages.reshape(self.batch, -1)
            call["kv_eff_lens"] = np.full(self.batch, KEYS, np.int32)
        for seed, name in enumerate("kv", 1):
            call[name] = normal((*tokens, DIM), dtype, seed, SPREAD if scales else 1)
            if scales == "token":
                factors = np.random.default_rng(seed).uniform(0.5, 1.5, (*tokens, 1)) / SPREAD
                call[f"{name}_scale"] = fm.to_device(factors.astype(np.float32), "cpu")
            elif scales:
                call[f"{name}_scale"] = 1 / SPREAD
        return call

    def check(self, call: dict) -> None:
        """Holds the last sequence's last KV head to the accuracy promise."""
        rows = np.s_[-1:, -(HEADS // self.kv_heads) :]
        keys = np.s_[:, -1:] if self.paged else np.s_[-1:, -1:]
        sample = {"q": call["q"][rows].numpy()}
        for name in call.keys() - {"q"}:
            if isinstance(call[name], fm.DeviceArray):
                sample[name] = call[name][keys].numpy()
            else:
                sample[name] = call[name][-1:] if np.ndim(call[name]) else call[name]
        verdict = Oracle(**sample).judge(fm.attention(**call)[rows].numpy())
        assert verdict.passed, f"error {verdict}"


@pytest.mark.parametrize("q_dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("scales", ["tensor", "token"])
@pytest.mark.parametrize("dtype", ["int8", "float8_e4m3fn"])
@pytest.mark.parametrize("paged", [False, True], ids=["contiguous", "pages_of_16"])
@pytest.mark.parametrize("kv_heads", [8, HEADS], ids=["grouped", "ungrouped"])
def test_eight_bit_decode(benchmark, kv_heads, paged, dtype, scales, q_dtype):
    sequence_bytes = 2 * kv_heads * KEYS * DIM
    batch = 1 if benchmark.disabled else READ_BYTES // 2 // sequence_bytes
    decode = Decode(batch, kv_heads, paged)
    call = decode.arguments(q_dtype, dtype, scales)
    decode.check(call)

    def rivals():
        wide = partial(fm.attention, **decode.arguments(q_dtype, "bfloat16"))
        return {}, [read_ceiling(), Yardstick("bfloat16 cache", wide)]

    measure(
        benchmark,
        partial(fm.attention, **call),
        kernel=fm.explain(**call).kernel.name,
        flops=4 * batch * HEADS * KEYS * DIM,
        bytes=batch * sequence_bytes,
        rivals=rivals,
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("batch", BATCHES)
def test_batch_invariant(benchmark, batch, dtype):
    lengths = BATCHES[batch][: 2 if benchmark.disabled else None]
    q_lens, kv_lens = np.array(lengths, np.int32).T
    counts = -(-kv_lens // PAGE)
    table = np.zeros((len(lengths), counts.max()), np.int32)
    table[np.arange(counts.max()) < counts[:, None]] = np.random.default_rng(0).permutation(
        counts.sum()
    )
    q = normal((HEADS, q_lens.sum(), DIM), dtype, 0)
    k, v = (normal((counts.sum(), 8, PAGE, DIM), dtype, seed) for seed in (1, 2))
    starts = np.cumsum([0, *q_lens], dtype=np.int32)
    options = {"seqstart_q": starts, "kv_eff_lens": kv_lens, "page_table": table, "causal": True}
    usual = partial(fm.attention, q, k, v, **options)
    run = partial(usual, batch_invariant=True)
    out, expected = (x().numpy().astype(np.float32) for x in (run, usual))
    assert np.linalg.norm(out - expected) < 0.01 * np.linalg.norm(expected)
    measure(
        benchmark,
        run,
        kernel=fm.explain(q, k, v, **options, batch_invariant=True).kernel.name,
        flops=4 * HEADS * DIM * sum(visible_pairs(m, n, causal=True) for m, n in lengths),
        rivals=lambda: ({}, [Yardstick("without the option", usual)]),
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_random_sequences_keep_their_bits(pytestconfig, dtype):
    case = Case((), (), (8, 2), (64, 64), dtype, batch_invariant=True)
    sequences = 20 if pytestconfig.getoption("benchmark_disable") else 1000
    assert not differences_in_random_batches(partial(fm.attention, device="cpu"), case, sequences)
