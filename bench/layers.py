"""A layer of the zoo as arrays on some device: our call, its check, and what peers need for it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from harness import to_numpy
from zoo import Layer

import fmha_native as fm
from fmha_native._bench.accuracy import Oracle

Run = Callable[[], Any]

CHECKED_ROWS = 16
SOFTCAP = 30.0


class PlacedLayer(ABC):
    device: str
    # The limits of a random layer.
    most_flops: float
    most_elements: int

    def __init__(self, layer: Layer) -> None:
        batch, heads, kv_heads, rows, keys, dim = layer.shape
        self.layer = layer
        self.arrays = [self.normal(batch, heads, rows, dim)]
        self.arrays += [self.normal(batch, kv_heads, keys, dim) for _ in "kv"]
        self.lengths = self.place(np.array(layer.lengths, np.int32))
        self.options: dict[str, Any] = {"causal": layer.causal}
        if layer.extra == "bias":
            self.options["bias"] = self.normal(1, heads, rows, keys)
        elif layer.extra == "softcap":
            self.options["softcap"] = SOFTCAP
        elif layer.extra == "alibi":
            slopes = 2 ** (-8 * np.arange(1, heads + 1, dtype=np.float32) / heads)
            self.options["alibi_slopes"] = self.place(slopes)
        elif layer.extra == "padding":
            self.options["mask"] = self.place(np.arange(keys)) < self.lengths.reshape(-1, 1, 1, 1)

    @abstractmethod
    def normal(self, *shape: int) -> Any:
        """Random values in the layer's dtype."""

    @abstractmethod
    def place(self, array: np.ndarray) -> Any: ...

    @abstractmethod
    def peers(self, out: Any) -> dict[str, Run]:
        """Each peer that takes the layer, once it has agreed with `out`."""

    @abstractmethod
    def assert_agrees(self, name: str, theirs: Any, ours: Any) -> None: ...

    @abstractmethod
    def race(
        self, kernels: Mapping[str, Run], peers: Mapping[str, Run], rounds: int
    ) -> dict[str, float]:
        """Seconds for each. The first kernel is the chosen one."""

    def ours(self, kernel: str | None = None) -> Run:
        options = self.options | {"device": self.device, "kernel": kernel}
        return partial(fm.attention, *self.arrays, **options)

    def explain(self) -> fm.Explanation:
        return fm.explain(*self.arrays, **self.options, device=self.device)

    def without_extra(self) -> Run:
        """Our call that does the same work most simply: with lengths in place of a padding mask."""
        options = {"kv_eff_lens": self.lengths} if self.layer.extra == "padding" else {}
        options |= {"causal": self.layer.causal, "device": self.device}
        return partial(fm.attention, *self.arrays, **options)

    def check(self, out: Any) -> None:
        """Holds the first rows of the first head, and the last of the last, to the promise."""
        (q, k, v), (_, _, _, rows, keys, _) = self.arrays, self.layer.shape
        for end, first in ((0, 0), (-1, max(rows - CHECKED_ROWS, 0))):
            place = end, end, slice(first, first + CHECKED_ROWS)
            options = self.options | {"q_offset": keys - rows + first}
            if "mask" in options:
                options["mask"] = to_numpy(options["mask"][end, end])
            if "bias" in options:
                options["bias"] = to_numpy(options["bias"][place])
            if "alibi_slopes" in options:
                options["alibi_slopes"] = to_numpy(options["alibi_slopes"][[end]])
            oracle = Oracle(*map(to_numpy, (q[place], k[end, end], v[end, end])), **options)
            verdict = oracle.judge(to_numpy(out[place]))
            assert verdict.passed, f"{self.layer}: error {verdict}"

    def bias_for_peers(self) -> Any:
        """They take ALiBi as a bias."""
        if self.layer.extra != "alibi":
            return self.options.get("bias")
        positions = self.place(np.arange(self.layer.shape[3], dtype=np.float32))
        distances = abs(positions[:, None] - positions)
        return -self.options["alibi_slopes"].reshape(1, -1, 1, 1) * distances
