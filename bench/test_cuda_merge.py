"""Merge on arrays held by the GPU, beside a copy and torch's composed operations."""

from functools import cache, partial

import pytest
from merging import DTYPES, MERGES, measure_merge
from test_cuda import torch

from fmha_native.tracking._yardsticks import Yardstick

TOTAL_BYTES = 2 * 2**30  # far past the L2 cache, and long beside a launch


@cache
def copy_ceiling():
    source, copy = torch.randn((2, TOTAL_BYTES // 8), device="cuda")
    return Yardstick("copy", partial(copy.copy_, source), bytes=source.nbytes + copy.nbytes)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("merge", MERGES, ids=str)
def test_merge(benchmark, merge, dtype):
    torch.manual_seed(0)
    shape, lse_shape = merge.shapes(benchmark, dtype, TOTAL_BYTES)
    normal = partial(torch.randn, device="cuda")
    outs = [normal(shape, dtype=getattr(torch, dtype)) for _ in range(merge.parts)]
    lses = [normal(lse_shape) for _ in range(merge.parts)]
    measure_merge(
        benchmark,
        outs,
        lses,
        torch.empty_like(outs[0]),
        merge.layout,
        as_tensor=lambda tensor: tensor,
        yardsticks=lambda: [copy_ceiling()],
        device="cuda",
        synchronize=torch.cuda.synchronize,
    )
