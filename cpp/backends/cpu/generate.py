"""Writes the CPU back end's kernel table, and one source file for each variant that it needs.

An operation is a folder, say `forward`, that holds:

    operation.toml  the fields of `Operation` below
    operation.hpp   `kForward<dtype, operands>`: what its kernels serve, and the function that
                    launches them. `operands` is the dtype that their products take.
    routines.hpp    `kForwardRoutines`, a `ForwardRoutines`: the code that each variant compiles
"""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from manifest import Field, Instance, one_of, run_generator, sizes

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

ISAS = ("amx", "avx512bf16", "avx512", "avx2", "neon", "baseline")
ISAS_OF_PROCESSOR = {
    "x86_64": ("amx", "avx512bf16", "avx512", "avx2", "baseline"),
    "aarch64": ("neon", "baseline"),
    "other": ("baseline",),
}
BFLOAT16_ISAS = ("amx", "avx512bf16")
DTYPES = {
    "fp16": "FLOAT16",
    "bf16": "BFLOAT16",
    "fp32": "FLOAT32",
    "fp64": "FLOAT64",
    "fp8": "E4M3FN",
}
FETCHES_AHEAD = {"qr": False, "qr_async": True}
MAX_SIDE = 1024


@dataclass(frozen=True)
class Operation:
    folder: str
    op: str
    name: str  # how a kernel's name ends, after its instruction set and dtype
    dtypes: Sequence[str]
    # Whatever a manifest leaves out, each dtype has a kernel on these instruction sets.
    always_isas: Sequence[str] = ()
    always_tile: Sequence[int] = (0, 0, 0)
    # Or it has one wherever this operation has, with the depth of that one's default kernel.
    follows: str | None = None
    # What a manifest may ask for. With no pipelines, it cannot name the operation.
    pipelines: Sequence[str] = ()
    most_columns: int = MAX_SIDE


OPERATIONS = [
    Operation(path.parent.name, **tomllib.loads(path.read_text()))
    for path in sorted(Path(__file__).parent.glob("*/operation.toml"))
]
MANIFEST_OPERATIONS = {operation.op: operation for operation in OPERATIONS if operation.pipelines}

FIELDS = {
    "op": Field(one_of(*MANIFEST_OPERATIONS), "attention"),
    "isa": Field(one_of(*ISAS), None),
    "dtype": Field(one_of(*DTYPES)),
    "tile": Field(sizes(3)),
    "pipeline": Field(one_of(*FETCHES_AHEAD), "qr_async"),
}


@dataclass(frozen=True)
class Kernel:
    operation: Operation
    isa: str
    dtype: str
    tile: Sequence[int]
    pipeline: str = "qr_async"

    @property
    def name(self) -> str:
        tile = "x".join(map(str, self.tile))
        ending = self.operation.name.format(pipeline=self.pipeline, tile=tile)
        return f"cpu_{self.isa}_{self.dtype}_{ending}"

    @property
    def arithmetic(self) -> str:
        return "bf16" if self.isa in BFLOAT16_ISAS else "fp64" if self.dtype == "fp64" else "fp32"

    @property
    def variant(self) -> str:
        return f"{self.isa}_{self.arithmetic}"

    def definition(self, is_default: bool) -> str:
        """Its `Instance`, which goes by the kernel's name."""
        title = self.operation.folder.title()
        fields = {
            "name": f'"{self.name}"',
            "arch": f'"{self.isa}"',
            "isa": f"Isa::{self.isa}",
            "is_default": str(is_default).lower(),
            "tile": f"{{{', '.join(map(str, self.tile))}}}",
            "pipeline": f'"{self.pipeline}"' if self.operation.pipelines else '""',
            "fetches_ahead": str(FETCHES_AHEAD[self.pipeline]).lower(),
            "routines": f"&{self.variant}::k{title}Routines",
        }
        values = ", ".join(f".{field} = {value}" for field, value in fields.items())
        return (
            f"namespace {self.variant} {{ extern const {title}Routines k{title}Routines; }}\n"
            f"constexpr Instance {self.name}{{{values}}};"
        )

    def record(self) -> str:
        dtypes = ", ".join(f"FMHA_{DTYPES[x]}" for x in (self.dtype, self.arithmetic))
        operation = f"k{self.operation.folder.title()}<{dtypes}>"
        return f"record_of({operation}, {self.name})"


def either(words: Sequence[str]) -> str:
    *most, last = (f'"{word}"' for word in words)
    return f"{', '.join(most)} or {last}" if most else last


