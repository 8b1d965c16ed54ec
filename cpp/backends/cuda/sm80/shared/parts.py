"""What the recipes of the mma.sync kernels have in common."""

MULTIPROCESSOR_BYTES = {"sm80": 164 * 1024, "sm90": 228 * 1024}


def tile_bytes(rows: int, columns: int) -> int:
    return rows * -(-columns // 64) * 128
