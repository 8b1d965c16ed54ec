"""Hopper's attention kernels, on TMA and wgmma."""

from typing import NamedTuple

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
from schedule.functions import SCHEDULING
from sm80.forward.recipe import scheduled_decode
from sm90.shared.parts import BARRIER_BYTES, PACK_MASK, STAGED_PANEL_BYTES, TILE_BYTES
from sparse.functions import CHARTED, ORDER_JOBS, SURVEY, with_sparse_form
from split_kv.functions import PLAIN_FEATURES, combine

MOST_SLOTS = 8
GENERATOR_REGISTERS = 16
LOADER_REGISTERS = 16  # that the consumers give up where warps copy the rows
# The head dims of one block, and those that a pair shares.
NARROW, WIDE = (32, 64, 80, 96, 128, 192, 256), (384, 512, 576)
MOST_VALUE_CHANNELS = 512  # in one launch, as in pace.hpp


class Options(NamedTuple):
    enumerator: str
    suffix: str
    features: tuple[str, ...]


OPTIONS = {
    False: Options("kNone", "", ("MASK",)),
    True: Options("kAll", "_options", ("MASK", "BIAS", "ALIBI", "SOFTCAP")),
    "softcap": Options("kSoftcap", "_softcap", ("MASK", "SOFTCAP")),
    "alibi": Options("kAlibi", "_alibi", ("ALIBI",)),
    "bias": Options("kBias", "_bias", ("MASK", "BIAS")),
}
BIAS_SLOTS = 2
ONES_BYTES = 1024  # see fp8_loop.cuh
ALIGN_BIAS = Function(
    name="sm90_align_bias",
    header="sm90/forward/align_bias.cuh",
    body="sm90::forward::AlignBias",
    threads=256,
    resident_blocks=1,
)


class Sizes(NamedTuple):
    blocks: int
    d: int  # in one block, like dv
    dv: int
    rows: int
    keys: int
    depth: int


def head_dims(instance: Instance) -> tuple[int, int]:
    d = instance["head_dim"]
    dv = instance["head_dim_v"] or d
    if d not in NARROW + WIDE:
        raise instance.error("head_dim", f"expected one of {NARROW + WIDE}")
    if dv not in (partners := NARROW if d in NARROW else WIDE):
        raise instance.error("head_dim_v", f"with head_dim = {d}, expected one of {partners}")
    return d, dv


def sizes_of(instance: Instance) -> Sizes:
    d, dv = head_dims(instance)
    blocks = 1 if d in NARROW else 2
    d, dv = d // blocks, min(dv, MOST_VALUE_CHANNELS) // blocks
    # Narrow heads spend most of their time in the softmax, which a third warpgroup hides.
    is_plain = not (instance["options"] or instance["dropout"] or instance["unaligned"])
    best_rows = 192 if max(d, dv) <= 64 and is_plain else 128
    best_keys = 128 if max(d, dv) <= 128 else 96 if d + dv <= 320 else 64
    if instance["dtype"] == "fp8":
        best_rows, best_keys = 192 if d <= 128 else 128, 128
    has_half_panels = blocks > 1 and d % 64 and not instance["unaligned"]
    best = (best_rows, best_keys, 32 if has_half_panels else 64)
    rows, keys, depth = tile = instance["tile"] or best
    if rows not in (64, 128, 192) or keys not in (64, 96, 128) or depth not in (32, 64):
        expected = "64, 128 or 192 rows, by 64, 96 or 128 keys, by a depth of 32 or 64"
        raise instance.error("tile", f"expected {expected}")
    if (blocks > 1 or instance["unaligned"] or instance["dtype"] == "fp8") and tile != best:
        raise instance.error("tile", "wide heads, unaligned rows and fp8 have no such choice")
    if instance["options"] == "bias" and (blocks > 1 or instance["unaligned"] or keys % 64):
        raise instance.error(
            "options", '"bias" needs aligned rows, head dims to 256, and a tile of 64 or 128 keys'
        )
    return Sizes(blocks, d, dv, rows, keys, depth)


