"""Decode on CUDA, beside cuDNN, FlashAttention-2 and -3, and the speed of the card's memory."""

from functools import partial

import pytest
from test_cuda import later_flash_attentions, race, sdpa_peers, tensors, torch
from workloads import GPU_DECODE, Workload

import fmha_native as fm
from fmha_native.tracking._yardsticks import gpu_read

PAGE_SIZE = 16
OTHER_SHAPES = [
    Workload("decode_many_short", (128, 32, 8, 1, 1024, 128)),
    Workload("decode_ungrouped", (16, 32, 32, 1, 2048, 128)),
    Workload("decode_four_rows", (8, 64, 8, 4, 8192, 128)),
    Workload("decode_d64", (32, 64, 8, 1, 4096, 64)),
    Workload("decode_d256", (16, 16, 8, 1, 4096, 256)),
]


@pytest.mark.parametrize("workload", GPU_DECODE + OTHER_SHAPES, ids=str)
def test_decode(benchmark, workload):
    arrays = tensors(workload)

    def peers():
        # With 0 it chooses how to split the keys.
        return sdpa_peers(*arrays) | later_flash_attentions(*arrays, ["FA3"], num_splits=0)

    race(benchmark, workload, arrays, peers, gpu_read)


@pytest.mark.parametrize("workload", GPU_DECODE, ids=str)
def test_paged_decode(benchmark, workload):
    q, k, v = arrays = tensors(workload)
    batch, _, keys, _ = k.shape
    table = torch.randperm(batch * keys // PAGE_SIZE, device="cuda")

    def pool(x):
        return x.unflatten(2, (-1, PAGE_SIZE)).transpose(1, 2).flatten(0, 1)[table.argsort()]

    def peers():
        return {"contiguous": partial(fm.attention, *arrays)}

    lengths = torch.full((batch,), keys, dtype=torch.int32, device="cuda")
    options = {"page_table": table.view(batch, -1).int(), "kv_eff_lens": lengths}
    race(benchmark, workload, arrays, peers, gpu_read, (q, pool(k), pool(v)), **options)
