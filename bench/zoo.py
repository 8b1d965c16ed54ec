"""The classes of problem that real models bring, and random problems that look for more."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from fmha_native._bench.measure import visible_pairs

# A bias that the batch shares, a softcap, ALiBi, or a mask that hides the end of each cache.
Extra = Literal["bias", "softcap", "alibi", "padding"]


@dataclass(frozen=True)
class Layer:
    shape: tuple[int, int, int, int, int, int]  # B, Hq, Hk, Sq, Sk, D
    causal: bool = False
    dtype: str = "bfloat16"
    extra: Extra | None = None

    def __str__(self) -> str:
        words = ["x".join(map(str, self.shape)), "causal" * self.causal, self.extra]
        return "_".join(filter(None, [*words, self.dtype * (self.dtype != "bfloat16")]))

    @property
    def lengths(self) -> list[int]:
        """Of each sequence's keys. Padded caches are between a 32nd and a half full."""
        batch, keys = self.shape[0], self.shape[4]
        if self.extra != "padding":
            return [keys] * batch
        rng = random.Random(0)
        return [rng.randint(keys // 32 + 1, keys // 2 + 1) for _ in range(batch)]

    @property
    def flops(self) -> int:
        _, heads, _, rows, keys, dim = self.shape
        if self.causal:
            return 4 * dim * heads * visible_pairs(rows, keys, True) * self.shape[0]
        return 4 * dim * heads * rows * sum(self.lengths)


GPU_ZOO = {
    "few_tiles": [
        Layer((1, 32, 8, 17, 131072, 128)),
        Layer((1, 1, 1, 128, 131072, 128)),
        Layer((1, 8, 8, 512, 50000, 64)),
        Layer((2, 16, 2, 100, 20000, 128), dtype="float16"),
    ],
    "short": [
        Layer((128, 12, 12, 128, 128, 64)),
        Layer((64, 16, 16, 256, 256, 128), causal=True),
        Layer((1024, 6, 6, 49, 49, 32)),
        Layer((512, 8, 8, 16, 16, 64)),
    ],
    "head_dims": [Layer((4, 16, 16, 2048, 2048, d)) for d in (16, 32, 48, 72, 80, 96, 112, 160)],
    "odd_head_dims": [
        *(Layer((4, 16, 16, 2048, 2048, d)) for d in (36, 50, 100)),
        Layer((8, 8, 8, 1024, 1024, 63), causal=True),
    ],
    "wide": [
        Layer((2, 8, 8, 4096, 4096, 512)),
        Layer((2, 8, 8, 4096, 4096, 320)),
        Layer((1, 1, 1, 4096, 4096, 512), dtype="float16"),
        Layer((1, 16, 4, 4096, 4096, 512), causal=True),
        *(Layer((2, 8, 8, 2048, 2048, d)) for d in (300, 500, 576)),
    ],
    "wide_decode": [Layer((32, 16, 4, 1, 4096, 512)), Layer((48, 8, 8, 4, 300, 320))],
    "float32": [
        Layer((2, 8, 8, 4096, 4096, 64), dtype="float32"),
        Layer((2, 8, 8, 4096, 4096, 128), dtype="float32"),
        Layer((8, 12, 12, 1024, 1024, 64), causal=True, dtype="float32"),
        Layer((64, 12, 12, 197, 197, 64), dtype="float32"),
        Layer((2, 8, 8, 2048, 2048, 256), dtype="float32"),
        Layer((2, 8, 8, 2048, 2048, 320), dtype="float32"),
        Layer((1, 1, 1, 4096, 4096, 512), dtype="float32"),
    ],
    "shared_bias": [
        Layer((16, 12, 12, 512, 512, 64), extra="bias"),
        Layer((128, 8, 8, 384, 384, 32), extra="bias"),
        Layer((32, 12, 12, 197, 197, 64), extra="bias"),
    ],
    "softcap": [
        Layer((4, 16, 16, 4096, 4096, 128), causal=True, extra="softcap"),
        Layer((2, 16, 8, 4096, 4096, 256), causal=True, extra="softcap"),
    ],
    "alibi": [
        Layer((4, 16, 16, 4096, 4096, 128), causal=True, extra="alibi"),
        Layer((8, 16, 16, 2048, 2048, 64), causal=True, extra="alibi"),
    ],
    "short_cache": [
        Layer((1, 32, 8, 1, 200, 128)),
        Layer((1, 32, 8, 1, 500, 128)),
        Layer((1, 12, 12, 1, 900, 64)),
    ],
    "padded_cache": [
        Layer((32, 32, 8, 1, 8192, 128), extra="padding"),
        Layer((8, 32, 32, 1, 4096, 64), extra="padding"),
    ],
}
# Each of these runs in float32 and in bfloat16.
CPU_ZOO = {
    "few_tiles": [
        Layer((1, 32, 8, 17, 8192, 128)),
        Layer((1, 1, 1, 128, 32768, 128)),
        Layer((1, 2, 2, 200, 12000, 64)),
    ],
    "small": [
        Layer((2, 4, 4, 64, 64, 128)),
        Layer((1, 12, 12, 50, 50, 64)),
        Layer((1, 1, 1, 256, 256, 64)),
    ],
    "short": [
        Layer((32, 12, 12, 128, 128, 64)),
        Layer((4, 16, 16, 256, 256, 128), causal=True),
        Layer((256, 6, 6, 49, 49, 32)),
        Layer((128, 8, 8, 16, 16, 64)),
    ],
    "head_dims": [Layer((1, 8, 8, 1024, 1024, d)) for d in (16, 32, 48, 72, 80, 112)],
    "odd_head_dims": [Layer((1, 8, 8, 1024, 1024, d)) for d in (36, 50, 100)],
    "wide": [
        Layer((1, 4, 4, 1024, 1024, 512)),
        Layer((1, 4, 4, 1024, 1024, 320)),
        Layer((1, 1, 1, 2048, 2048, 512)),
    ],
    "wide_decode": [Layer((2, 16, 4, 1, 2048, 512))],
    "long": [Layer((1, 8, 8, 2048, 2048, 128)), Layer((1, 2, 2, 4096, 4096, 64))],
    "shared_bias": [
        Layer((4, 12, 12, 512, 512, 64), extra="bias"),
        Layer((16, 8, 8, 384, 384, 32), extra="bias"),
        Layer((8, 12, 12, 197, 197, 64), extra="bias"),
    ],
    "softcap": [Layer((1, 8, 8, 1024, 1024, 128), causal=True, extra="softcap")],
    "alibi": [
        Layer((1, 8, 8, 1024, 1024, 128), causal=True, extra="alibi"),
        Layer((2, 12, 12, 512, 512, 64), extra="alibi"),
    ],
    "short_cache": GPU_ZOO["short_cache"],
    "padded_cache": [
        Layer((8, 32, 8, 1, 2048, 128), extra="padding"),
        Layer((4, 12, 12, 1, 1024, 64), extra="padding"),
    ],
}
# Rows, inner size and columns.
GPU_LONG_PRODUCTS = [(64, 16384, 64), (64, 262144, 64), (512, 32768, 256), (16, 14336, 4096)]
CPU_LONG_PRODUCTS = [(64, 16384, 64), (64, 262144, 64), (256, 16384, 128), (4, 65536, 32)]

_HEADS = [(1, 1), (4, 4), (8, 8), (12, 12), (16, 16), (32, 32), (8, 1), (16, 4), (28, 4), (32, 8)]
_USUAL_DIMS = [64, 128]
_OTHER_DIMS = [16, 32, 36, 40, 48, 50, 72, 80, 96, 100, 112, 160, 192, 256, 320, 512]


def random_layers(seed: int, most_flops: float, most_elements: int) -> Iterator[Layer]:
    """An endless stream, whose sizes are even on a logarithmic scale."""
    rng = random.Random(seed)

    def size(least: int, most: int) -> int:
        return round(math.exp(rng.uniform(math.log(least), math.log(most))))

    while True:
        form = rng.choice(["square", "square", "cross", "decode"])
        rows = 1 if form == "decode" else size(16 if form == "square" else 2, 8192)
        keys = rows if form == "square" else size(64, 131072)
        batch, (heads, kv_heads) = size(1, 256), rng.choice(_HEADS)
        dim = rng.choice(rng.choice([_USUAL_DIMS, _OTHER_DIMS]))
        extras: list[Extra | None] = [None, None, None, "padding"]
        extras += ["bias", "alibi"] * (form == "square" and heads * rows * keys <= most_elements)
        extra = rng.choice(extras)
        layer = Layer(
            (batch, heads, kv_heads, rows, keys, dim),
            causal=form == "square" and extra in (None, "alibi") and rng.random() < 0.5,
            dtype=rng.choice(["bfloat16", "bfloat16", "float16", "float32"]),
            extra=extra,
        )
        if batch * heads * max(rows, keys) * dim <= most_elements and layer.flops <= most_flops:
            yield layer