def check(instance: Instance) -> None:
    op, isa, dtype = instance["op"], instance["isa"], instance["dtype"]
    operation = MANIFEST_OPERATIONS[op]
    rows, columns, depth = instance["tile"]
    if rows % 64 or columns % 64 or depth % 32 or max(rows, columns, depth) > MAX_SIDE:
        raise instance.error(
            "tile",
            f"rows and columns must be multiples of 64 and depth of 32, each at most {MAX_SIDE}; "
            f"got {rows}x{columns}x{depth}",
        )
    if columns > operation.most_columns:
        limit = f"{op} takes at most {operation.most_columns} columns"
        raise instance.error("tile", f"{limit}; got {columns}")
    if dtype not in operation.dtypes:
        raise instance.error("dtype", f'{op} takes {either(operation.dtypes)}; got "{dtype}"')
    if instance["pipeline"] not in operation.pipelines:
        raise instance.error("pipeline", f"{op} has only {either(operation.pipelines)}")
    if isa in BFLOAT16_ISAS and dtype != "bf16":
        raise instance.error("dtype", f'{isa} takes "bf16"; got "{dtype}"')


def defaults_among(kernels: Sequence[Kernel]) -> list[Kernel]:
    """The first of each operation, instruction set and dtype."""
    return list({(x.operation.op, x.isa, x.dtype): x for x in reversed(kernels)}.values())


def kernels_of(instances: Sequence[Instance], isas: Sequence[str]) -> list[Kernel]:
    kernels = []
    for instance in instances:
        check(instance)
        op, dtype, tile, pipeline = (instance[key] for key in ("op", "dtype", "tile", "pipeline"))
        kernels += [
            Kernel(MANIFEST_OPERATIONS[op], isa, dtype, tile, pipeline)
            for isa in isas
            if instance["isa"] in (None, isa) and (dtype == "bf16" or isa not in BFLOAT16_ISAS)
        ]
    served = {(kernel.operation.op, kernel.isa, kernel.dtype) for kernel in kernels}
    kernels += [
        Kernel(operation, isa, dtype, operation.always_tile)
        for operation in OPERATIONS
        for isa in operation.always_isas
        for dtype in operation.dtypes
        if isa in isas and (operation.op, isa, dtype) not in served
    ]
    defaults = defaults_among(kernels)
    kernels += [
        Kernel(operation, x.isa, x.dtype, (*operation.always_tile[:2], x.tile[2]))
        for operation in OPERATIONS
        for x in kernels
        if x.dtype in operation.dtypes and x.operation.op == operation.follows and x in defaults
    ]
    by_name = {kernel.name: kernel for kernel in kernels}
    return sorted(by_name.values(), key=lambda kernel: ISAS.index(kernel.isa))


def includes(header: str, kernels: Iterable[Kernel]) -> list[str]:
    return sorted({f'#include "{kernel.operation.folder}/{header}"' for kernel in kernels})


def table_source(kernels: Sequence[Kernel]) -> list[str]:
    defaults = defaults_among(kernels)
    return [
        *includes("operation.hpp", kernels),
        "namespace fmha::cpu {",
        *(kernel.definition(kernel in defaults) for kernel in kernels),
        "constexpr fmha_kernel kKernels[] = {",
        *(f"  {kernel.record()}," for kernel in kernels),
        "};",
        "std::span<const fmha_kernel> generated_kernels() { return kKernels; }",
        "}",
    ]


def variant_source(variant: str, kernels: Sequence[Kernel]) -> list[str]:
    isa, arithmetic = variant.upper().split("_")
    return [
        f"#define FMHA_VARIANT {variant}",
        f"#define FMHA_ISA_{isa} 1",
        f"#define FMHA_ARITHMETIC_{arithmetic} 1",
        *includes("routines.hpp", (kernel for kernel in kernels if kernel.variant == variant)),
    ]


def generate(instances: Sequence[Instance], processor: str) -> dict[str, str]:
    kernels = kernels_of(instances, ISAS_OF_PROCESSOR[processor])
    variants = dict.fromkeys(kernel.variant for kernel in kernels)
    sources = {f"variant_{variant}.cpp": variant_source(variant, kernels) for variant in variants}
    sources["kernels.cpp"] = table_source(kernels)
    return {name: "\n".join(lines) + "\n" for name, lines in sources.items()}


if __name__ == "__main__":
    run_generator("cpu", FIELDS, generate)
