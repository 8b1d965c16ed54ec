"""What an operation's folder tells the generator, and the manifest fields that all of them read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from manifest import Field, Instance, one_of, sizes

DTYPES = {"fp16": "FMHA_FLOAT16", "bf16": "FMHA_BFLOAT16"}
COMMON_FIELDS = {
    "arch": Field(one_of("gfx9", "gfx90a", "gfx942", "gfx950", "gfx12", "gfx1201"), None),
    "dtype": Field(one_of(*DTYPES)),
    "tile": Field(sizes(3)),
    "aligned": Field(one_of(True, False), True),
}


@dataclass(frozen=True)
class Kernel:
    name: str
    # The symbol of each entry point and the C++ type that configures it, in the order that the
    # folder's `record` function takes them.
    entries: Mapping[str, str]
    # Kernels of one unit share most of CK's templates, so compiling them together is faster.
    unit: str


@dataclass(frozen=True)
class Operation:
    """A folder's instances.py has one, as `OPERATION`."""

    name: str
    # Makes the kernel that a manifest's entry asks for on an arch, if entries may have this `op`.
    from_entry: Callable[[Instance, str], Kernel] | None = None
    # The fields that only this operation's entries may have. Their defaults are None.
    fields: Mapping[str, Field] = field(default_factory=dict)
    # The kernels that an arch gets whatever the manifest says.
    always: Callable[[str], Sequence[Kernel]] = lambda arch: ()


def is_gfx9(arch: str) -> bool:
    return arch.startswith("gfx9")


def tile_of(instance: Instance) -> tuple[int, int, int]:
    rows, columns, depth = instance["tile"]
    if not {rows, columns} <= {64, 128} or depth not in (32, 64):
        expected = "64 or 128 rows and columns, and a depth of 32 or 64"
        raise instance.error("tile", f'expected {expected}, got "{tile_name(instance)}"')
    return rows, columns, depth


def tile_name(instance: Instance) -> str:
    return "x".join(map(str, instance["tile"]))


def alignment(instance: Instance) -> int:
    return 8 if instance["aligned"] else 1


def alignment_suffix(instance: Instance) -> str:
    return "" if instance["aligned"] else "_unaligned"


def initialiser(structure: str, **members: object) -> str:
    """A C++ aggregate, whose members are given in the order of their declaration."""
    return f"{structure}{{{', '.join(f'.{name} = {value}' for name, value in members.items())}}}"
