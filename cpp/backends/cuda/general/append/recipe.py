"""The append kernels: one that computes in float32, and one in float64."""

from records import DTYPES, EIGHT_BITS, ELEMENTS, FLOATS, INDICES, BuiltIn, Function, Kernel

FEATURES = ("BATCH_MODE", "GROUP_MODE", "PAGED", "ROTARY", "WRITE_SCALES")


def kernel(arch: str, dtype: str, widths: tuple[int, ...]) -> Kernel:
    floats = FLOATS[: FLOATS.index(DTYPES[dtype]) + 1]
    functions = [
        Function(
            name=f"general_append_{dtype}_x{width}",
            header="general/append/kernel.cuh",
            body=f"general::append::Kernel<{ELEMENTS[dtype]}, {width}>",
            threads=128,
        )
        for width in widths
    ]
    return Kernel(
        name=f"{arch}_general_append_{dtype}",
        dtype=dtype,
        dtypes={
            **dict.fromkeys(("k", "v", "q", "rotated"), floats),
            **dict.fromkeys(("k_cache", "v_cache"), floats + EIGHT_BITS),
            **dict.fromkeys(("k_scale", "v_scale"), ("FLOAT32",)),
            **dict.fromkeys(("cos", "sin"), FLOATS),
            **dict.fromkeys(("at", "positions", "seqstart", "page_table"), INDICES),
        },
        features=FEATURES,
        head_dim=1024,
        head_dim_v=1024,
        tile=(0, 0, 0),
        pipeline="",
        functions=functions,
        writes_to_host=True,
    )


def kernels(arch: str) -> list[Kernel]:
    return [kernel(arch, "fp32", widths=(1, 8)), kernel(arch, "fp64", widths=(1,))]


RECIPES = [BuiltIn(op="append", kernels=kernels)]
