"""What merge's benchmarks share on every device: the shapes, the check and torch's peer."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from harness import CHECKED_ROWS, to_numpy

import fmha_native as fm
from fmha_native._bench.merge_accuracy import MergeOracle
from fmha_native.tracking._measuring import measure

DTYPES = ["float32", "float16", "bfloat16"]
BATCH = 2
UNTIMED_BYTES = 8 * 2**20


@dataclass(frozen=True)
class Merge:
    parts: int
    heads: int
    head_dim: int
    layout: str

    def __str__(self):
        return f"{self.parts}_parts_d{self.head_dim}_{self.layout}"

    def shapes(self, benchmark, dtype, total_bytes):
        """Of an output and an LSE, such that the parts and the result fill `total_bytes`."""
        total_bytes = UNTIMED_BYTES if benchmark.disabled else total_bytes
        per_token = (self.parts + 1) * BATCH * self.heads * self.head_dim * np.dtype(dtype).itemsize
        tokens = total_bytes // per_token
        middle = (self.heads, tokens) if self.layout == "bhsd" else (tokens, self.heads)
        return (BATCH, *middle, self.head_dim), (BATCH, self.heads, tokens)


MERGES = [
    Merge(parts, heads, head_dim, layout)
    for parts, heads, head_dim in ((2, 32, 128), (2, 12, 64), (4, 16, 96), (8, 32, 64), (8, 8, 256))
    for layout in ("bhsd", "bshd")
]


def measure_merge(
    benchmark, outs, lses, out, layout, *, as_tensor, yardsticks, device, synchronize=None
):
    """`as_tensor` gives an array to torch, or is None without it."""
    call = {"layout": layout, "out": out, "device": device}
    run = partial(fm.merge, outs, lses, **call)
    _, lse = run()
    _check(outs, lses, out, lse, layout)

    def rivals():
        if as_tensor is None:
            return {}, yardsticks()
        peer = _composed([*map(as_tensor, outs)], [*map(as_tensor, lses)], layout)
        ours, theirs = as_tensor(out)[-1].float(), peer()[0][-1].float()
        assert (theirs - ours).norm() < 0.02 * ours.norm(), "torch solves another problem"
        return {"torch": peer}, yardsticks()

    measure(
        benchmark,
        run,
        kernel=fm.merge.explain(outs, lses, **call).kernel.name,
        flops=2 * len(outs) * int(np.prod(out.shape)),
        bytes=sum(x.nbytes for x in (*outs, *lses, out, lse)),
        rivals=rivals,
        synchronize=synchronize,
    )


def _check(outs, lses, out, lse, layout):
    """The first rows of the first head, and the last of the last."""
    for end, rows in ((0, slice(CHECKED_ROWS)), (-1, slice(-CHECKED_ROWS, None))):
        of_lse = (end, end, rows)
        of_out = of_lse if layout == "bhsd" else (end, rows, end)
        oracle = MergeOracle(
            [to_numpy(x[of_out]) for x in outs], [to_numpy(x[of_lse]) for x in lses]
        )
        for verdict in oracle.judge(to_numpy(out[of_out])), oracle.judge_lse(to_numpy(lse[of_lse])):
            assert verdict.passed, f"error {verdict}"


def _composed(outs, lses, layout):
    """In place and in the parts' dtype, which is torch's quickest way, and rounds at every step."""
    import torch

    out = torch.empty_like(outs[0])

    def run():
        stacked = torch.stack(lses)
        lse = stacked.logsumexp(0)
        weights = (stacked - lse).exp().to(out.dtype)
        weights = (weights if layout == "bhsd" else weights.transpose(-1, -2))[..., None]
        torch.mul(outs[0], weights[0], out=out)
        for part, weight in zip(outs[1:], weights[1:], strict=True):
            out.addcmul_(part, weight)
        return out, lse

    return run
