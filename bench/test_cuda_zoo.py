"""The model zoo on CUDA, beside the fastest of torch's back ends, by the GPU's own clock."""

from functools import partial

import pytest
from test_cuda import normal, torch

from fmha_native.tracking._measuring import measure
from fmha_native.tracking._yardsticks import Yardstick

# isort: split
from cuda_layers import CudaLayer
from cuda_timing import race_on_gpu
from zoo import GPU_LONG_PRODUCTS, GPU_ZOO

import fmha_native as fm

LAYERS = {f"{kind}-{layer}": layer for kind, layers in GPU_ZOO.items() for layer in layers}
measure_on_gpu = partial(measure, synchronize=torch.cuda.synchronize, timer=race_on_gpu)


@pytest.mark.parametrize("name", LAYERS)
def test_layer(benchmark, name):
    layer = LAYERS[name]
    on_gpu = CudaLayer(layer)
    run = on_gpu.ours()
    on_gpu.check(out := run())

    def rivals():
        peers = on_gpu.peers(out)
        if layer.extra:
            return peers, [Yardstick("our plain call", on_gpu.without_extra())]
        return peers, [Yardstick(*next(iter(peers.items())))]

    kernel = on_gpu.explain().kernel.name
    measure_on_gpu(benchmark, run, kernel=kernel, flops=layer.flops, rivals=rivals)


@pytest.mark.parametrize(("rows", "depth", "columns"), GPU_LONG_PRODUCTS)
def test_long_product(benchmark, rows, depth, columns):
    a, b = normal(rows, depth), normal(depth, columns)
    run, theirs = partial(fm.matmul, a, b), partial(torch.matmul, a, b)
    torch.testing.assert_close(run().double(), a.double() @ b.double(), rtol=2**-7, atol=0.1)
    measure_on_gpu(
        benchmark,
        run,
        kernel=fm.matmul.explain(a, b).kernel.name,
        flops=2 * rows * depth * columns,
        rivals=lambda: ({"torch": theirs}, [Yardstick("torch", theirs)]),
    )
