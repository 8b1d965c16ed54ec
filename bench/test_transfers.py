"""What surrounds a GPU kernel: the host's time per call, and NumPy arrays' way there and back."""

from functools import partial

import numpy as np
import pytest
from harness import check
from workloads import GPU_DECODE, GPU_FROM_HOST, GPU_UPLOADS

import fmha_native as fm
from fmha_native.tracking._measuring import measure
from fmha_native.tracking._yardsticks import Yardstick

*SMALL, LARGE = GPU_FROM_HOST


@pytest.fixture(scope="module")
def gpu():
    usable = [d.name for d in fm.devices() if d.usable and d.platform != "cpu"]
    if not usable:
        pytest.skip("no usable GPU")
    return usable[0]


@pytest.fixture(scope="module")
def torch(gpu):
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("torch sees no GPU")
    return module


def round_trip(torch, arrays, causal=False):
    tensors = (torch.from_numpy(x).cuda() for x in arrays)
    return (
        torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=causal).cpu().numpy()
    )


def upload(torch, size):
    """The bus at its best: one copy from pinned memory."""
    host = torch.zeros(size, dtype=torch.uint8, pin_memory=True)
    return Yardstick("bus", partial(host.cuda().copy_, host), bytes=size)


def measure_call(benchmark, workload, arrays, rivals, synchronize=None, **options):
    run = partial(fm.attention, *arrays, **options)
    check(workload, *arrays, run())
    kernel = fm.explain(*arrays, **options).kernel.name
    work = {"flops": workload.flops, "bytes": sum(x.nbytes for x in arrays)}
    measure(benchmark, run, kernel=kernel, rivals=rivals, synchronize=synchronize, **work)


def test_host_time(benchmark, torch):
    """The kernel is shorter than the call, so a stream of calls goes at the host's pace."""
    arrays = [torch.from_numpy(x).cuda() for x in SMALL[0].arrays("float16")]
    peer = partial(torch.nn.functional.scaled_dot_product_attention, *arrays)
    one_launch = Yardstick("torch.neg", partial(torch.neg, arrays[0]))
    rivals = {"torch": peer}, [one_launch]
    measure_call(benchmark, SMALL[0], arrays, lambda: rivals, torch.cuda.synchronize)


def measure_round_trip(benchmark, gpu, torch, workload, pinned=False):
    """The "bus" ratio counts the inputs' bytes alone."""
    arrays = pageable = workload.arrays("float16")
    out = None
    if pinned:
        *arrays, out = (fm.pinned_empty(x.shape, x.dtype) for x in (*pageable, pageable[0]))
        for copy, array in zip(arrays, pageable, strict=True):
            copy[...] = array

    def rivals():
        bus = upload(torch, sum(x.nbytes for x in arrays))
        return {"torch": partial(round_trip, torch, pageable, workload.causal)}, [bus]

    measure_call(benchmark, workload, arrays, rivals, device=gpu, out=out, **workload.options())


@pytest.mark.parametrize("memory", ["pageable", "pinned"])
def test_large(benchmark, gpu, torch, memory):
    measure_round_trip(benchmark, gpu, torch, LARGE, pinned=memory == "pinned")


@pytest.mark.parametrize("workload", GPU_UPLOADS, ids=str)
def test_pageable(benchmark, gpu, torch, workload):
    measure_round_trip(benchmark, gpu, torch, workload)


@pytest.mark.parametrize("workload", SMALL, ids=str)
def test_choice(benchmark, gpu, torch, workload):
    arrays = workload.arrays("float16")
    devices = [Yardstick(d, partial(fm.attention, *arrays, device=d)) for d in ("cpu", gpu)]
    rivals = {"torch": partial(round_trip, torch, arrays)}, devices
    measure_call(benchmark, workload, arrays, lambda: rivals)


@pytest.mark.parametrize("workload", GPU_DECODE, ids=str)
@pytest.mark.parametrize("arrays", ["plain", "pinned", "rotary"])
def test_decode_step(benchmark, gpu, torch, workload, arrays):
    """Appends one token from NumPy to a cache on the GPU, and waits for its result in NumPy.

    With "rotary", q also goes through `append`, and so to the GPU and back a second time.
    """
    q, k, v = workload.arrays("float16")
    keys, values = fm.to_device(k, gpu), fm.to_device(v, gpu)
    new_key, new_value = k[:, :, -1:].copy(), v[:, :, -1:].copy()
    lengths = np.full(len(k), k.shape[2], np.int32)
    at, out, turning = lengths - 1, None, {}
    if arrays == "pinned":
        values_of_q, (q, out) = q, fm.pinned_empty((2, *q.shape), q.dtype)
        q[...] = values_of_q
    if arrays == "rotary":
        # By no angle, so that the result is known.
        tables = (np.full((k.shape[2], k.shape[3] // 2), x, np.float32) for x in (1, 0))
        turning = {"q": q, "rotary": tuple(fm.to_device(x, gpu) for x in tables)}

    def step():
        turned = fm.append(keys, values, new_key, new_value, at=at, **turning)
        return fm.attention(turned if turning else q, keys, values, kv_eff_lens=lengths, out=out)

    check(workload, q, k, v, step())
    held_q, held_out, held_key, held_value, held_at, held_lengths = (
        fm.to_device(x, gpu) for x in (q, q, new_key, new_value, at, lengths)
    )

    def kernels():
        fm.append(keys, values, held_key, held_value, at=held_at)
        fm.attention(held_q, keys, values, kv_eff_lens=held_lengths, out=held_out)

    name = fm.explain(q, keys, values, kv_eff_lens=lengths).kernel.name
    rulers = [Yardstick("kernels", kernels)]
    timing = {"rivals": lambda: ({}, rulers), "synchronize": torch.cuda.synchronize}
    measure(benchmark, step, kernel=name, flops=workload.flops, **timing)
    if info := benchmark.extra_info:
        info["seconds_beyond_kernel"] = info["seconds"] * (1 - info["yardstick_ratio"])
