"""Merge on the CPU, beside a copy and a read on as many threads and torch's composed operations."""

from importlib.util import find_spec

import numpy as np
import pytest
from merging import DTYPES, MERGES, measure_merge

import fmha_native as fm
from fmha_native.tracking._yardsticks import READ_BYTES, copy_ceiling, read_ceiling


def normal(rng, shape, dtype):
    """It repeats with a prime period, since drawing every number would take seconds."""
    return np.resize(rng.standard_normal(100_003, np.float32).astype(dtype), shape)


def as_tensor(array):
    import torch

    torch.set_num_threads(fm.get_num_threads())
    return torch.from_numpy(array.view(np.uint8)).view(getattr(torch, array.dtype.name))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("merge", MERGES, ids=str)
def test_merge(benchmark, merge, dtype):
    rng = np.random.default_rng(0)
    shape, lse_shape = merge.shapes(benchmark, dtype, READ_BYTES)
    outs = [normal(rng, shape, dtype) for _ in range(merge.parts)]
    lses = [normal(rng, lse_shape, np.float32) for _ in range(merge.parts)]
    measure_merge(
        benchmark,
        outs,
        lses,
        np.empty(shape, dtype),
        merge.layout,
        as_tensor=as_tensor if find_spec("torch") else None,
        yardsticks=lambda: [copy_ceiling(), read_ceiling()],
        device="cpu",
    )
