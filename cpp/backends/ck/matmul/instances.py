"""The matmul kernel that a manifest's entry stands for."""

from manifest import Instance
from shared.operation import (
    DTYPES,
    Kernel,
    Operation,
    alignment,
    alignment_suffix,
    initialiser,
    is_gfx9,
    tile_name,
    tile_of,
)


def from_entry(instance: Instance, arch: str) -> Kernel:
    rows, columns, depth = tile_of(instance)
    dtype = instance["dtype"]
    spec = initialiser(
        "matmul::Spec",
        dtype=DTYPES[dtype],
        alignment=alignment(instance),
        rows=rows,
        columns=columns,
        depth=depth,
        wave_rows=32 if is_gfx9(arch) else 16,
    )
    name = f"ck_{arch}_{dtype}_matmul_{tile_name(instance)}{alignment_suffix(instance)}"
    entries = {
        f"{name}_{order}": f"matmul::Config<{spec}, matmul::Order::{order}>"
        for order in ("by_rows", "by_columns")
    }
    return Kernel(name, entries, f"matmul_{dtype}")


OPERATION = Operation("matmul", from_entry)
