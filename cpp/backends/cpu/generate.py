"""Writes the CPU back end's kernel table, and one source file for each variant that it needs."""

from collections.abc import Sequence
from dataclasses import dataclass

from manifest import Field, Instance, one_of, run_generator, sizes

RATINGS = {"amx": 260, "avx512bf16": 240, "avx512": 220, "avx2": 200, "neon": 200, "baseline": 100}
ISAS_OF_PROCESSOR = {
    "x86_64": ("amx", "avx512bf16", "avx512", "avx2", "baseline"),
    "aarch64": ("neon", "baseline"),
    "other": ("baseline",),
}
BFLOAT16_ISAS = ("amx", "avx512bf16")
DTYPES = {"fp16": "FLOAT16", "bf16": "BFLOAT16", "fp32": "FLOAT32", "fp64": "FLOAT64"}
MAX_SIDE = 1024
MAX_ATTENTION_COLUMNS = 256

FIELDS = {
    "op": Field(one_of("attention", "matmul"), "attention"),
    "isa": Field(one_of(*RATINGS), None),
    "dtype": Field(one_of(*DTYPES)),
    "tile": Field(sizes(3)),
    "pipeline": Field(one_of("qr", "qr_async"), "qr_async"),
}


@dataclass(frozen=True)
class Kernel:
    op: str
    isa: str
    dtype: str
    tile: tuple[int, ...]
    pipeline: str

    @property
    def variant(self) -> str:
        if self.isa in BFLOAT16_ISAS:
            return f"{self.isa}_bf16"
        return f"{self.isa}_{'fp64' if self.dtype == 'fp64' else 'fp32'}"

    def instance(self) -> str:
        prefetch = str(self.pipeline == "qr_async").lower()
        return f"{{Isa::{self.isa}, &{self.variant}::kVariant, {prefetch}, {RATINGS[self.isa]}}}"

    def record(self, index: int) -> str:
        attention = self.op == "attention"
        tile = "x".join(map(str, self.tile))
        fields = [
            f'"cpu_{self.isa}_{self.dtype}_{self.pipeline if attention else self.op}_{tile}"',
            f'"{self.isa}"',
            f"FMHA_OP_{self.op.upper()}",
            f"FMHA_{DTYPES[self.dtype]}",
            f"&k{self.op.title()}Dtypes<FMHA_{DTYPES[self.dtype]}>",
            "FMHA_MAX_HEAD_DIM, FMHA_MAX_HEAD_DIM, kAttentionFeatures" if attention else "0, 0, 0",
            f"{{{tile.replace('x', ', ')}}}",
            f'"{self.pipeline}"',
            f"rate, launch_{self.op}, &kInstances[{index}], 0",
        ]
        return f"{{{', '.join(fields)}}}"


def check(instance: Instance) -> None:
    rows, columns, depth = instance["tile"]
    if rows % 64 or columns % 64 or depth % 32 or max(rows, columns, depth) > MAX_SIDE:
        raise instance.error(
            "tile",
            f"rows and columns must be multiples of 64 and depth of 32, each at most {MAX_SIDE}; "
            f"got {rows}x{columns}x{depth}",
        )
    if instance["op"] == "attention" and columns > MAX_ATTENTION_COLUMNS:
        raise instance.error("tile", f"at most {MAX_ATTENTION_COLUMNS} keys; got {columns}")
    if instance["op"] == "matmul" and instance["dtype"] == "fp64":
        raise instance.error("dtype", 'matmul takes "fp16", "bf16" or "fp32"; got "fp64"')
    if instance["op"] == "matmul" and instance["pipeline"] != "qr_async":
        raise instance.error("pipeline", 'matmul has only "qr_async"')
    if instance["isa"] in BFLOAT16_ISAS and instance["dtype"] != "bf16":
        raise instance.error("dtype", f'{instance["isa"]} takes "bf16"; got "{instance["dtype"]}"')


def kernels_of(instances: Sequence[Instance], processor: str) -> list[Kernel]:
    kernels = []
    for instance in instances:
        check(instance)
        op, dtype, tile, pipeline = (instance[key] for key in ("op", "dtype", "tile", "pipeline"))
        kernels += [
            Kernel(op, isa, dtype, tile, pipeline)
            for isa in ISAS_OF_PROCESSOR[processor]
            if instance["isa"] in (None, isa) and (dtype == "bf16" or isa not in BFLOAT16_ISAS)
        ]
    # The CPU serves every valid call, whatever a manifest leaves out.
    for op, dtypes in ("attention", list(DTYPES)), ("matmul", ["fp16", "bf16", "fp32"]):
        served = {kernel.dtype for kernel in kernels if (kernel.op, kernel.isa) == (op, "baseline")}
        kernels += [
            Kernel(op, "baseline", dtype, (256, 128, 32), "qr_async")
            for dtype in dtypes
            if dtype not in served
        ]
    return sorted(dict.fromkeys(kernels), key=lambda kernel: -RATINGS[kernel.isa])


def table_source(kernels: Sequence[Kernel], variants: Sequence[str]) -> str:
    lines = [
        '#include "instance.hpp"',
        "namespace fmha::cpu {",
        *(f"namespace {variant} {{ extern const Variant kVariant; }}" for variant in variants),
        "static const Instance kInstances[] = {",
        *(f"  {kernel.instance()}," for kernel in kernels),
        "};",
        "static const fmha_kernel kKernels[] = {",
        *(f"  {kernel.record(index)}," for index, kernel in enumerate(kernels)),
        "};",
        "std::span<const fmha_kernel> generated_kernels() { return kKernels; }",
        "}",
    ]
    return "\n".join(lines) + "\n"


def variant_source(variant: str) -> str:
    isa, arithmetic = variant.upper().split("_")
    return (
        f"#define FMHA_VARIANT {variant}\n"
        f"#define FMHA_ISA_{isa} 1\n"
        f"#define FMHA_ARITHMETIC_{arithmetic} 1\n"
        '#include "kernel/entry.hpp"\n'
    )


def generate(instances: Sequence[Instance], processor: str) -> dict[str, str]:
    kernels = kernels_of(instances, processor)
    variants = list(dict.fromkeys(kernel.variant for kernel in kernels))
    files = {f"variant_{variant}.cpp": variant_source(variant) for variant in variants}
    return files | {"kernels.cpp": table_source(kernels, variants)}


if __name__ == "__main__":
    run_generator("cpu", FIELDS, generate)
