"""Hopper's backward kernels, on TMA and wgmma."""

from functools import partial
from typing import NamedTuple

from gradients.functions import UNUSED_FIELDS, Variant, backward_dtypes, functions, tensor_core_bias
from manifest import Instance
from records import ELEMENTS, Function, Kernel, Recipe, initialiser, require_16_bits

BLOCK_BYTES = 227 * 1024


class Sweep(NamedTuple):
    """`method` is as in params.hpp."""

    method: str
    own: int  # tokens
    step: int
    slots: int
    leaves_dq: bool = False


SWEEPS = {
    (64, 64): [Sweep("All", own=128, step=128, slots=4)],
    (128, 128): [Sweep("All", own=128, step=64, slots=4)],
    (192, 128): [Sweep("Key", own=64, step=64, slots=6), Sweep("Row", own=128, step=64, slots=6)],
    (256, 256): [Sweep("Key", own=64, step=64, slots=4), Sweep("Row", own=128, step=64, slots=3)],
}


def kernel(instance: Instance, arch: str) -> Kernel:
    require_16_bits(instance)
    dtype, variant = instance["dtype"], Variant.of(instance)
    d, dv = instance["head_dim"], instance["head_dim_v"] or instance["head_dim"]
    if (d, dv) not in SWEEPS:
        raise instance.error("head_dim", "expected 64, 128 or 256, or 192 with head_dim_v = 128")
    sweeps = SWEEPS[d, dv]
    tile = (sweeps[0].step, sweeps[0].own, 64)
    if instance["tile"] not in (None, tile):
        raise instance.error("tile", 'with head_dim = {} it is "{}x{}x{}"'.format(d, *tile))
    dims = f"d{d}" if d == dv else f"d{d}v{dv}"
    stem = f"{arch}_backward_{dtype}_{dims}"

    def function(sweep: Sweep, form: Variant) -> Function:
        method = f"sm90::backward::Method::k{sweep.method}Gradients"
        shape = initialiser(
            d=d,
            dv=dv,
            method=method,
            step=sweep.step,
            slots=sweep.slots,
            variant=form,
            leaves_dq=sweep.leaves_dq,
        )
        return Function(
            name=f"{stem}{variant.suffix}_{sweep.method.lower()}" + "_but_dq" * sweep.leaves_dq,
            header="sm90/backward/kernel.cuh",
            body=f"sm90::backward::Kernel<{ELEMENTS[dtype]}, sm90::backward::Shape{shape}>",
            threads=384,
            resident_blocks=1,
            shared_bytes=BLOCK_BYTES,
        )

    used = [variant.sweep(partial(function, sweep)) for sweep in sweeps]
    if len(sweeps) == 1 and not any(variant):
        for_blocks = sweeps[0]._replace(leaves_dq=True), Sweep("Row", own=128, step=64, slots=8)
        used += [function(sweep, variant._replace(sparse=True)) for sweep in for_blocks]
    return Kernel(
        name=stem + variant.suffix,
        dtype=dtype,
        dtypes=backward_dtypes(dtype),
        features=variant.features,
        head_dim=d,
        head_dim_v=dv,
        tile=tile,
        pipeline="qr_async",
        functions=functions(dtype, tensor_core_bias(dtype), *used),
    )


RECIPES = [
    Recipe(
        family="sm90",
        op="attention_backward",
        archs=("sm90",),
        kernel=kernel,
        refuses=UNUSED_FIELDS,
    )
]
