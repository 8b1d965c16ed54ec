"""`fmha_native.jax.dot_product_attention` beside `jax.nn`'s, under `jit`."""

import os
from functools import partial

import numpy as np
import pytest

import fmha_native as fm
from fmha_native.tracking._measuring import measure
from fmha_native.tracking._yardsticks import Yardstick

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # other benchmarks need the GPU
jax = pytest.importorskip("jax")

from fmha_native.jax import dot_product_attention  # noqa: E402

# B, Hq, Hk, S, D and whether it is causal.
ON_CPU = [(1, 8, 8, 2048, 64, True), (1, 8, 2, 2048, 128, True), (3, 6, 6, 700, 64, False)]
ON_GPU = [
    (16384 // s, 2048 // d, 2048 // d, s, d, c)
    for s in (1024, 4096)
    for d in (64, 128)
    for c in (False, True)
]
ON_GPU += [(1, 16, 16, 16384, 128, True), (2, 32, 8, 4096, 128, True), (7, 20, 20, 1500, 64, False)]


def race(benchmark, case, platform, dtype, peer, with_gradients):
    batch, heads, kv_heads, length, channels, causal = case
    random, device = np.random.default_rng(0), jax.devices(platform)[0]
    shapes = [(batch, length, n, channels) for n in (heads, heads, kv_heads, kv_heads)]
    arrays = [jax.device_put(random.standard_normal(x, "f"), device).astype(dtype) for x in shapes]

    def runner(function):
        @jax.jit
        def step(dout, *inputs):
            out, pull_back = jax.vjp(partial(function, is_causal=causal), *inputs)
            return (out, *pull_back(dout)) if with_gradients else (out,)

        return lambda: jax.block_until_ready(step(*arrays))

    ours = runner(dot_product_attention)
    theirs = runner(partial(jax.nn.dot_product_attention, implementation=peer))
    for x, y in zip(ours(), theirs(), strict=True):
        x, y = x.astype("float32"), y.astype("float32")
        assert jax.numpy.linalg.norm(x - y) < 0.01 * jax.numpy.linalg.norm(y)
    flops = 4 * batch * heads * length**2 * channels / (1 + causal) * (3.5 if with_gradients else 1)
    kernel = fm.explain(*arrays[1:], layout="bshd", causal=causal, device=platform).kernel.name
    rivals = {peer: theirs}, [Yardstick(peer, theirs)]
    measure(benchmark, ours, kernel=kernel, flops=flops, rivals=lambda: rivals)


def name(case):
    return "-".join(map(str, case[:5])) + "-causal" * case[5]


@pytest.mark.parametrize("passes", ["forward", "both"])
@pytest.mark.parametrize("case", ON_CPU, ids=name)
def test_on_cpu(benchmark, case, passes):
    race(benchmark, case, "cpu", "float32", "xla", passes == "both")


@pytest.mark.parametrize("case", ON_GPU, ids=name)
def test_on_gpu(benchmark, case):
    if jax.default_backend() != "gpu" or not fm.kernels("cuda"):
        pytest.skip("needs an NVIDIA GPU")
    race(benchmark, case, "cuda", "bfloat16", "cudnn", True)
