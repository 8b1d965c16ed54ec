"""The CUDA kernels that need no Hopper card: mma.sync beside FlashAttention-2, and float32."""

from functools import partial

import pytest
from test_cuda import race, sdpa, sdpa_peers, tensors
from workloads import GPU_DENSE, Workload

import fmha_native as fm

MIDDLE_LENGTH = [workload for workload in GPU_DENSE if workload.shape[3] == 4096]
FLOAT32 = [Workload(f"d{d}", (2, 16, 16, 2048, 2048, d)) for d in (64, 128)]


@pytest.mark.parametrize("workload", MIDDLE_LENGTH, ids=str)
def test_sm80(benchmark, workload):
    names = [
        k.name
        for k in fm.kernels("cuda")
        if (k.op, k.arch, k.dtype, k.head_dim)
        == ("attention", "sm80", "bfloat16", workload.shape[5])
        and "bias" not in k.features
    ]
    if not names:
        pytest.skip("the sm80 library is not installed")
    arrays = tensors(workload)

    def peers():
        return {"FA2": sdpa_peers(*arrays, is_causal=workload.causal)["FA2"]}

    race(benchmark, workload, arrays, peers, causal=workload.causal, kernel=names[0])


@pytest.mark.parametrize("workload", FLOAT32, ids=str)
def test_float32(benchmark, workload):
    arrays = [x.float() for x in tensors(workload)]
    race(benchmark, workload, arrays, lambda: {"SDPA": partial(sdpa, *arrays)})
