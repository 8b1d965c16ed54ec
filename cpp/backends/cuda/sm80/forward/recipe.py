"""Attention on mma.sync and cp.async, which every card from Ampere on can run.

The `decode` family is the same kernel with a tile of 16 rows, whose warps share out the keys.
"""

from dataclasses import replace

from manifest import Instance
from records import (
    ELEMENTS,
    Function,
    Kernel,
    Recipe,
    attention_dtypes,
    initialiser,
    require_16_bits,
)
from sm80.shared.parts import MULTIPROCESSOR_BYTES, tile_bytes
from split_kv.functions import combine

# Shared memory for a block on the smallest card that a library serves, less the kernel's own.
BLOCK_BYTES = {"sm80": 99 * 1024 - 256, "sm90": 227 * 1024 - 256}
FEATURES = ("BATCH_MODE", "GROUP_MODE", "EFF_LENS", "CAUSAL", "WINDOW", "Q_OFFSET", "SINKS", "LSE")
OPTIONS = ("MASK", "BIAS", "ALIBI", "SOFTCAP", "PAGED")
WIDEST = {"mma": (256, 256), "decode": (576, 512)}


def head_dims(instance: Instance, widest: tuple[int, int]) -> tuple[int, int]:
    dim = instance["head_dim"]
    dims = {"head_dim": dim, "head_dim_v": instance["head_dim_v"] or dim}
    for (field, value), most in zip(dims.items(), widest, strict=True):
        if not value or value % 32 or value > most:
            raise instance.error(field, f"expected a multiple of 32, up to {most}")
    return dim, dims["head_dim_v"]


def attention(
    instance: Instance, arch: str, label: str, default_tile: tuple[int, int], options: bool
) -> Kernel:
    require_16_bits(instance)
    dtype, (dim, dim_v) = instance["dtype"], head_dims(instance, WIDEST[label])
    rows, keys = (instance["tile"] or default_tile)[:2]
    stages = instance["stages"] or (2 if instance["pipeline"] == "qr_async" else 1)
    shared = tile_bytes(rows, dim) + stages * (tile_bytes(keys, dim) + tile_bytes(keys, dim_v))
    if shared > BLOCK_BYTES[arch]:
        problem = f"needs {shared} bytes of shared memory, and {arch} has {BLOCK_BYTES[arch]}"
        raise instance.error("tile", problem)

    # A warp takes 32 rows if their scores and output fit in its registers, and otherwise 16.
    warps = 8 if rows == 128 and (options or keys + dim_v > 192) else 4
    # While one decode block starts or ends, the others keep the memory busy.
    most = 8 // warps if rows > 16 or dim_v > 128 else 4
    if (rows, keys, stages) == (64, 64, 1) and not (options or instance["dropout"]):
        most = 4 if max(dim, dim_v) <= 64 else 3 if max(dim, dim_v) <= 128 else 2
    resident = max(1, min(MULTIPROCESSOR_BYTES[arch] // (shared + 1280), most))
    dims = f"d{dim}" if dim == dim_v else f"d{dim}v{dim_v}"
    name = f"{label}_{dtype}_{dims}_{rows}x{keys}_s{stages}"
    name += "_options" if options and label != "decode" else ""
    dropout = bool(instance["dropout"])
    name += "_dropout" * dropout
    shape = initialiser(
        d=dim,
        dv=dim_v,
        rows=rows,
        keys=keys,
        warps=warps,
        parts=2 if dim_v > 256 else 1,
        stages=stages,
        options=options,
        dropout=dropout,
    )
    attend = Function(
        name=name,
        header="sm80/forward/kernel.cuh",
        body=f"sm80::forward::Kernel<{ELEMENTS[dtype]}, sm80::forward::Shape{shape}>",
        threads=32 * warps,
        resident_blocks=resident,
        shared_bytes=shared,
    )
    return Kernel(
        name=f"{arch}_{name}",
        dtype=dtype,
        dtypes=attention_dtypes(dtype),
        head_dim=dim,
        head_dim_v=dim_v,
        tile=(rows, keys, dim),
        pipeline="qr" if stages == 1 else "qr_async",
        functions=(attend, combine(dtype)),
        features=FEATURES + OPTIONS * options + ("DROPOUT",) * dropout,
    )


def many_rows(instance: Instance, arch: str) -> Kernel:
    tile = instance["tile"]
    if tile and (tile[0] not in (64, 128) or tile[1] not in (32, 64, 128)):
        raise instance.error("tile", "expected 64 or 128 rows by 32, 64 or 128 keys")
    options = bool(instance["options"])
    return attention(instance, arch, "mma", default_tile=(64, 64), options=options)


def decode(instance: Instance, arch: str) -> Kernel:
    _, dim_v = head_dims(instance, WIDEST["decode"])
    if dim_v > 256 and dim_v % 128:
        raise instance.error("head_dim_v", "above 256, expected 384 or 512")
    # Wide values would overfill a warp's registers, so two warps share them, and the same keys.
    keys = (32, 64) if dim_v > 256 else (64, 128)
    if instance["tile"] and instance["tile"][:2] not in ((16, keys[0]), (16, keys[1])):
        raise instance.error("tile", "a decode tile is 16 rows by {} or {} keys".format(*keys))
    kernel = attention(instance, arch, "decode", default_tile=(16, keys[0]), options=True)
    # Its stores are too narrow to use the bus well, but they are few.
    return replace(kernel, writes_to_host=True)


RECIPES = [
    Recipe(family="sm80", op="attention", kernel=many_rows),
    Recipe(family="decode", op="attention", kernel=decode, refuses=("dropout",)),
]
