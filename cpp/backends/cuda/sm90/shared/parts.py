"""What the recipes of Hopper's kernels have in common."""

from records import Function

TILE_BYTES = 224 * 1024  # of a block's 227 KiB
BARRIER_BYTES = 2048
STAGED_PANEL_BYTES = 2048

PACK_MASK = Function(
    name="sm90_pack_mask",
    header="sm90/shared/pack_mask.cuh",
    body="sm90::PackMask",
    threads=256,
    resident_blocks=1,
)
