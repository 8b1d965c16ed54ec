"""Forward plus backward on the CPU, beside torch."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from training import SEED, check_gradients, step
from workloads import CPU_DECODE, CPU_DENSE, CPU_IRREGULAR, Workload

import fmha_native as fm
from fmha_native._bench.peers import torch_backward_peer, torch_peer
from fmha_native.tracking._measuring import measure
from fmha_native.tracking._yardsticks import product_loop

pytestmark = pytest.mark.parametrize("dtype", ["float32", "bfloat16"])

CASES = [*CPU_DENSE, CPU_DECODE, *CPU_IRREGULAR]
FEW_HEADS = [
    Workload("one_head", (1, 1, 1, 4096, 4096, 64)),
    Workload("one_kv_head_causal", (1, 4, 1, 2048, 2048, 64), causal=True),
    Workload("few_rows", (1, 1, 1, 128, 32768, 64)),
    Workload("few_keys", (1, 2, 2, 16384, 77, 64)),
]


def torch_step(workload, dropout, dout, q, k, v, ours):
    """Without dropout, whose masks differ, all its gradients are first compared with `ours`."""
    pytest.importorskip("torch")
    problems, precision = workload.problems(q, k, v), q.dtype.name
    runs = [torch_peer(problems, precision, dropout=dropout).run]
    for problem, part, *gradients in zip(
        problems, *map(workload.sequences, (dout, *ours)), strict=True
    ):
        backward = torch_backward_peer(problem, part, precision, dropout=dropout)
        runs.append(backward.run)
        for theirs, own in [] if dropout else zip(backward.outputs(part), gradients, strict=True):
            error = np.linalg.norm(theirs - own.astype(float)) / np.linalg.norm(theirs)
            assert error < 0.02, f"torch's gradients differ by {error:.1%} on {workload}"
    return {f"torch {precision}": lambda: [run() for run in runs]}


def shrunk(workload):
    """For an untimed run: one KV head, with no more keys than rows or 1,024."""
    _, heads, kv_heads, rows, keys, dim = workload.shape
    return replace(workload, shape=(1, heads // kv_heads, 1, rows, min(keys, max(rows, 1024)), dim))


def measure_training(benchmark, workload, dtype, dropout=0.0):
    if benchmark.disabled:
        workload = shrunk(workload)
    q, k, v = workload.arrays(dtype)
    dout = np.random.default_rng(1).standard_normal(q.shape, np.float32).astype(dtype)
    options = workload.options() | {"device": "cpu", "dropout": dropout, "seed": SEED}
    run = partial(step, q=q, k=k, v=v, **options)
    check_gradients(workload, dout, q, k, v, run, dropout)

    def rivals():
        return torch_step(workload, dropout, dout, q, k, v, run(dout)[:3]), [product_loop()]

    arch = fm.explain(q, k, v, **options).kernel.arch
    name = next(
        kernel.name
        for kernel in fm.kernels("cpu")
        if (kernel.op, kernel.arch, kernel.dtype) == ("attention_backward", arch, dtype)
    )
    measure(benchmark, partial(run, dout), kernel=name, flops=3.5 * workload.flops, rivals=rivals)


@pytest.mark.parametrize("workload", CASES, ids=str)
def test_plain(benchmark, workload, dtype):
    measure_training(benchmark, workload, dtype)


@pytest.mark.parametrize("workload", CASES, ids=str)
def test_dropout(benchmark, workload, dtype):
    measure_training(benchmark, workload, dtype, dropout=0.1)


@pytest.mark.parametrize("workload", FEW_HEADS, ids=str)
def test_few_heads(benchmark, workload, dtype):
    measure_training(benchmark, workload, dtype)
