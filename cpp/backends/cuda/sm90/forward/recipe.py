"""Hopper's attention kernels, on TMA and wgmma."""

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
from sm90.shared.parts import BARRIER_BYTES, PACK_MASK, STAGED_PANEL_BYTES, TILE_BYTES

MOST_SLOTS = 8
GENERATOR_REGISTERS = 16
FEATURES = (
    *("BATCH_MODE", "GROUP_MODE", "EFF_LENS", "PAGED"),
    *("CAUSAL", "WINDOW", "Q_OFFSET", "MASK"),
    *("SINKS", "LSE"),
)
OPTIONS = ("BIAS", "ALIBI", "SOFTCAP")


def dimensions(instance: Instance) -> tuple[int, int, tuple[int, int, int]]:
    d = instance["head_dim"]
    dv = instance["head_dim_v"] or d
    for field, value in (("head_dim", d), ("head_dim_v", dv)):
        if value not in (64, 128, 192, 256):
            raise instance.error(field, "expected 64, 128, 192 or 256")
    # Narrow heads spend most of their time in the softmax, which a third warpgroup hides.
    best_rows = 192 if d == dv == 64 and not (instance["options"] or instance["dropout"]) else 128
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
    if instance["dropout"]:
        spare -= GENERATOR_REGISTERS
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


def kernel(instance: Instance, arch: str) -> Kernel:
    require_16_bits(instance)
    dtype, options = instance["dtype"], bool(instance["options"])
    pipeline, dropout = instance["pipeline"] or "qr_async", bool(instance["dropout"])
    d, dv, tile = dimensions(instance)
    rows, keys, depth = tile
    slots, staged, shared = spend_shared_memory(instance)
    early_scores, q_in_registers = spend_registers(instance)
    shape = initialiser(
        d=d,
        dv=dv,
        groups=rows // 64,
        keys=keys,
        depth=depth,
        slots=slots,
        staged=staged,
        early_scores=early_scores,
        q_in_registers=q_in_registers,
        options=options,
        dropout=dropout,
    )

    dims = f"d{d}" if d == dv else f"d{d}v{dv}"
    suffix = "_qr" * (pipeline == "qr") + "_options" * options + "_dropout" * dropout
    attend = Function(
        name=f"{arch}_{dtype}_{dims}_{rows}x{keys}x{depth}{suffix}",
        header="sm90/forward/kernel.cuh",
        body=f"sm90::forward::Kernel<{ELEMENTS[dtype]}, sm90::forward::Shape{shape}>",
        threads=128 + 2 * rows,
        resident_blocks=1,
        shared_bytes=shared,
    )
    return Kernel(
        name=attend.name,
        dtype=dtype,
        dtypes=attention_dtypes(dtype),
        head_dim=d,
        head_dim_v=dv,
        tile=tile,
        pipeline=pipeline,
        functions=(attend, PACK_MASK),
        features=FEATURES + OPTIONS * options + ("DROPOUT",) * dropout,
        writes_to_host=True,
    )


RECIPES = [Recipe(family="sm90", op="attention", archs=("sm90",), kernel=kernel)]
