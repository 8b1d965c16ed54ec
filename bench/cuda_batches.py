"""A batch of sequences on the GPU, as contiguous calls and as one call over shuffled pages."""

from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import torch
from harness import CHECKED_ROWS, to_numpy

import fmha_native as fm
from fmha_native._bench.accuracy import Oracle
from fmha_native._bench.measure import visible_pairs


@dataclass(frozen=True)
class Batch:
    groups: tuple[tuple[int, int, int], ...]  # so many sequences, of so many queries and keys
    heads: tuple[int, int] = (32, 8)
    dim: int = 128

    def __str__(self) -> str:
        groups = "+".join("x".join(map(str, group)) for group in self.groups)
        return groups + f"-h{self.heads[0]}_{self.heads[1]}-d{self.dim}"

    @property
    def flops(self) -> int:
        pairs = sum(count * visible_pairs(m, n, True, None) for count, m, n in self.groups)
        return 4 * self.dim * self.heads[0] * pairs


def integers(values: list[int]) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.int32, device="cuda")


def check_last_rows(out: torch.Tensor, arrays: dict[str, torch.Tensor], **options: object) -> None:
    """Holds the last rows of the last sequence's last head to the accuracy promise, in "bhsd"."""
    last = {name: x[-1, -1] for name, x in arrays.items()}
    last["q"] = last["q"][-CHECKED_ROWS:]
    oracle = Oracle(**{name: to_numpy(x) for name, x in last.items()}, **options)
    verdict = oracle.judge(to_numpy(out[-1, -1, -CHECKED_ROWS:]))
    assert verdict.passed, f"error {verdict}"


class CudaBatch:
    """`groups` has the arrays of each group's own call, by name."""

    def __init__(self, batch: Batch) -> None:
        torch.manual_seed(0)
        normal = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
        heads, kv_heads = batch.heads
        self.groups = [
            {"q": normal(count, heads, rows, batch.dim)}
            | {name: normal(count, kv_heads, keys, batch.dim) for name in "kv"}
            for count, rows, keys in batch.groups
        ]

    def separately(self) -> list[torch.Tensor]:
        return [fm.attention(**arrays, causal=True) for arrays in self.groups]

    def in_pages(self, size: int) -> dict[str, object]:
        """The arguments of one call for all groups, with every index array on the GPU."""

        def pages_of(x: torch.Tensor) -> torch.Tensor:
            spare = x.new_zeros((*x.shape[:2], -x.shape[2] % size, x.shape[3]))
            return torch.cat([x, spare], 2).transpose(1, 2).unflatten(1, (-1, size)).flatten(0, 1)

        rows, keys = ([len(x[0]) for g in self.groups for x in g[name]] for name in "qk")
        counts = [-(-n // size) for n in keys]
        places = torch.randperm(sum(counts), device="cuda")
        pools = {
            name: torch.cat([pages_of(g[name]) for g in self.groups])[places.argsort()]
            for name in self.groups[0].keys() - {"q"}
        }
        return pools | {
            "q": torch.cat([g["q"].transpose(1, 2).flatten(0, 1) for g in self.groups]),
            "page_table": torch.nn.utils.rnn.pad_sequence(places.int().split(counts), True),
            "kv_eff_lens": integers(keys),
            "seqstart_q": integers([0, *accumulate(rows)]),
            "max_seqlen_q": max(rows),
            "causal": True,
            "layout": "bshd",
        }

    def check(self, packed: torch.Tensor) -> None:
        sizes = [(len(g["q"]), g["q"].shape[2]) for g in self.groups]
        parts = packed.split([count * rows for count, rows in sizes])
        for arrays, part, size in zip(self.groups, parts, sizes, strict=True):
            check_last_rows(part.unflatten(0, size).transpose(1, 2), arrays, causal=True)
