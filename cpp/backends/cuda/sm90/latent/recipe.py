"""Latent attention on Hopper, where v is a view of k."""

from manifest import Instance
from records import ELEMENTS, Function, Kernel, Recipe, attention_dtypes, require_16_bits
from schedule.functions import SCHEDULING
from split_kv.functions import PLAIN_FEATURES

SHARED_BYTES = 227 * 1024


def kernel(instance: Instance, arch: str) -> Kernel:
    require_16_bits(instance)
    dtype = instance["dtype"]
    attend = Function(
        name=f"{arch}_latent_{dtype}_d576v512_64x64",
        header="sm90/latent/kernel.cuh",
        body=f"sm90::latent::Kernel<{ELEMENTS[dtype]}>",
        threads=384,
        resident_blocks=1,
        shared_bytes=SHARED_BYTES,
    )
    return Kernel(
        name=attend.name,
        dtype=dtype,
        dtypes=attention_dtypes(dtype, wide_out=True),
        features=(*PLAIN_FEATURES, "PAGED", "WIDE_OUT", "BATCH_INVARIANT"),
        head_dim=576,
        head_dim_v=512,
        tile=(64, 64, 576),
        pipeline="qr_async",
        functions=(*SCHEDULING, attend),
    )


UNUSED_FIELDS = ("head_dim", "head_dim_v", "tile", "pipeline", "stages", "options", "dropout")
RECIPES = [
    Recipe(family="latent", op="attention", archs=("sm90",), kernel=kernel, refuses=UNUSED_FIELDS)
]
