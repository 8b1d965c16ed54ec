"""The backward pass on mma.sync."""

from gradients.functions import UNUSED_FIELDS, Variant, backward_dtypes, functions, tensor_core_bias
from manifest import Instance
from records import ELEMENTS, Function, Kernel, Recipe, initialiser, require_16_bits
from sm80.shared.parts import MULTIPROCESSOR_BYTES, tile_bytes

WARP_CHANNELS = 128  # what the registers hold of dk and dv
PLAN_BYTES = 768
# Rows by keys, for each head dim. These fit the shared memory of every card.
TILES = {64: (64, 128), 128: (32, 64), 256: (16, 64)}


def kernel(instance: Instance, arch: str) -> Kernel:
    require_16_bits(instance)
    dtype, dim, variant = instance["dtype"], instance["head_dim"], Variant.of(instance)
    if dim not in TILES:
        raise instance.error("head_dim", "expected 64, 128 or 256")
    if instance["head_dim_v"] not in (None, dim):
        raise instance.error("head_dim_v", "expected the same as head_dim")
    rows, keys, depth = instance["tile"] or (*TILES[dim], 64)
    if rows not in (16, 32, 64) or keys not in (64, 128) or depth != 64:
        raise instance.error(
            "tile", "expected 16, 32 or 64 rows by 64 or 128 keys by a depth of 64"
        )
    sharers = 2 if dim > WARP_CHANNELS and rows > 16 and keys == 64 else 1
    warps, channels = keys // 16 * sharers, min(dim, sharers * WARP_CHANNELS)
    if rows * channels < 16 * min(rows, 32) * warps or rows < 4 * warps:
        raise instance.error("tile", f"with head_dim = {dim} it has too few rows for its keys")
    shared = 2 * tile_bytes(keys, dim) + 4 * tile_bytes(rows, dim)
    pools = 2 if warps > 4 else 1
    swapped = 4 * rows * keys * (sharers - 1)
    shared += 2 * pools * rows * keys + swapped + 16 * rows + PLAN_BYTES
    if shared + 1280 > MULTIPROCESSOR_BYTES[arch]:
        raise instance.error("tile", f"with head_dim = {dim} it does not fit in shared memory")

    def sweep(form: Variant) -> Function:
        shape = initialiser(
            d=dim, channels=channels, rows=rows, keys=keys, warps=warps, variant=form
        )
        return Function(
            name=f"mma_backward_{dtype}_d{dim}_{rows}x{keys}{form.suffix}",
            header="sm80/backward/kernel.cuh",
            body=f"sm80::backward::Kernel<{ELEMENTS[dtype]}, sm80::backward::Shape{shape}>",
            threads=32 * warps,
            resident_blocks=min(MULTIPROCESSOR_BYTES[arch] // (shared + 1280), 8 // warps),
            shared_bytes=shared,
        )

    return Kernel(
        name=f"{arch}_{sweep(variant).name}",
        dtype=dtype,
        dtypes=backward_dtypes(dtype),
        features=variant.features,
        head_dim=dim,
        head_dim_v=dim,
        tile=(rows, keys, depth),
        pipeline="qr_async",
        functions=functions(dtype, tensor_core_bias(dtype), variant.sweep(sweep)),
    )


RECIPES = [Recipe(family="sm80", op="attention_backward", kernel=kernel, refuses=UNUSED_FIELDS)]