def spend_registers(instance: Instance, by_rows: bool) -> tuple[int, bool]:
    """What is left beside o, s and p goes to early scores, and then to q."""
    _, d, dv, rows, keys, depth = sizes_of(instance)
    if instance["dtype"] == "fp8":
        return 0, False  # Its loop has neither choice.
    spare = (128 if rows == 192 else 208) - dv // 2 - 3 * keys // 4
    if spare < 0:
        raise instance.error("tile", f"with head_dim_v = {dv} it does not fit in the registers")
    if instance["options"] in (True, "bias"):
        return keys // 4, False  # Scores are not kept there, so their weights take no room.
    if instance["dropout"]:
        spare -= GENERATOR_REGISTERS
    if instance["unaligned"] or by_rows:
        spare -= LOADER_REGISTERS
    early = keys // 8 if keys // 8 <= spare else 0
    return early, depth == 64 and early + d // 4 <= spare


class Staging(NamedTuple):
    """A warp's own shared memory. Before the output, it serves a step's exchange."""

    panels: int  # of output
    size: int


def staging_of(instance: Instance) -> Staging:
    blocks, _, dv, _, keys, _ = sizes_of(instance)
    panels = 1 if -(-dv // 64) % 2 or instance["unaligned"] or instance["dtype"] == "fp8" else 2
    return Staging(panels, max(panels * STAGED_PANEL_BYTES, 16 * keys * 4 * (blocks > 1)))


def spend_shared_memory(instance: Instance) -> tuple[int, int]:
    """The slots of the ring, and the bytes in all."""
    _, d, dv, rows, keys, depth = sizes_of(instance)
    is_fp8 = instance["dtype"] == "fp8"
    d, dv = d >> is_fp8, dv >> is_fp8
    held_d, held_dv = -(-d // depth) * depth, -(-dv // 64) * 64
    fixed = 2 * rows * held_d + rows // 16 * staging_of(instance).size
    fixed += BIAS_SLOTS * 2 * rows * keys * (instance["options"] == "bias")
    slot_bytes = 2 * keys * max(held_d, held_dv)
    fewest, most = (2, 2) if instance["pipeline"] == "qr" else (3, MOST_SLOTS)
    slots = min((TILE_BYTES - fixed) // slot_bytes, most)
    if slots < fewest:
        raise instance.error("tile", f"with head_dim = {d} it does not fit in shared memory")
    return slots, fixed + slots * slot_bytes + BARRIER_BYTES + ONES_BYTES * is_fp8


def serves_sparse(instance: Instance) -> bool:
    if instance["sparse"] and instance["options"] == "alibi":
        raise instance.error("sparse", 'an "alibi" kernel has no such form')
    return instance["sparse"] is not False and instance["options"] != "alibi"


def attend(instance: Instance, name: str, splits: bool, by_rows: bool = False) -> Function:
    """Splits have a function of their own, since their code would slow the other by 2%."""
    sizes, staging = sizes_of(instance), staging_of(instance)
    slots, shared = spend_shared_memory(instance)
    early_scores, q_in_registers = spend_registers(instance, by_rows)
    element = ELEMENTS[instance["dtype"]]

    def build(sparse: bool) -> Function:
        shape = initialiser(
            blocks=sizes.blocks,
            d=sizes.d,
            dv=sizes.dv,
            groups=sizes.rows // 64,
            keys=sizes.keys,
            depth=sizes.depth,
            slots=slots,
            staged=staging.panels,
            staging_bytes=staging.size,
            early_scores=early_scores,
            q_in_registers=q_in_registers,
            options=f"sm90::forward::Options::{OPTIONS[instance['options'] or False].enumerator}",
            dropout=bool(instance["dropout"]),
            splits=splits,
            scheduled=bool(instance["serving"]),
            by_rows=by_rows,
            aligned=not instance["unaligned"],
            sparse=sparse,
        )
        return Function(
            name=name + ("_by_rows" if by_rows else "_split" * splits),
            header="sm90/forward/kernel.cuh",
            body=f"sm90::forward::Kernel<{element}, sm90::forward::Shape{shape}>",
            threads=128 + 2 * sizes.rows,
            resident_blocks=1,
            shared_bytes=shared,
        )

    return with_sparse_form(build, serves_sparse(instance))


def static_functions(instance: Instance, name: str) -> list[Function]:
    whole, split = (attend(instance, name, splits) for splits in (False, True))
    aligning = [ALIGN_BIAS] * (instance["options"] == "bias")
    return [whole, combine(instance["dtype"]), PACK_MASK, split, SURVEY, ORDER_JOBS, *aligning]


def takes_any_pages(instance: Instance) -> bool:
    """The warps that would copy the rows have other work in fp8, and few registers at 192 rows."""
    return instance["dtype"] != "fp8" and sizes_of(instance).rows <= 128


def serving_functions(instance: Instance, arch: str, name: str) -> list[Function]:
    is_fp8, sizes = instance["dtype"] == "fp8", sizes_of(instance)
    takes_options = instance["options"] is True and not is_fp8
    for field in ("dropout", "unaligned", *["options"] * (not takes_options)):
        if instance[field]:
            raise instance.error(field, "a serving kernel has no such form")
    dims = (128, 256) if is_fp8 else (64, 128, 256)
    if sizes.d not in dims or sizes.dv != sizes.d or sizes.blocks > 1:
        raise instance.error("head_dim", f"a serving kernel takes one of {dims}, for v too")
    if sizes.keys == 96 or sizes.depth != 64:
        raise instance.error("tile", "a serving kernel has 64 or 128 keys, and a depth of 64")
    many = attend(instance, name, splits=True)
    few = scheduled_decode(instance, arch, sizes.d, sizes.dv, narrow=is_fp8)
    by_rows = [attend(instance, name, splits=True, by_rows=True)] * takes_any_pages(instance)
    return [*SCHEDULING, many, few, PACK_MASK, *by_rows]


def kernel(instance: Instance, arch: str) -> Kernel:
    serving = bool(instance["serving"])
    if not (serving and instance["dtype"] == "fp8"):
        require_16_bits(instance)
    dtype, options = instance["dtype"], OPTIONS[instance["options"] or False]
    pipeline, dropout = instance["pipeline"] or "qr_async", bool(instance["dropout"])
    (d, dv), sizes, aligned = head_dims(instance), sizes_of(instance), not instance["unaligned"]
    tile = sizes.rows, sizes.keys, sizes.depth
    dims = f"d{d}" if d == dv else f"d{d}v{dv}"
    name = f"{arch}_{dtype}_{dims}_{'x'.join(map(str, tile))}" + "_qr" * (pipeline == "qr")
    name += "_unaligned" * (not aligned) + options.suffix + "_dropout" * dropout
    name += "_serving" * serving
    features = PLAIN_FEATURES + options.features + ("PAGED",) * aligned + ("DROPOUT",) * dropout
    features += CHARTED * serves_sparse(instance)
    if serving:
        features += ("WIDE_OUT",) + ("BATCH_INVARIANT",) * takes_any_pages(instance)
    if dtype == "fp8":
        features = tuple(x for x in features if x != "LSE")  # its sums have too few bits for that
    return Kernel(
        name=name,
        dtype=dtype,
        dtypes=attention_dtypes(dtype, wide_out=serving),
        head_dim=d,
        head_dim_v=dv,
        tile=tile,
        pipeline=pipeline,
        functions=serving_functions(instance, arch, name)
        if serving
        else static_functions(instance, name),
        features=features,
        writes_to_host=aligned and not serving,
        variant="serving" if serving else "" if aligned else "unaligned",
    )


RECIPES = [
    Recipe(
        family="sm90",
        op="attention",
        archs=("sm90",),
        kernel=kernel,
        special_forms=("unaligned", "options", "serving", "sparse"),
    )
]
