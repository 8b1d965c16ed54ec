"""The CPU back end beside NumPy, torch, ONNX Runtime and OpenVINO, and the CPU's own ceilings."""

from functools import partial

import numpy as np
import pytest
from harness import check, checked_peers
from workloads import CPU_DECODE, CPU_DENSE, CPU_IRREGULAR, CPU_OVERHEAD, Workload

import fmha_native as fm
from fmha_native._bench.accuracy import epsilon
from fmha_native._bench.peers import cpu_peers, numpy_peer
from fmha_native.tracking._measuring import measure
from fmha_native.tracking._yardsticks import Yardstick, multiply_ceiling, product_loop, read_ceiling

pytestmark = pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])


def measure_attention(benchmark, workload, dtype, yardsticks, planned=False, kernel=None):
    q, k, v = workload.arrays(dtype)
    options = workload.options() | {"device": "cpu"} | ({"kernel": kernel} if kernel else {})
    run = partial(fm.attention, q, k, v, **options)
    if planned:
        run = partial(fm.plan(q, k, v, **options), q, k, v)
    check(workload, q, k, v, run())

    def rivals():
        peers = cpu_peers(workload.problems(q, k, v))
        return checked_peers(workload, q, k, v, peers), yardsticks()

    name = fm.explain(q, k, v, **options).kernel.name
    work = {"flops": workload.flops, "bytes": workload.kv_bytes(dtype)}
    measure(benchmark, run, kernel=name, rivals=rivals, **work)


@pytest.mark.parametrize("planned", [False, True], ids=["call", "plan"])
def test_overhead(benchmark, planned, dtype):
    def yardsticks():
        problems = CPU_OVERHEAD.problems(*CPU_OVERHEAD.arrays("float32"))
        return [Yardstick("NumPy calls", numpy_peer(problems).run)]

    measure_attention(benchmark, CPU_OVERHEAD, dtype, yardsticks, planned)


@pytest.mark.parametrize("workload", CPU_DENSE, ids=str)
def test_dense(benchmark, workload, dtype):
    measure_attention(benchmark, workload, dtype, lambda: [product_loop(), multiply_ceiling(dtype)])


def test_decode(benchmark, dtype):
    measure_attention(benchmark, CPU_DECODE, dtype, lambda: [read_ceiling()])


@pytest.mark.parametrize("workload", CPU_IRREGULAR, ids=str)
def test_irregular(benchmark, workload, dtype):
    """The "dense" ratio compares speed per visible pair with that on a problem with no mask."""

    def yardsticks():
        dense = Workload("dense", (1, 8, 8, 1024, 1024, workload.shape[-1]))
        run = partial(fm.attention, *dense.arrays(dtype), device="cpu")
        return [product_loop(), multiply_ceiling(dtype), Yardstick("dense", run, flops=dense.flops)]

    measure_attention(benchmark, workload, dtype, yardsticks)


@pytest.mark.parametrize(("m", "n", "k"), [(1024, 512, 256), (128, 768, 3072)])
def test_matmul(benchmark, m, n, k, dtype):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape, np.float32).astype(dtype) for shape in ((m, k), (k, n)))
    run = partial(fm.matmul, a, b, device="cpu")
    peer = partial(np.matmul, a.astype(np.float32), b.astype(np.float32))
    np.testing.assert_allclose(run().astype(np.float32), peer(), rtol=epsilon(a.dtype), atol=1e-3)

    def rivals():
        return {"numpy float32": peer}, [product_loop(), multiply_ceiling(dtype)]

    measure(benchmark, run, kernel="the CPU's choice", flops=2 * m * n * k, rivals=rivals)
