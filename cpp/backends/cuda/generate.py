"""Writes one source file for each GPU function in the manifest, and the table of kernels."""

import importlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from manifest import Field, Instance, one_of, run_generator, sizes
from records import DTYPES, Function, Kernel

FAMILIES = {
    path.parent.name: importlib.import_module(f"{path.parent.name}.family")
    for path in sorted(Path(__file__).parent.glob("*/family.py"))
}


def head_dim(value: object) -> int:
    if type(value) is not int or not 1 <= value <= 1024:
        raise ValueError("a head dim from 1 to 1024")
    return value


FIELDS = {
    "family": Field(one_of(*FAMILIES)),
    "op": Field(one_of("attention", "matmul"), "attention"),
    "arch": Field(one_of("sm80", "sm90"), None),
    "dtype": Field(one_of(*DTYPES)),
    "head_dim": Field(head_dim, None),
    "head_dim_v": Field(head_dim, None),
    "tile": Field(sizes(3), None),
    "pipeline": Field(one_of("qr", "qr_async"), None),
    "stages": Field(one_of(1, 2, 3, 4, 5, 6), None),
    "options": Field(one_of(False, True), None),
}
for family in FAMILIES.values():
    FIELDS |= family.FIELDS


def braces(values: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, values)) + "}"


def device_source(function: Function) -> str:
    return f'#include "{function.header}"\n\nnamespace fmha::cuda {{\n{function.definition}\n}}\n'


def table(kernels: Sequence[Kernel], functions: Iterable[str], arch: str) -> str:
    lines = ['#include "host/kernels.hpp"', "namespace fmha::cuda {"]
    lines += [f"FMHA_EMBED({name});" for name in functions]
    for host in dict.fromkeys(kernel.host for kernel in kernels):
        lines.append(f"namespace {host} {{ RateKernel rate; LaunchKernel launch; }}")
    records = []
    for k in kernels:
        used = braces(f"&function_{function.name}" for function in k.functions)
        lines.append(f"static const Instance instance_{k.name}{{{used}, {braces(k.config)}}};")
        identity = [f'"{k.name}"', f'"{arch}"', k.op, DTYPES[k.dtype], k.head_dim, k.head_dim_v]
        shape = [k.features, braces(k.tile), f'"{k.pipeline}"']
        code = [f"{k.host}::rate", f"{k.host}::launch", f"&instance_{k.name}"]
        records.append(braces([*identity, *shape, *code, int(k.writes_to_host)]) + ",")
    lines += ["static const fmha_kernel table[] = {", *records, "{}};"]
    lines.append(f"std::span<const fmha_kernel> kernels() {{ return {{table, {len(kernels)}}}; }}")
    return "\n".join([*lines, "}", ""])


def generate(instances: Sequence[Instance], arch: str) -> dict[str, str]:
    kernels: dict[str, Kernel] = {}
    sources: dict[str, None] = {}
    for instance in instances:
        family = FAMILIES[instance["family"]]
        if arch in family.ARCHS and instance["arch"] in (None, arch):
            kernel = family.kernel(instance, arch)
            if kernels.setdefault(kernel.name, kernel) != kernel:
                raise instance.error("family", f"another entry is also named {kernel.name}")
            sources |= dict.fromkeys(family.SOURCES)
    if not kernels:
        raise instances[0].error("family", f"no entry is for {arch}")
    functions = {f.name: f for kernel in kernels.values() for f in kernel.functions}
    return {
        **{f"{name}.cu": device_source(function) for name, function in functions.items()},
        "kernels.cpp": table(list(kernels.values()), functions, arch),
        "sources.cmake": f"set(family_sources {' '.join(sources)})\n",
    }


if __name__ == "__main__":
    run_generator("cuda", FIELDS, generate)
