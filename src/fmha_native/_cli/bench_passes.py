"""How the command line calls and checks the forward pass, and the backward pass."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

import fmha_native as fm
from fmha_native._bench.accuracy import Array, Oracle
from fmha_native._bench.error_bound import Verdict
from fmha_native._bench.gradient_accuracy import GradientOracle
from fmha_native._bench.measure import Run, visible_keys
from fmha_native._bench.peers import Peer, torch_backward_peer, torch_peer
from fmha_native.reference._dropout import OFFSETS_PER_HEAD

from .batch import Batch

Record = dict[str, Any]
_CHECKED_ROWS, _CHECKED_SCORES = 64, 2**20
_SEED = 1


class _Sample(NamedTuple):
    """Some rows of one head, and the options that make them a problem of their own."""

    rows: tuple[int, int, Array]
    keys: tuple[int, int, slice]
    options: Record


class Forward:
    work = 1.0

    def __init__(
        self, batch: Batch, device: fm.Device, dropout: float, batch_invariant: bool = False
    ) -> None:
        problem = self.problem = batch.problem
        self.batch, self.device, self.dropout = batch, device, dropout
        self.options: Record = {"causal": problem.causal, "window": problem.window}
        self.options |= {"dropout": dropout, "seed": _SEED, "device": device.name}
        self.options["batch_invariant"] = batch_invariant
        self.out_shape = *problem.q.shape[:3], problem.v.shape[3]
        self.out = self.placed(np.empty(self.out_shape, problem.q.dtype))
        placed = {name: self.placed(x) for name, x in batch.arguments().items()}
        self.arrays = [placed.pop(name) for name in "qkv"]
        self.options |= placed

    def placed(self, array: Array) -> Any:
        return array if self.device.platform == "cpu" else fm.to_device(array, self.device)

    def explain(self) -> fm.Explanation:
        return fm.explain(*self.arrays, **self.options)

    def tune(self) -> list[fm.Timing]:
        return fm.tune(*self.arrays, **self.options)

    def runner(self, kernel: str) -> Run:
        return partial(fm.attention, *self.arrays, kernel=kernel, **self.options)

    def torch_peer(self, device: str) -> Peer:
        return torch_peer(self.batch.problems(), self.problem.q.dtype.name, device, self.dropout)

    def check_kernel(self, kernel: str) -> Record:
        # A kernel that wrote nothing must not pass on its predecessor's result.
        self.out[...] = np.nan
        out = fm.attention(*self.arrays, kernel=kernel, out=self.out, **self.options)
        return self._judge(np.asarray(out))

    def check_peer(self, peer: Peer) -> Record:
        return self._judge(self.batch.joined(peer.outputs()))

    def _judge(self, out: Array) -> Record:
        return _summary(oracle.judge(out[sample.rows]) for sample, oracle in self._oracles)

    @cached_property
    def _oracles(self) -> list[tuple[_Sample, Oracle]]:
        q, k, v = self.problem[:3]
        samples = _samples(self.batch, self.dropout)
        return [(x, Oracle(q[x.rows], k[x.keys], v[x.keys], **x.options)) for x in samples]


class Backward:
    work = 2.5  # five products, to the forward pass's two

    def __init__(self, forward: Forward, deterministic: bool) -> None:
        self.forward, self.problem = forward, forward.problem
        self.options: Record = forward.options | {"deterministic": deterministic}
        results = fm.attention(*forward.arrays, return_lse=True, **forward.options)
        self.saved = *forward.arrays, *results
        random = np.random.default_rng(1)
        self.dout = random.standard_normal(forward.out_shape, np.float32).astype(forward.out.dtype)
        self.arrays = forward.placed(self.dout), *self.saved

    def explain(self) -> fm.Explanation:
        return fm.attention_backward.explain(*self.arrays, **self.options)

    def tune(self) -> list[fm.Timing]:
        return fm.attention_backward.tune(*self.arrays, **self.options)

    def runner(self, kernel: str) -> Run:
        return partial(fm.attention_backward, *self.arrays, kernel=kernel, **self.options)

    def torch_peer(self, device: str) -> Peer:
        batch, precision = self.forward.batch, self.problem.q.dtype.name
        peers = [
            torch_backward_peer(problem, dout, precision, device, self.forward.dropout)
            for problem, dout in zip(batch.problems(), batch.pieces(self.dout), strict=True)
        ]

        def gradients(dout: Array) -> list[Array]:
            each = (peer.outputs(x) for peer, x in zip(peers, batch.pieces(dout), strict=True))
            return list(map(batch.joined, zip(*each, strict=True), (0, 1, 1)))

        return Peer(peers[0].name, lambda: [peer.run() for peer in peers], gradients)

    def check_kernel(self, kernel: str) -> Record:
        def gradients(dout: Array) -> list[Array]:
            placed = self.forward.placed
            unwritten = (placed(np.full_like(x, np.nan)) for x in self.problem[:3])
            into = dict(zip("qkv", unwritten, strict=True))
            fm.attention_backward(
                placed(dout), *self.saved, into=into, kernel=kernel, **self.options
            )
            return [np.asarray(x) for x in into.values()]

        return _summary(self._verdicts(gradients))

    def check_peer(self, peer: Peer) -> Record:
        return _summary(self._verdicts(peer.outputs))

    def _verdicts(self, gradients: Callable[[Array], Sequence[Array]]) -> Iterator[Verdict]:
        """With `dout` 0 elsewhere, a sample's rows are all that its head's dk and dv sum."""
        for sample, oracle in self._oracles:
            dout = np.zeros_like(self.dout)
            dout[sample.rows] = self.dout[sample.rows]
            dq, dk, dv = gradients(dout)
            yield from map(oracle.judge, "qkv", (dq[sample.rows], dk[sample.keys], dv[sample.keys]))

    @cached_property
    def _oracles(self) -> list[tuple[_Sample, GradientOracle]]:
        q, k, v = self.problem[:3]
        return [
            (x, GradientOracle(self.dout[x.rows], q[x.rows], k[x.keys], v[x.keys], **x.options))
            for x in _samples(self.forward.batch, self.forward.dropout)
        ]


def _samples(batch: Batch, dropout: float) -> Iterator[_Sample]:
    """Of the first and last heads: evenly spaced rows or, as dropout counts rows, the first."""
    q, k, _, causal, window, *_ = batch.problem
    heads = q.shape[1]
    for sequence, head, kv_head in (0, 0, 0), (len(q) - 1, heads - 1, k.shape[1] - 1):
        q_len, kv_len = batch.lengths(sequence)
        rows = np.unique(np.linspace(0, q_len - 1, _CHECKED_ROWS).astype(int))
        if dropout:
            rows = np.arange(min(q_len, max(_CHECKED_ROWS, _CHECKED_SCORES // kv_len)))
        begin, end = (x[rows, None] for x in visible_keys(q_len, kv_len, causal, window))
        mask = (begin <= np.arange(kv_len)) & (np.arange(kv_len) < end)
        seed = _SEED, OFFSETS_PER_HEAD * (sequence * heads + head)
        options = {"mask": mask, "dropout": dropout, "seed": seed}
        yield _Sample((sequence, head, rows), (sequence, kv_head, slice(kv_len)), options)


def _summary(verdicts: Iterable[Verdict]) -> Record:
    errors, passed = zip(*((x.error, x.passed) for x in verdicts), strict=True)
    error = max(errors)
    return {"error": error if math.isfinite(error) else None, "accurate": all(passed)}  # for JSON
