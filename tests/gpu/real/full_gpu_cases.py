"""The programs of test_full_gpu.py. The one argument names the function to run."""

import sys
import time
from functools import partial

import numpy as np

import fmha_native as fm

RANDOM = np.random.default_rng(0)
Q, K, V = (RANDOM.standard_normal((2, 8, n, 64)).astype(np.float16) for n in (1024, 8192, 8192))
MASK = RANDOM.random((1024, 8192)) < 0.5
# Each needs working memory on the GPU.
CALLS = {
    "decode": lambda q, k, v, mask, **more: fm.attention(q[:, :, :1], k, v, **more),
    "lengths": lambda q, k, v, mask, **more: fm.attention(q, k, v, kv_eff_lens=[8192, 700], **more),
    "masked": lambda q, k, v, mask, **more: fm.attention(q, k, v, mask=mask, **more),
}
EXPECTED = {name: call(Q, K, V, MASK, device="cpu") for name, call in CALLS.items()}


def check(name, out):
    # These results are about 0.02 to 0.06 in size.
    np.testing.assert_allclose(out, EXPECTED[name], rtol=0, atol=1e-3, err_msg=name)


def take_all(allocate, full):
    blocks, size = [], 1 << 38
    while size >= 2 << 20:
        try:
            blocks.append(allocate(size))
        except full:
            size //= 2
    return blocks


def take_all_with(torch):
    allocate = partial(torch.empty, dtype=torch.uint8, device="cuda")
    return take_all(allocate, torch.OutOfMemoryError)


def plan_on_gpu():
    fm.set_num_threads(2)  # so that the GPU looks quicker on any host
    return fm.plan(Q, K, V, mask=MASK)


def tensors(torch):
    """Without the last, a small result would find no block, and torch would empty its own pool."""
    return [torch.from_numpy(x).cuda() for x in (Q, K, V, MASK, np.zeros(1))]


def check_host_calls(plan, out):
    out[...] = np.nan
    check("masked", plan(Q, K, V, mask=MASK, out=out))
    for name, call in CALLS.items():
        check(name, call(Q, K, V, MASK))
    ones = np.ones((2048, 2048), np.float16)
    assert (fm.matmul(ones, ones) == 2048).all()


def host_arrays_beside_another_process():
    check_host_calls(plan_on_gpu(), fm.pinned_empty(Q.shape, Q.dtype))


def host_arrays_beside_torch():
    import torch

    plan, taken = plan_on_gpu(), take_all_with(torch)
    assert plan.device != "cpu"
    on_cpu = plan(Q, K, V, mask=MASK)
    assert np.array_equal(on_cpu, EXPECTED["masked"])
    check_host_calls(plan, np.empty_like(Q))
    try:
        fm.attention(Q, K, V, mask=MASK, device=plan.device)
    except MemoryError:
        taken.clear()
    assert not taken, "a named device must raise"

    on_gpu = fm.attention(Q, K, V, mask=MASK, device=plan.device)  # empties torch's pool
    assert not np.array_equal(on_gpu, on_cpu)
    while fm.explain(Q, K, V, mask=MASK).device == "cpu":
        time.sleep(0.01)
    assert np.array_equal(plan(Q, K, V, mask=MASK), on_gpu)


def idle_torch_pool():
    import torch

    *arrays, _small = tensors(torch)
    for name, call in CALLS.items():
        take_all_with(torch)
        check(name, call(*arrays).cpu())
    take_all_with(torch)
    assert fm.to_device(np.zeros(1 << 29, np.uint8), "cuda")[-1].numpy() == 0

    capture = torch.cuda.graph(graph := torch.cuda.CUDAGraph())  # makes a stream, so needs room
    take_all_with(torch)
    with capture:
        out = CALLS["decode"](*arrays)
    graph.replay()
    check("decode", out.cpu())


def partly_used_torch_pool():
    """torch cannot give back a block while a tensor lies in it, so the memory must be borrowed."""
    import torch

    *arrays, _small = tensors(torch)
    side = torch.cuda.Stream()
    # This mask packs into 512 MiB, which is more than the library keeps.
    large = [x.repeat(32, 1, 1, 1) for x in arrays[:3]] + [arrays[3].repeat(64, 8, 1, 1)]
    for call in CALLS.values():  # loads the kernels, for which no pool can lend memory
        call(*arrays)
    CALLS["masked"](*large)
    torch.cuda.synchronize()

    in_use = take_all_with(torch)
    del in_use[0]  # the largest block, where the next tensor goes
    in_use.append(torch.empty(1 << 30, dtype=torch.uint8, device="cuda"))
    for stream in None, side:
        for name, call in CALLS.items():
            out = call(*arrays, stream=stream)
            side.synchronize()
            check(name, out.cpu())
        out = CALLS["masked"](*large, stream=stream)
        side.synchronize()
        check("masked", out[-2:].cpu())


def under_jit():
    import cupy
    import jax

    from fmha_native.jax import attention

    arrays = jax.device_put((Q, K, V, MASK))
    masked = jax.jit(attention).lower(*arrays[:3], mask=arrays[3]).compile()
    np.asarray(masked(*arrays[:3], mask=arrays[3]))  # loads the kernels
    taken = take_all(cupy.cuda.Memory, cupy.cuda.runtime.CUDARuntimeError)
    before = jax.devices()[0].memory_stats()["num_allocs"]
    check("masked", np.asarray(masked(*arrays[:3], mask=arrays[3])))
    assert jax.devices()[0].memory_stats()["num_allocs"] > before + 1, "nothing was borrowed"
    del taken


def idle_cupy_pool():
    import cupy

    arrays = [cupy.asarray(x) for x in (Q, K, V, MASK)]
    for name, call in CALLS.items():
        take_all(cupy.cuda.alloc, MemoryError)
        check(name, call(*arrays).get())


if __name__ == "__main__":
    globals()[sys.argv[1]]()
