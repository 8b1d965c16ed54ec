"""Hopper's kernels, on TMA and wgmma."""

from dataclasses import astuple, dataclass

from manifest import Field, Instance
from records import ELEMENTS, Function, Kernel
from sm80.shape import require_16_bits

ARCHS = ("sm90",)
FIELDS: dict[str, Field] = {}
SOURCES = ("sm90/attention.cpp", "sm90/matmul.cpp", "sm90/row_map.cpp", "sm90/tickets.cpp")

TILE_BYTES = 224 * 1024  # of a block's 227 KiB
BARRIER_BYTES = 2048
STAGED_PANEL_BYTES = 2048
MOST_SLOTS = 8
WITHOUT_OPTIONS = "FMHA_ALL_FEATURES & ~(FMHA_BIAS | FMHA_ALIBI | FMHA_SOFTCAP)"


def entry(name: str, header: str, threads: int, params: str, body: str) -> Function:
    head = f'extern "C" __global__ void __launch_bounds__({threads}, 1) {name}'
    signature = f"(const __grid_constant__ sm90::{params} params)"
    return Function(name, f"sm90/{header}.cuh", f"{head}{signature} {{ sm90::{body}(params); }}")


@dataclass(frozen=True)
class Shape:
    """The fields of layout.cuh's Shape, in order."""

    d: int
    dv: int
    groups: int
    keys: int
    depth: int
    slots: int
    staged: int
    early_scores: int
    q_in_registers: bool
    options: bool


def dimensions(instance: Instance) -> tuple[int, int, tuple[int, int, int]]:
    d = instance["head_dim"]
    dv = instance["head_dim_v"] or d
    for field, value in (("head_dim", d), ("head_dim_v", dv)):
        if value not in (64, 128, 192, 256):
            raise instance.error(field, "expected 64, 128, 192 or 256")
    # Narrow heads spend most of their time in the softmax, which a third warpgroup hides.
    best_rows = 192 if d == dv == 64 and not instance["options"] else 128
    best_keys = 128 if max(d, dv) <= 128 else 96 if d + dv <= 320 else 64
    rows, keys, depth = instance["tile"] or (best_rows, best_keys, 64)
    if rows not in (64, 128, 192) or keys not in (64, 96, 128) or depth not in (32, 64):
        expected = "64, 128 or 192 rows, by 64, 96 or 128 keys, by a depth of 32 or 64"
        raise instance.error("tile", f"expected {expected}")
    return d, dv, (rows, keys, depth)


def spend_registers(instance: Instance) -> tuple[int, bool]:
    """What is left beside o, s and p goes to early scores, and then to q."""
    d, dv, (rows, keys, depth) = dimensions(instance)
    spare = (128 if rows == 192 else 208) - dv // 2 - 3 * keys // 4
    if spare < 0:
        raise instance.error("tile", f"with head_dim_v = {dv} it does not fit in the registers")
    if instance["options"]:
        return keys // 4, False  # Scores are not kept there, so their weights take no room.
    early = keys // 8 if keys // 8 <= spare else 0
    return early, depth == 64 and early + d // 4 <= spare


def spend_shared_memory(instance: Instance) -> tuple[int, int, int]:
    """The slots of the ring, the panels of output that a warp stages, and the bytes in all."""
    d, dv, (rows, keys, _) = dimensions(instance)
    staged = 1 if dv % 128 else 2
    fixed = 2 * rows * d + rows // 16 * staged * STAGED_PANEL_BYTES
    slot_bytes = 2 * keys * max(d, dv)
    fewest, most = (2, 2) if instance["pipeline"] == "qr" else (3, MOST_SLOTS)
    slots = min((TILE_BYTES - fixed) // slot_bytes, most)
    if slots < fewest:
        raise instance.error("tile", f"with head_dim = {d} it does not fit in shared memory")
    return slots, staged, fixed + slots * slot_bytes + BARRIER_BYTES


def attention(instance: Instance) -> Kernel:
    dtype, options = instance["dtype"], bool(instance["options"])
    pipeline = instance["pipeline"] or "qr_async"
    d, dv, tile = dimensions(instance)
    rows, keys, depth = tile
    slots, staged, shared = spend_shared_memory(instance)
    shape = Shape(
        d, dv, rows // 64, keys, depth, slots, staged, *spend_registers(instance), options
    )

    dims = f"d{d}" if d == dv else f"d{d}v{dv}"
    suffix = "_qr" * (pipeline == "qr") + "_options" * options
    name = f"sm90_{dtype}_{dims}_{rows}x{keys}x{depth}{suffix}"
    numbers = ", ".join(str(int(value)) for value in astuple(shape))
    body = f"attention<sm90::Layout<{ELEMENTS[dtype]}, sm90::Shape{{{numbers}}}>, {shared}>"
    functions = [
        entry(name, "attention", 128 + 2 * rows, "AttentionParams", body),
        entry("sm90_pack_mask", "pack_mask", 256, "PackMaskParams", "pack_mask"),
    ]
    return Kernel(
        name=name,
        dtype=dtype,
        head_dim=d,
        head_dim_v=dv,
        tile=tile,
        pipeline=pipeline,
        host="sm90::attention",
        functions=functions,
        config=(shared,),
        features="FMHA_ALL_FEATURES" if options else WITHOUT_OPTIONS,
        writes_to_host=True,
    )


def matmul(instance: Instance) -> Kernel:
    dtype = instance["dtype"]
    rows, columns, depth = tile = instance["tile"] or (128, 256, 64)
    if tile not in ((128, 128, 64), (128, 256, 64)):
        raise instance.error("tile", 'expected "128x128x64" or "128x256x64"')
    staging, slot_bytes = rows // 16 * 2 * STAGED_PANEL_BYTES, 2 * (rows + columns) * depth
    slots = (TILE_BYTES - staging) // slot_bytes
    shared = staging + slots * slot_bytes + BARRIER_BYTES
    name = f"sm90_matmul_{dtype}_{rows}x{columns}x{depth}"
    body = f"Matmul<{ELEMENTS[dtype]}, {columns}, {slots}>::run<{shared}>"
    return Kernel(
        name=name,
        dtype=dtype,
        head_dim=0,
        head_dim_v=0,
        tile=tile,
        pipeline="qr_async",
        host="sm90::matmul",
        functions=[entry(name, "matmul", 384, "MatmulParams", body)],
        config=(shared,),
        features="0",
        op="FMHA_OP_MATMUL",
        writes_to_host=True,
    )


def kernel(instance: Instance, arch: str) -> Kernel:
    require_16_bits(instance)
    return matmul(instance) if instance["op"] == "matmul" else attention(instance)
