"""The AVX2 kernels beside torch on the same instructions, and all threads beside one."""

from dataclasses import replace
from functools import partial

import pytest
from harness import check, checked_peers
from workloads import CPU_DECODE, CPU_DENSE

import fmha_native as fm
from fmha_native._bench.peers import torch_peer
from fmha_native.tracking._measuring import measure
from fmha_native.tracking._yardsticks import Yardstick, multiply_ceiling, product_loop, read_ceiling

HOLD_TORCH = "ATEN_CPU_CAPABILITY=avx2 MKL_ENABLE_INSTRUCTIONS=AVX2 ONEDNN_MAX_CPU_ISA=AVX2"


def measure_beside_torch(benchmark, workload, dtype, yardsticks, **choice):
    q, k, v = workload.arrays(dtype)
    options = workload.options() | choice
    run = partial(fm.attention, q, k, v, **options)
    check(workload, q, k, v, run())

    def rivals():
        pytest.importorskip("torch")
        peer = torch_peer(workload.problems(q, k, v), dtype)
        return checked_peers(workload, q, k, v, [peer]), yardsticks(run)

    name = fm.explain(q, k, v, **options).kernel.name
    work = {"flops": workload.flops, "bytes": workload.kv_bytes(dtype)}
    measure(benchmark, run, kernel=name, rivals=rivals, **work)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("workload", [*CPU_DENSE, CPU_DECODE], ids=str)
def test_avx2(benchmark, workload, dtype):
    kernels = [
        x for x in fm.kernels("cpu") if (x.op, x.arch, x.dtype) == ("attention", "avx2", dtype)
    ]
    if not kernels:
        pytest.skip("this processor has no AVX2 kernel")
    if (
        not benchmark.disabled
        and pytest.importorskip("torch").backends.cpu.get_cpu_capability() != "AVX2"
    ):
        pytest.skip(f"hold torch to AVX2 with {HOLD_TORCH}")
    yardstick = read_ceiling if workload is CPU_DECODE else product_loop
    measure_beside_torch(
        benchmark, workload, dtype, lambda _: [yardstick()], kernel=kernels[0].name
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("workload", CPU_DENSE[2:], ids=str)
def test_threads(benchmark, workload, dtype):
    def alone(run):
        threads = fm.get_num_threads()
        fm.set_num_threads(1)
        try:
            run()
        finally:
            fm.set_num_threads(threads)

    def yardsticks(run):
        # The two ceilings show how far the machine itself scales, as threads may share a core.
        one_ceiling = replace(multiply_ceiling(threads=1), name="one thread's FMA ceiling")
        return [Yardstick("one thread", partial(alone, run)), multiply_ceiling(), one_ceiling]

    measure_beside_torch(benchmark, workload, dtype, yardsticks, device="cpu")
