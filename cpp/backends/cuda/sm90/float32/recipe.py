"""float32 attention on Hopper's tensor cores."""

from manifest import Instance
from records import Function, Kernel, Recipe, attention_dtypes
from sparse.functions import with_sparse_form
from split_kv.functions import ALL_FEATURES, functions

KEYS, PART_BYTES = 64, 3 * 2
SPREAD_DIM = 1024  # over a cluster of up to eight blocks
WARP_SCORE_BYTES = 16 * KEYS * 4


def kernel(instance: Instance, arch: str) -> Kernel:
    if instance["dtype"] != "fp32":
        raise instance.error("dtype", 'this family takes "fp32"')
    if (dim := instance["head_dim"]) not in (64, 128, 256, SPREAD_DIM):
        raise instance.error("head_dim", f"expected 64, 128, 256 or {SPREAD_DIM}")
    if instance["tile"] and (dim, instance["tile"]) != (64, (64, KEYS, 64)):
        raise instance.error("tile", 'the only choice is "64x64x64", with head_dim = 64')
    spreads, chunk = dim == SPREAD_DIM, min(dim, 128)
    chunks, groups = 1 if spreads else dim // chunk, 1 if instance["tile"] else 2
    rows = 64 * groups // chunks
    scores = 8 * WARP_SCORE_BYTES + 1536 * spreads if dim > chunk else 512

    def form(sparse: bool) -> Function:
        return Function(
            name=f"{arch}_fp32_d{dim}_{rows}x{KEYS}",
            header="sm90/float32/kernel.cuh",
            body=f"sm90::float32::Kernel<{chunk}, {chunks}, {groups}, {spreads:d}, {sparse:d}>",
            threads=128 * groups,
            # Small blocks hide each other's start and end, most of a short sequence's time.
            resident_blocks=3 if groups == 1 else 1,
            shared_bytes=(groups + 2) * KEYS * chunk * PART_BYTES + scores + 256,
        )

    attend = with_sparse_form(form)
    return Kernel(
        name=attend.name,
        dtype="fp32",
        dtypes=attention_dtypes("fp32"),
        features=ALL_FEATURES,
        head_dim=dim,
        head_dim_v=dim,
        tile=(rows, KEYS, chunk * chunks),
        pipeline="qr",
        functions=functions(attend, "fp32"),
    )


UNUSED_FIELDS = ("head_dim_v", "pipeline", "stages", "options", "dropout")
RECIPES = [
    Recipe(family="float32", op="attention", archs=("sm90",), kernel=kernel, refuses=UNUSED_FIELDS)
]
