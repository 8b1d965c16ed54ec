"""Expands the manifest's [[ck]] entries into the sources of one arch's library.

Each `.hip` file becomes one code object. `table.host` holds the kernel records and CK's host code
for all of them, and `code_objects.cpp` embeds the code objects.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from manifest import Field, Instance, ManifestError, one_of, run_generator, sizes

DTYPES = {"fp16": "FMHA_FLOAT16", "bf16": "FMHA_BFLOAT16"}
COMMON_FEATURES = ["BATCH_MODE", "GROUP_MODE", "EFF_LENS", "CAUSAL", "WINDOW", "LSE"]
FEATURES = {"plain": [], "bias": ["MASK", "BIAS"], "alibi": ["ALIBI"], "softcap": ["SOFTCAP"]}
FIELDS = {
    "op": Field(one_of("attention", "matmul"), "attention"),
    "arch": Field(one_of("gfx9", "gfx90a", "gfx942", "gfx950", "gfx12", "gfx1201"), None),
    "dtype": Field(one_of(*DTYPES)),
    "tile": Field(sizes(3)),
    "aligned": Field(one_of(True, False), True),
    "head_dim": Field(one_of(64, 128, 256), None),
    "pipeline": Field(one_of("qr", "qr_async"), None),
    "scores": Field(one_of(*FEATURES), None),
}


@dataclass(frozen=True)
class Kernel:
    name: str
    source: Instance
    pipeline: str
    # The symbols of its entry points, and the C++ types that assemble CK's kernel for each. A
    # matmul kernel lists first the one for a column-major b.
    entries: Mapping[str, str]
    # Kernels of one unit share most of CK's templates, so compiling them together is faster.
    unit: str
    scores: str = "plain"

    @property
    def op(self) -> str:
        return str(self.source["op"])


def cpp(*values: object) -> str:
    return ", ".join(map(str, values))


def tile_name(instance: Instance) -> str:
    return "x".join(map(str, instance["tile"]))


def alignment(instance: Instance) -> int:
    return 8 if instance["aligned"] else 1


def check_attention(instance: Instance, arch: str) -> None:
    head_dim, depth = instance["head_dim"], instance["tile"][2]
    if head_dim is None:
        raise instance.error("head_dim", "needs a value")
    if 2 * depth > head_dim:
        raise instance.error("tile", f"the depth, {depth}, is more than half of the head dim")
    for unsupported, what in [
        (not arch.startswith("gfx9"), f'{arch}; add arch = "gfx9" to the entry'),
        (not instance["aligned"], "unaligned rows"),
        (instance["scores"] == "bias", "a bias"),
        (head_dim > 128, f"head dim {head_dim}"),
    ]:
        if unsupported and instance["pipeline"] == "qr_async":
            raise instance.error("pipeline", f"qr_async does not serve {what}")


def attention_kernel(instance: Instance, arch: str) -> Kernel:
    check_attention(instance, arch)
    dtype, head_dim, rows = instance["dtype"], instance["head_dim"], instance["tile"][0]
    pipeline, scores = instance["pipeline"] or "qr", instance["scores"] or "plain"
    wave_rows = rows // 4 if arch.startswith("gfx9") else 16
    variant = cpp(DTYPES[dtype], f"Pipeline::{pipeline}", f"Scores::{scores}")
    shape = cpp(head_dim, alignment(instance), *instance["tile"], rows // wave_rows, wave_rows)
    name = f"ck_{arch}_{dtype}_d{head_dim}_{pipeline}_{tile_name(instance)}"
    name += f"_{scores}" * (scores != "plain") + "_unaligned" * (not instance["aligned"])
    entries = {name: f"Attention<AttentionSpec{{{variant}, {shape}}}>"}
    unit = f"attention_{dtype}_d{head_dim}_{rows}"
    return Kernel(name, instance, pipeline, entries, unit, scores)


def matmul_kernel(instance: Instance, arch: str) -> Kernel:
    for field in ("head_dim", "pipeline", "scores"):
        if instance[field] is not None:
            raise instance.error(field, "does not apply to matmul")
    dtype = instance["dtype"]
    name = f"ck_{arch}_{dtype}_matmul_{tile_name(instance)}"
    name += "_unaligned" * (not instance["aligned"])
    shape = cpp(alignment(instance), *instance["tile"], 32 if arch.startswith("gfx9") else 16)
    entries = {
        symbol: f"Matmul<MatmulSpec{{{DTYPES[dtype]}, {by_columns}, {shape}}}>"
        for symbol, by_columns in [(f"{name}_by_columns", "true"), (name, "false")]
    }
    return Kernel(name, instance, "compv3", entries, f"matmul_{dtype}")


def kernel_of(instance: Instance, arch: str) -> Kernel:
    rows, columns, depth = instance["tile"]
    if not {rows, columns} <= {64, 128} or depth not in (32, 64):
        expected = "64 or 128 rows and columns, and a depth of 32 or 64"
        raise instance.error("tile", f'expected {expected}, got "{tile_name(instance)}"')
    return (attention_kernel if instance["op"] == "attention" else matmul_kernel)(instance, arch)


def device_source(kernels: Sequence[Kernel]) -> str:
    lines = [f'#include "kernels/{kernels[0].op}_entry.hpp"', "using namespace fmha::ck;"]
    for kernel in kernels:
        for symbol, config in kernel.entries.items():
            lines.append(f"using Config_{symbol} = {config};")
            lines.append(f"FMHA_CK_ENTRY({symbol}, Config_{symbol})")
    return "\n".join(lines) + "\n"


def instance_records(k: Kernel) -> list[str]:
    lines, previous = [], "nullptr"
    for symbol, config in k.entries.items():
        code = cpp(f'{{fmha_code_{k.unit}, "{symbol}"}}', f"{config}::kThreads")
        rest = cpp(alignment(k.source), f"prepare_{k.op}<{config}>", f"Scores::{k.scores}")
        lines.append(f"static const Instance {symbol}{{{code}, {rest}, {previous}}};")
        previous = f"&{symbol}"
    return lines


def kernel_record(k: Kernel, arch: str) -> str:
    features = COMMON_FEATURES + FEATURES[k.scores] if k.op == "attention" else []
    mask = " | ".join(f"FMHA_{feature}" for feature in features) or "0"
    dtype, head_dim = DTYPES[k.source["dtype"]], k.source["head_dim"] or 0
    identity = cpp(f'"{k.name}"', f'"{arch}"', f"FMHA_OP_{k.op.upper()}", dtype)
    shape = cpp(head_dim, head_dim, mask, f"{{{cpp(*k.source['tile'])}}}", f'"{k.pipeline}"')
    return f"  {{{identity}, {shape}, rate_{k.op}, run_{k.op}, &{k.name}, 0}},"


def table_source(kernels: Sequence[Kernel], units: Sequence[str], arch: str) -> str:
    lines = [
        *(f'#include "kernels/{op}_arguments.hpp"' for op in sorted({k.op for k in kernels})),
        *(f'extern "C" const unsigned char fmha_code_{unit}[];' for unit in units),
        "namespace fmha::ck {",
        'EntryPoint make_bias_entry() { return {fmha_code_make_bias, "make_bias"}; }',
        "std::span<const fmha_kernel> kernels() {",
        *(line for kernel in kernels for line in instance_records(kernel)),
        "static const fmha_kernel table[] = {",
        *(kernel_record(kernel, arch) for kernel in kernels),
        "};\nreturn table;\n}\n}\n",
    ]
    return "\n".join(lines)


def embedding_source(units: Sequence[str], arch: str) -> str:
    lines = [".pushsection .rodata"]
    for unit in units:
        symbol = f"fmha_code_{unit}"
        lines += [f".globl {symbol}", f".hidden {symbol}", ".balign 4096", f"{symbol}:"]
        lines.append(f'.incbin "{arch}/{unit}.co"')
    return 'asm(R"(\n' + "\n".join([*lines, ".popsection"]) + '\n)");\n'


def generate(instances: Sequence[Instance], arch: str) -> Mapping[str, str]:
    wanted = [kernel_of(i, arch) for i in instances if arch.startswith(i["arch"] or "")]
    kernels = list({kernel.name: kernel for kernel in wanted}.values())
    if not kernels:
        raise ManifestError(f"{instances[0].origin}, field 'arch': no entry is for {arch}")
    units: dict[str, list[Kernel]] = {}
    for kernel in kernels:
        units.setdefault(kernel.unit, []).append(kernel)
    embedded = [*units, "make_bias"]
    return {
        **{f"{unit}.hip": device_source(members) for unit, members in units.items()},
        "table.host": table_source(kernels, embedded, arch),
        "code_objects.cpp": embedding_source(embedded, arch),
    }


if __name__ == "__main__":
    run_generator("ck", FIELDS, generate)
