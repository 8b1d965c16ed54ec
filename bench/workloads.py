"""The problems that are measured, their random inputs and the work they take."""

from dataclasses import dataclass

import ml_dtypes  # noqa: F401  (gives NumPy the name "bfloat16")
import numpy as np

from fmha_native._bench.measure import visible_pairs
from fmha_native._bench.peers import Problem

MASK_BLOCK = 128


@dataclass(frozen=True)
class Workload:
    name: str
    shape: tuple  # B, Hq, Hk, Sq, Sk, D
    causal: bool = False
    window: tuple | None = None
    sparse: bool = False  # a boolean mask with three quarters of its blocks empty
    lengths: tuple | None = None  # packed sequences, whose sum is Sq and Sk

    def __str__(self):
        return self.name

    @property
    def flops(self):
        batch, heads, _, rows, keys, dim = self.shape
        sizes = [(n, n) for n in self.lengths] if self.lengths else [(rows, keys)]
        pairs = sum(visible_pairs(m, n, self.causal, self.window) for m, n in sizes)
        return 4 * dim * batch * heads * (int(self.mask().sum()) if self.sparse else pairs)

    def kv_bytes(self, dtype):
        batch, _, kv_heads, _, keys, dim = self.shape
        return 2 * batch * kv_heads * keys * dim * np.dtype(dtype).itemsize

    def mask(self):
        blocks = [n // MASK_BLOCK for n in self.shape[3:5]]
        order = np.random.default_rng(0).random(blocks).argsort(axis=1)
        return (order < blocks[1] // 4).repeat(MASK_BLOCK, axis=0).repeat(MASK_BLOCK, axis=1)

    def options(self):
        """The keyword arguments of `fm.attention`, for "bhsd" arrays."""
        options = {"causal": True} if self.causal else {}
        if self.window:
            options["window"] = self.window
        if self.sparse:
            options["mask"] = self.mask()
        if self.lengths:
            starts = np.cumsum([0, *self.lengths]).astype(np.int32)
            options |= {"seqstart_q": starts, "seqstart_k": starts}
        return options

    def shapes(self):
        batch, heads, kv_heads, rows, keys, dim = self.shape
        return (batch, heads, rows, dim), *[(batch, kv_heads, keys, dim)] * 2

    def arrays(self, dtype):
        rng = np.random.default_rng(0)
        return [rng.standard_normal(shape, np.float32).astype(dtype) for shape in self.shapes()]

    def sequences(self, array):
        """Views of a "bhsd" array or tensor: the whole of it, or each packed sequence."""
        if not self.lengths:
            return [array]
        ends = np.cumsum(self.lengths).tolist()
        return [array[:, :, end - n : end] for n, end in zip(self.lengths, ends, strict=True)]

    def problems(self, q, k, v):
        """The workload as dense problems, for the peers and the oracle."""
        mask = self.mask() if self.sparse else None
        arrays = zip(*map(self.sequences, (q, k, v)), strict=True)
        return [Problem(*qkv, self.causal, self.window, mask) for qkv in arrays]


def ragged(name, count, mean, longest, heads, dim, causal=False):
    lengths = np.random.default_rng(0).lognormal(mean, 1.0, count).clip(16, longest).astype(int)
    shape = (1, heads, heads, int(lengths.sum()), int(lengths.sum()), dim)
    return Workload(name, shape, causal, lengths=tuple(lengths.tolist()))


CPU_OVERHEAD = Workload("overhead", (1, 1, 1, 1, 1, 64))
CPU_DENSE = [
    Workload("small", (2, 4, 4, 64, 64, 128)),
    Workload("basic", (2, 8, 8, 128, 128, 128)),
    Workload("encoder", (8, 12, 12, 128, 128, 64)),
    Workload("gpt2_causal", (1, 12, 12, 1024, 1024, 64), causal=True),
    Workload("long", (1, 8, 8, 2048, 2048, 128)),
    Workload("long_causal", (1, 8, 8, 2048, 2048, 128), causal=True),
]
CPU_DECODE = Workload("decode", (1, 32, 8, 1, 8192, 128))
CPU_IRREGULAR = [
    ragged("ragged", 32, 4.8, 512, heads=12, dim=64),
    Workload("window", (1, 4, 4, 4096, 4096, 64), window=(255, 0)),
    Workload("sparse_mask", (1, 8, 8, 2048, 2048, 64), sparse=True),
]

# 16,384 tokens, with H * D = 2048.
GPU_DENSE = [
    Workload(f"d{d}_s{s}{'_causal' * causal}", (16384 // s, 2048 // d, 2048 // d, s, s, d), causal)
    for d in (64, 128, 256)
    for s in (1024, 4096, 16384)
    for causal in (False, True)
]
GPU_RAGGED = ragged("ragged", 48, 6.2, 4096, heads=16, dim=128, causal=True)
GPU_WINDOW = Workload("window", (2, 16, 16, 8192, 8192, 128), window=(1023, 0))
GPU_DECODE = [
    Workload("decode_long", (1, 32, 8, 1, 32768, 128)),
    Workload("decode_batch", (32, 32, 8, 1, 4096, 128)),
]
GPU_FROM_HOST = [*CPU_DENSE[:2], Workload("large", (4, 16, 16, 2048, 2048, 128))]
# By the size of each of q, k and v in 16 bits.
GPU_UPLOADS = [
    Workload("10MB", (2, 20, 20, 1024, 1024, 128)),
    Workload("19MB", (24, 12, 12, 512, 512, 64)),
    Workload("100MB", (6, 32, 32, 2048, 2048, 128), causal=True),
]
