"""The merge kernels: one that sums in float32, and one that sums in float64."""

from records import DTYPES, ELEMENTS, BuiltIn, Function, Kernel


def kernel(arch: str, dtype: str, widths: tuple[int, ...], lses: tuple[str, ...]) -> Kernel:
    """`widths` are the channels that a thread takes in each function, as launch.cpp lists them."""
    values = (DTYPES["fp16"], DTYPES["bf16"], *lses)
    functions = [
        Function(
            name=f"general_merge_{dtype}_x{width}",
            header="general/merge/kernel.cuh",
            body=f"general::merge::Kernel<{ELEMENTS[dtype]}, {width}>",
            threads=256,
        )
        for width in widths
    ]
    return Kernel(
        name=f"{arch}_general_merge_{dtype}",
        dtype=dtype,
        dtypes={"outs": values, "lses": lses, "out": values, "lse": lses},
        head_dim_v=1024,
        tile=(0, 0, 0),
        pipeline="",
        functions=functions,
    )


def kernels(arch: str) -> list[Kernel]:
    return [
        kernel(arch, "fp32", widths=(1, 4, 8), lses=("FLOAT32",)),
        kernel(arch, "fp64", widths=(1, 2), lses=("FLOAT32", "FLOAT64")),
    ]


RECIPES = [BuiltIn(op="merge", kernels=kernels)]
