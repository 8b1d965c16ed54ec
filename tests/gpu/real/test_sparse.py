"""Ranges and blocks that are held on the GPU: in a graph, and for a million tokens."""

import numpy as np
import pytest

import fmha_native as fm
from fmha_native import masks
from fmha_native._bench.gradient_accuracy import GradientOracle

from ..helpers import check, normal, qkv, run_script

LENGTH = 1100
RANGES = [
    np.tile(masks.documents([LENGTH]), (1, 2, 1)),
    np.tile(masks.documents([300, 1, 799]), (1, 2, 1)),
    masks.leading_and_window(LENGTH, leading=4, left=70),
]
BLOCKS = [np.random.default_rng(0).random((9, 9)) < share for share in (0.1, 0.9, 0.3)]


@pytest.mark.parametrize(
    ("name", "values", "more"),
    [("key_ranges", RANGES, {}), ("mask", BLOCKS, {"mask_block": (128, 128)})],
    ids=["ranges", "blocks"],
)
def test_a_graph_follows_its_mask(torch, name, values, more):
    arrays = normal(1, 2, LENGTH, 64, seed=5), *qkv(1, 2, LENGTH, LENGTH)
    dout, q, k, v, held = (torch.from_numpy(x).cuda() for x in (*arrays, values[-1]))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = fm.attention(q, k, v, return_lse=True, **{name: held}, **more)
        gradients = fm.attention_backward(dout, q, k, v, *results, **{name: held}, **more)
    for value in values:
        held.copy_(torch.from_numpy(value))
        graph.replay()
        check(results[0].cpu(), *arrays[1:], **{name: value}, **more)
        oracle = GradientOracle(*arrays, **{name: value}, **more)
        assert not oracle.faults([x if x is None else x.cpu().numpy() for x in gradients])


def test_a_million_tokens_take_little_memory(torch):
    """A byte for each tile would take 64 MiB more. A call keeps its memory while it is queued."""
    run_script("""
        import torch
        def extra_bytes(length):
            q, out = torch.ones(2, 1, 1, length, 128, dtype=torch.bfloat16, device="cuda")
            ranges = torch.from_numpy(fm.masks.documents([2048] * (length // 2048))).cuda()
            free = torch.cuda.mem_get_info()[0]
            fm.attention(q, q, q, key_ranges=ranges, out=out.zero_())
            used = free - torch.cuda.mem_get_info()[0]
            assert (out == 1).all()
            return used
        extra_bytes(2**14)
        assert extra_bytes(2**20) <= 32 << 20
    """)
