"""The forward attention kernel that a manifest's entry stands for."""

from manifest import Field, Instance, one_of
from shared.operation import (
    DTYPES,
    Kernel,
    Operation,
    alignment,
    alignment_suffix,
    initialiser,
    is_gfx9,
    tile_name,
    tile_of,
)

FIELDS = {
    "head_dim": Field(one_of(64, 128, 256), None),
    "pipeline": Field(one_of("qr", "qr_async"), None),
    "scores": Field(one_of("plain", "bias", "alibi", "softcap"), None),
}


def check(instance: Instance, arch: str) -> None:
    head_dim, depth = instance["head_dim"], instance["tile"][2]
    if head_dim is None:
        raise instance.error("head_dim", "needs a value")
    if 2 * depth > head_dim:
        raise instance.error("tile", f"the depth, {depth}, is more than half of the head dim")
    for unsupported, what in [
        (not is_gfx9(arch), f'{arch}; add arch = "gfx9" to the entry'),
        (not instance["aligned"], "unaligned rows"),
        (instance["scores"] == "bias", "a bias"),
        (head_dim > 128, f"head dim {head_dim}"),
    ]:
        if unsupported and instance["pipeline"] == "qr_async":
            raise instance.error("pipeline", f"qr_async does not serve {what}")


def from_entry(instance: Instance, arch: str) -> Kernel:
    rows, keys, depth = tile_of(instance)
    check(instance, arch)
    dtype, head_dim = instance["dtype"], instance["head_dim"]
    pipeline, scores = instance["pipeline"] or "qr", instance["scores"] or "plain"
    spec = initialiser(
        "forward::Spec",
        dtype=DTYPES[dtype],
        pipeline=f"forward::Pipeline::{pipeline}",
        scores=f"Scores::{scores}",
        head_dim=head_dim,
        alignment=alignment(instance),
        rows=rows,
        keys=keys,
        depth=depth,
        wave_rows=rows // 4 if is_gfx9(arch) else 16,
    )
    name = f"ck_{arch}_{dtype}_d{head_dim}_{pipeline}_{tile_name(instance)}"
    name += f"_{scores}" * (scores != "plain") + alignment_suffix(instance)
    return Kernel(name, {name: f"forward::Config<{spec}>"}, f"forward_{dtype}_d{head_dim}_{rows}")


OPERATION = Operation("attention", from_entry, FIELDS)
