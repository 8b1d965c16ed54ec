"""A layer of the zoo as NumPy arrays, beside the CPU's peers."""

import time
import warnings
from collections.abc import Mapping

import ml_dtypes  # noqa: F401  (gives NumPy the name "bfloat16")
import numpy as np
from layers import PlacedLayer, Run
from zoo import Layer

from fmha_native._bench.measure import race
from fmha_native._bench.peers import Problem, cpu_peers

FINALISTS = 2


class CpuLayer(PlacedLayer):
    device = "cpu"
    most_flops, most_elements = 4e9, 1 << 22

    def __init__(self, layer: Layer) -> None:
        self._rng = np.random.default_rng(0)
        super().__init__(layer)

    def normal(self, *shape: int) -> np.ndarray:
        return self._rng.standard_normal(shape, np.float32).astype(self.layer.dtype)

    def place(self, array: np.ndarray) -> np.ndarray:
        return array

    def peers(self, out: np.ndarray) -> dict[str, Run]:
        if self.layer.extra == "softcap":
            return {}
        mask, bias = self.options.get("mask"), self.bias_for_peers()
        peers = cpu_peers([Problem(*self.arrays, self.layer.causal, mask=mask, bias=bias)])
        agreeing = {}
        for peer in peers:
            try:
                self.assert_agrees(peer.name, peer.outputs()[0], out)
                agreeing[peer.name] = peer.run
            except AssertionError as error:
                if not agreeing:  # the first has nobody to vouch for us
                    raise
                warnings.warn(f"{error}, and is left out", stacklevel=2)
        return agreeing

    def assert_agrees(self, name: str, theirs: np.ndarray, ours: np.ndarray) -> None:
        theirs, ours = theirs.astype(np.float32), ours.astype(np.float32)
        # Not by np.linalg.norm, whose threads would still be spinning in the next race.
        error = np.sqrt(np.square(theirs - ours).sum() / np.square(ours).sum())
        assert error < 0.02, f"{name} is off by {error:.1%} on {self.layer}"

    def race(
        self, kernels: Mapping[str, Run], peers: Mapping[str, Run], rounds: int
    ) -> dict[str, float]:
        """A call has dozens of kernels, so only those that a few calls find quickest race."""
        chosen, *others = kernels
        finalists = sorted(others, key=lambda name: _least_seconds(kernels[name]))[:FINALISTS]
        runs = {name: kernels[name] for name in (chosen, *finalists)} | dict(peers)
        return race(runs, rounds, rivals=list(peers))


def _least_seconds(run: Run, calls: int = 20, patience: float = 0.002) -> float:
    seconds: list[float] = []
    while len(seconds) < calls and sum(seconds) < patience:
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return min(seconds)
