"""Setting up the nine kernels that CK's first example program asks for."""

import time

import fmha_utils
from fmha_native.tracking._measuring import measure
from fmha_native.tracking._yardsticks import interpreter

TILES = {
    "qr_async": ["128x128x32", "128x64x32", "64x128x32", "64x64x32", "128x128x64", "64x128x64"],
    "qr": ["128x128x32", "64x128x32", "128x64x32"],
}


def set_up_nine():
    registry = fmha_utils.FmhaRegistry()
    for pipeline, tiles in TILES.items():
        for tile in tiles:
            spec = fmha_utils.FmhaKernelSpec(tile, 128, pipeline, *map(int, tile.split("x")))
            registry.register_kernel(fmha_utils.spec_to_config(spec))
    return registry.build()


def test_nine_setups(benchmark):
    """Nothing is compiled, so there is no peer. Starting a GPU's driver is not counted."""
    fmha_utils.detect_gpu_arch()
    start = time.perf_counter()
    setups = set_up_nine()
    benchmark.extra_info["first_seconds"] = time.perf_counter() - start
    assert [setup.success for setup in setups] == [True] * 9
    rivals = {}, [interpreter()]
    measure(benchmark, set_up_nine, kernel=setups[0].kernel, flops=0, rivals=lambda: rivals)
