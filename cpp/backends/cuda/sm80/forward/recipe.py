"""Attention on mma.sync and cp.async, which every card from Ampere on can run.

The `decode` family is the same kernel with a tile of 16 rows, whose warps share out the keys.
"""

from dataclasses import dataclass, replace

from manifest import Instance
from records import (
    EIGHT_BITS,
    ELEMENTS,
    Function,
    Kernel,
    Recipe,
    attention_dtypes,
    initialiser,
    narrow_features,
    over_narrow_caches,
    require_16_bits,
)
from schedule.functions import SCHEDULING
from sm80.shared.parts import MULTIPROCESSOR_BYTES, tile_bytes
from sparse.functions import with_sparse_form
from split_kv.functions import OPTIONS, PLAIN_FEATURES, functions

# Shared memory for a block on the smallest card that a library serves, less the kernel's own.
BLOCK_BYTES = {"sm80": 99 * 1024 - 256, "sm90": 227 * 1024 - 256}
WIDEST = {"mma": (256, 256), "decode": (576, 512)}
DECODE_ROWS = 16


@dataclass(frozen=True, kw_only=True)
class Form:
    """All that sets one function apart."""

    dtype: str
    dim: int
    dim_v: int
    rows: int
    keys: int
    stages: int
    options: bool = True
    dropout: bool = False
    narrow: bool = False
    scheduled: bool = False

    def name(self, dtype: str) -> str:
        label = "decode" if self.rows == DECODE_ROWS else "mma"
        dims = f"d{self.dim}" + f"v{self.dim_v}" * (self.dim != self.dim_v)
        name = f"{label}_{dtype}_{dims}_{self.rows}x{self.keys}_s{self.stages}"
        name += "_options" * (self.options and label == "mma" and not self.scheduled)
        return (
            name + "_dropout" * self.dropout + "_narrow" * self.narrow + "_serving" * self.scheduled
        )

    @property
    def warps(self) -> int:
        """A warp takes 32 rows if their scores and output fit in its registers, or else 16."""
        return 8 if self.rows == 128 and (self.options or self.keys + self.dim_v > 192) else 4

    @property
    def parts(self) -> int:
        return 2 if self.dim_v > 256 else 1

    @property
    def shared_bytes(self) -> int:
        stage = sum(tile_bytes(self.keys, n >> self.narrow) for n in (self.dim, self.dim_v))
        scales = 4 * (2 * self.stages * self.keys + self.rows) * self.narrow
        working = tile_bytes(self.rows, self.dim) + self.stages * stage + scales
        results = self.warps * (64 * self.dim_v // self.parts + 128) * (self.rows == DECODE_ROWS)
        return max(working, results)

    def resident_blocks(self, arch: str) -> int:
        # While one decode block starts or ends, the others keep the memory busy.
        most = 8 // self.warps if self.rows > DECODE_ROWS or self.dim_v > 128 else 4
        if (self.rows, self.keys, self.stages) == (64, 64, 1) and not (
            self.options or self.dropout
        ):
            widest = max(self.dim, self.dim_v)
            most = 4 if widest <= 64 else 3 if widest <= 128 else 2
        if self.narrow and self.rows == 64 and max(self.dim, self.dim_v) <= 128:
            most = 3
        return max(1, min(MULTIPROCESSOR_BYTES[arch] // (self.shared_bytes + 1280), most))


def function(instance: Instance, arch: str, form: Form) -> Function:
    if form.shared_bytes > BLOCK_BYTES[arch]:
        problem = f"needs {form.shared_bytes} bytes of shared memory, and {arch} has "
        raise instance.error("tile", problem + str(BLOCK_BYTES[arch]))

    def build(sparse: bool) -> Function:
        shape = initialiser(
            d=form.dim,
            dv=form.dim_v,
            rows=form.rows,
            keys=form.keys,
            warps=form.warps,
            parts=form.parts,
            stages=form.stages,
            options=form.options,
            dropout=form.dropout,
            eight_bit=form.narrow,
            scheduled=form.scheduled,
            sparse=sparse,
        )
        # Over 8 bits the products are in float16, so one function serves every q.
        products = "fp16" if form.narrow else form.dtype
        return Function(
            name=form.name(products),
            header="sm80/forward/kernel.cuh",
            body=f"sm80::forward::Kernel<{ELEMENTS[products]}, sm80::forward::Shape{shape}>",
            threads=32 * form.warps,
            resident_blocks=form.resident_blocks(arch),
            shared_bytes=form.shared_bytes,
        )

    return with_sparse_form(build, form.options)


def scheduled_decode(instance: Instance, arch: str, dim: int, dim_v: int, narrow: bool) -> Function:
    """The function that takes the sequences with few rows, in a `serving` kernel."""
    form = Form(
        dtype=instance["dtype"],
        dim=dim,
        dim_v=dim_v,
        rows=DECODE_ROWS,
        keys=128 if max(dim, dim_v) >> narrow <= 64 else 64,
        stages=1,
        narrow=narrow,
        scheduled=True,
    )
    return function(instance, arch, form)


def head_dims(instance: Instance, widest: tuple[int, int]) -> tuple[int, int]:
    dim, step = instance["head_dim"], 64 if instance["narrow"] else 32
    dims = {"head_dim": dim, "head_dim_v": instance["head_dim_v"] or dim}
    for (field, value), most in zip(dims.items(), widest, strict=True):
        if not value or value % step or value > most:
            raise instance.error(field, f"expected a multiple of {step}, up to {most}")
    return dim, dims["head_dim_v"]


def attention(
    instance: Instance, arch: str, label: str, default_tile: tuple[int, int], options: bool
) -> Kernel:
    dtype, narrow, serving = instance["dtype"], bool(instance["narrow"]), bool(instance["serving"])
    if not (narrow and dtype == "fp8"):
        require_16_bits(instance)
    if instance["dropout"] and (narrow or serving):
        raise instance.error("dropout", "narrow and serving kernels have no such form")
    dim, dim_v = head_dims(instance, WIDEST[label])
    rows, keys = (instance["tile"] or default_tile)[:2]
    form = Form(
        dtype=dtype,
        dim=dim,
        dim_v=dim_v,
        rows=rows,
        keys=keys,
        stages=instance["stages"] or (2 if instance["pipeline"] == "qr_async" else 1),
        options=options or narrow or serving,
        dropout=bool(instance["dropout"]),
        narrow=narrow,
        scheduled=serving,
    )
    attend = function(instance, arch, form)
    used = (*SCHEDULING, attend) if serving else functions(attend, dtype)
    if serving and rows > DECODE_ROWS:
        used += (scheduled_decode(instance, arch, dim, dim_v, narrow),)
    features = PLAIN_FEATURES + OPTIONS * form.options + ("DROPOUT",) * form.dropout
    features += narrow_features(dtype) if narrow else ("WIDE_OUT",) * form.options
    return Kernel(
        name=f"{arch}_{form.name(dtype)}",
        dtype=dtype,
        dtypes=over_narrow_caches(dtype, EIGHT_BITS)
        if narrow
        else attention_dtypes(dtype, form.options),
        head_dim=dim,
        head_dim_v=dim_v,
        tile=(rows, keys, dim),
        pipeline="qr" if form.stages == 1 else "qr_async",
        functions=used,
        features=features + ("BATCH_INVARIANT",) * serving,
        variant="serving" * serving,
    )


def many_rows(instance: Instance, arch: str) -> Kernel:
    tile = instance["tile"]
    if tile and (tile[0] not in (64, 128) or tile[1] not in (32, 64, 128)):
        raise instance.error("tile", "expected 64 or 128 rows by 32, 64 or 128 keys")
    options = bool(instance["options"])
    return attention(instance, arch, "mma", default_tile=(64, 64), options=options)


def decode(instance: Instance, arch: str) -> Kernel:
    _, dim_v = head_dims(instance, WIDEST["decode"])
    if dim_v > 256 and dim_v % 128:
        raise instance.error("head_dim_v", "above 256, expected 384 or 512")
    # Wide values would overfill a warp's registers, so two warps share them, and the same keys.
    keys = (32, 64) if dim_v > 256 else (64, 128)
    if instance["tile"] and instance["tile"][:2] not in ((16, keys[0]), (16, keys[1])):
        raise instance.error("tile", "a decode tile is 16 rows by {} or {} keys".format(*keys))
    kernel = attention(instance, arch, "decode", default_tile=(16, keys[0]), options=True)
    # Its stores are too narrow to use the bus well, but they are few.
    return replace(kernel, writes_to_host=not instance["serving"])


RECIPES = [
    Recipe(family="sm80", op="attention", kernel=many_rows, special_forms=("narrow", "serving")),
    Recipe(
        family="decode",
        op="attention",
        kernel=decode,
        refuses=("dropout",),
        special_forms=("narrow", "serving"),
    ),
]
