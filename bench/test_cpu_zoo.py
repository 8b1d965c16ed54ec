"""The model zoo at CPU sizes, beside NumPy, torch, ONNX Runtime and OpenVINO."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from cpu_layers import CpuLayer
from zoo import CPU_LONG_PRODUCTS, CPU_ZOO

import fmha_native as fm
from fmha_native._bench.accuracy import epsilon
from fmha_native.tracking._measuring import measure
from fmha_native.tracking._yardsticks import Yardstick, product_loop

LAYERS = {f"{kind}-{layer}": layer for kind, layers in CPU_ZOO.items() for layer in layers}
pytestmark = pytest.mark.parametrize("dtype", ["float32", "bfloat16"])


@pytest.mark.parametrize("name", LAYERS)
def test_layer(benchmark, name, dtype):
    placed = CpuLayer(layer := replace(LAYERS[name], dtype=dtype))
    run = placed.ours()
    placed.check(out := run())

    def rivals():
        plain = [Yardstick("our plain call", placed.without_extra())] * bool(layer.extra)
        return placed.peers(out), [product_loop(), *plain]

    measure(benchmark, run, kernel=placed.explain().kernel.name, flops=layer.flops, rivals=rivals)


@pytest.mark.parametrize(("rows", "depth", "columns"), CPU_LONG_PRODUCTS)
def test_long_product(benchmark, rows, depth, columns, dtype):
    normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    a, b = normal((rows, depth)).astype(dtype), normal((depth, columns)).astype(dtype)
    run = partial(fm.matmul, a, b, device="cpu")
    exact = a.astype(float) @ b.astype(float)
    np.testing.assert_allclose(run().astype(float), exact, rtol=epsilon(a.dtype), atol=1e-2)
    peer = partial(np.matmul, a.astype(np.float32), b.astype(np.float32))
    measure(
        benchmark,
        run,
        kernel=fm.matmul.explain(a, b, device="cpu").kernel.name,
        flops=2 * rows * depth * columns,
        rivals=lambda: ({"numpy float32": peer}, [product_loop()]),
    )
