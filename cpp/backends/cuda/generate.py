"""Writes one source file for each GPU function in the manifest, and the table of kernels."""

import importlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from manifest import Field, Instance, one_of, run_generator, sizes
from records import ARCHS, DTYPES, BuiltIn, Function, Kernel, Recipe, initialiser

# Each recipe, with the namespace of its folder.
RECIPES: list[tuple[Recipe | BuiltIn, str]] = [
    (recipe, f"{family}::{operation}")
    for *_, family, operation, _ in sorted(
        p.parts for p in Path(__file__).parent.glob("*/*/recipe.py")
    )
    for recipe in importlib.import_module(f"{family}.{operation}.recipe").RECIPES
]
BY_ENTRY = {(r.family, r.op): (r, host) for r, host in RECIPES if isinstance(r, Recipe)}


def head_dim(value: object) -> int:
    if type(value) is not int or not 1 <= value <= 1024:
        raise ValueError("a head dim from 1 to 1024")
    return value


FIELDS = {
    "family": Field(one_of(*sorted({family for family, _ in BY_ENTRY}))),
    "op": Field(one_of(*sorted({op for _, op in BY_ENTRY})), "attention"),
    "arch": Field(one_of(*ARCHS), None),
    "dtype": Field(one_of(*DTYPES)),
    "head_dim": Field(head_dim, None),
    "head_dim_v": Field(head_dim, None),
    "tile": Field(sizes(3), None),
    "pipeline": Field(one_of("qr", "qr_async"), None),
    "stages": Field(one_of(1, 2, 3, 4, 5, 6), None),
    "options": Field(one_of(False, True, "softcap", "alibi", "bias"), None),
    "dropout": Field(one_of(False, True), None),
    "unaligned": Field(one_of(False, True), None),
    "serving": Field(one_of(False, True), None),
    "narrow": Field(one_of(False, True), None),
    "sparse": Field(one_of(False, True), None),
}


class Row(NamedTuple):
    """A kernel in the table."""

    kernel: Kernel
    op: str
    host: str  # the namespace of its `rate` and `launch`


def listed_rows(instances: Sequence[Instance], arch: str) -> list[Row]:
    rows: dict[str, Row] = {}
    for instance in instances:
        family, op = instance["family"], instance["op"]
        if instance["arch"] not in (None, arch):
            continue
        if (family, op) not in BY_ENTRY:
            raise instance.error("op", f"the {family} family has no {op}")
        recipe, host = BY_ENTRY[family, op]
        special = [
            "unaligned",
            "serving",
            "narrow",
            *["options"] * isinstance(instance["options"], str),
        ]
        for field in [*recipe.refuses, *(x for x in special if x not in recipe.special_forms)]:
            if instance[field]:
                raise instance.error(field, f"{op} in the {family} family has no such choice")
        if instance["sparse"] is not None and "sparse" not in recipe.special_forms:
            raise instance.error("sparse", f"{op} in the {family} family has no such choice")
        if arch in recipe.archs:
            kernel = recipe.kernel(instance, arch)
            row = Row(kernel, op, f"{host}::{kernel.variant}" if kernel.variant else host)
            if rows.setdefault(row.kernel.name, row) != row:
                raise instance.error("family", f"another entry is also named {row.kernel.name}")
    if not rows:
        raise instances[0].error("family", f"no entry is for {arch}")
    return list(rows.values())


def built_in_rows(arch: str) -> list[Row]:
    built_ins = [(recipe, host) for recipe, host in RECIPES if isinstance(recipe, BuiltIn)]
    return [Row(kernel, r.op, host) for r, host in built_ins for kernel in r.kernels(arch)]


def braces(values: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, values)) + "}"


def device_source(f: Function) -> str:
    bounds = f"{f.threads}, {f.resident_blocks}" if f.resident_blocks else f.threads
    return f"""#include "{f.header}"

namespace fmha::cuda {{
using Body = {f.body};
static_assert(Body::kSharedBytes <= {f.shared_bytes});
template <class Params> Params parameter_of(void (*)(const Params&));
extern "C" __global__ void __launch_bounds__({bounds})
{f.name}(const __grid_constant__ decltype(parameter_of(Body::run)) params) {{ Body::run(params); }}
}}
"""


def dtypes_of(row: Row) -> Iterator[str]:
    """Assignments, which unlike designators may come in any order."""
    yield f"static constexpr auto dtypes_{row.kernel.name} = [] {{"
    yield f"  fmha_{row.op}_dtypes taken{{}};"
    for operand, dtypes in row.kernel.dtypes.items():
        yield f"  taken.{operand} = only({', '.join(f'FMHA_{dtype}' for dtype in dtypes)});"
    yield "  return taken;"
    yield "}();"


def record(row: Row, arch: str) -> str:
    k = row.kernel
    return initialiser(
        name=f'"{k.name}"',
        arch=f'"{arch}"',
        op=f"FMHA_OP_{row.op.upper()}",
        dtype=f"FMHA_{DTYPES[k.dtype]}",
        dtypes=f"&dtypes_{k.name}",
        head_dim=k.head_dim,
        head_dim_v=k.head_dim_v,
        features=" | ".join(f"FMHA_{feature}" for feature in k.features) or 0,
        tile=braces(k.tile),
        pipeline=f'"{k.pipeline}"',
        rate=f"{row.host}::rate",
        launch=f"{row.host}::launch",
        instance=f"functions_{k.name}",
        writes_to_host=k.writes_to_host,
    )


def table(rows: Sequence[Row], functions: Iterable[Function], arch: str) -> Iterator[str]:
    yield '#include "host/kernels.hpp"'
    yield "namespace fmha::cuda {"
    for f in functions:
        sparse = f"&function_{f.sparse_form.name}" if f.sparse_form else "nullptr"
        yield f"FMHA_EMBED({f.name}, {f.threads}, {f.resident_blocks}, {f.shared_bytes}, {sparse});"
    for host in dict.fromkeys(row.host for row in rows):
        yield f"namespace {host} {{ RateKernel rate; LaunchKernel launch; }}"
    for row in rows:
        used = braces([*(f"&function_{f.name}" for f in row.kernel.functions), "nullptr"])
        yield f"static Function* const functions_{row.kernel.name}[] = {used};"
        yield from dtypes_of(row)
    yield "static const fmha_kernel table[] = {"
    yield from (f"{record(row, arch)}," for row in rows)
    yield "};"
    yield "std::span<const fmha_kernel> kernels() { return table; }"
    yield "}\n"


def generate(instances: Sequence[Instance], arch: str) -> dict[str, str]:
    rows = listed_rows(instances, arch) + built_in_rows(arch)
    listed = [f for row in rows for f in row.kernel.functions]
    functions = {f.name: f for first in listed for f in (first.sparse_form, first) if f}
    return {
        **{f"{name}.cu": device_source(function) for name, function in functions.items()},
        "kernels.cpp": "\n".join(table(rows, functions.values(), arch)),
    }


if __name__ == "__main__":
    run_generator("cuda", FIELDS, generate)
