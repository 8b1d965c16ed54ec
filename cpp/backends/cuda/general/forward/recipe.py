"""The attention kernels that take whatever the others decline."""

from manifest import Instance
from records import (
    DTYPES,
    EIGHT_BITS,
    ELEMENTS,
    Function,
    Kernel,
    Recipe,
    attention_dtypes,
    narrow_features,
    over_narrow_caches,
)
from sparse.functions import with_sparse_form
from split_kv.functions import ALL_FEATURES, functions

THREADS = 256
OUTPUTS_PER_BLOCK = 64 * THREADS  # what the registers hold


def kernel(instance: Instance, arch: str) -> Kernel:
    dtype, tile = instance["dtype"], instance["tile"] or (16, 64, 64)
    rows = tile[0]
    if rows not in (16, 32, 64) or tile[1:] != (64, 64):
        raise instance.error("tile", 'expected "16x64x64", "32x64x64" or "64x64x64"')
    widest = OUTPUTS_PER_BLOCK // rows
    dim_v = instance["head_dim_v"] or widest
    if dim_v > widest:
        raise instance.error("head_dim_v", f"a tile of {rows} rows holds at most {widest}")
    narrow = bool(instance["narrow"])
    if dtype == ("fp64" if narrow else "fp8"):
        raise instance.error("dtype", '"fp8" needs narrow = true, and "fp64" has no such form')
    # One function reads each array in its own dtype, so a float32 output is its work too.
    arithmetic = "fp32" if narrow else dtype
    caches = (*EIGHT_BITS, *(("FLOAT16", "BFLOAT16") if dtype == "fp32" else (DTYPES[dtype],)))
    suffix = f"v{dim_v}_{rows}x64" + "_narrow" * narrow
    real, resident = (8, 1) if dtype == "fp64" else (4, 2)

    def form(sparse: bool) -> Function:
        choices = f"{ELEMENTS[arithmetic]}, {rows}, {dim_v}, {narrow:d}, {sparse:d}"
        return Function(
            name=f"general_{arithmetic}_{suffix}",
            header="general/forward/kernel.cuh",
            body=f"general::forward::Kernel<{choices}>",
            threads=THREADS,
            resident_blocks=resident,
            shared_bytes=(rows + 64) * (64 * real + 16) + (rows + 128) * 12 + rows * real,
        )

    return Kernel(
        name=f"{arch}_general_{dtype}_{suffix}",
        dtype=dtype,
        dtypes=over_narrow_caches(dtype, caches) if narrow else attention_dtypes(dtype),
        features=ALL_FEATURES + narrow_features(dtype) * narrow,
        head_dim=1024,
        head_dim_v=dim_v,
        tile=tile,
        pipeline="qr",
        functions=functions(with_sparse_form(form), arithmetic),
    )


RECIPES = [Recipe(family="general", op="attention", kernel=kernel, special_forms=("narrow",))]
