"""The drop-in function on DTensors. Each rank attends over its own sequences and heads."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from ._attend import attend, later_seed

_BATCH, _HEADS = 0, 1


def attend_sharded(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    grouped: bool,
    **options: Any,
) -> Tensor:
    """The query's placements decide, and the other arguments are redistributed to suit."""
    if not (isinstance(query, DTensor) and isinstance(key, DTensor) and isinstance(value, DTensor)):
        raise TypeError(
            "only some of the tensors are DTensors; expected query, key and value to be"
        )
    if not query.ndim == key.ndim == value.ndim == 4:
        raise NotImplementedError(
            f"query, key and value are DTensors of {query.ndim}, {key.ndim} and {value.ndim} axes; "
            "expected 4"
        )
    mesh, arguments = query.device_mesh, [query, key, value]
    if attn_mask is not None:
        mask = attn_mask if isinstance(attn_mask, DTensor) else DTensor.from_local(attn_mask, mesh)
        arguments.append(mask.view(*[1] * (4 - mask.ndim), *mask.shape))  # type: ignore[arg-type]
    if any(x.device_mesh != mesh for x in arguments):
        raise ValueError("the DTensors are on different device meshes; expected one")
    axes = _sharded_axes(arguments)
    if "seed" in options:
        heads = query.shape[0] * query.shape[1]
        options["seed"] = later_seed(options["seed"], _shard_number(mesh, axes), heads)
    q, k, v, *mask_if_any = (_local(x, axes) for x in arguments)
    out = attend(q, k, v, mask_if_any[0] if mask_if_any else None, grouped, **options)
    return DTensor.from_local(out, mesh, [Replicate() if x is None else Shard(x) for x in axes])


def _sharded_axes(arguments: list[DTensor]) -> list[int | None]:
    """For each axis of the mesh. Shards must be equal, or a group's heads could lose their keys."""
    query, shards = arguments[0], {_BATCH: 1, _HEADS: 1}
    axes: list[int | None] = []
    for placement, ranks in zip(query.placements, query.device_mesh.shape, strict=True):
        axis = placement.dim if type(placement) is Shard and placement.dim in shards else None
        if axis is not None:
            sizes = [query.shape[axis], *(x.shape[axis] for x in arguments if x.shape[axis] != 1)]
            if any(size % (shards[axis] * ranks) for size in sizes):
                axis = None
            else:
                shards[axis] *= ranks
        axes.append(axis)
    return axes


def _local(tensor: DTensor, axes: list[int | None]) -> Tensor:
    """Along an axis that it broadcasts, every rank has it whole, and a part of its gradient."""
    placements: list[Placement] = []
    of_gradient: list[Placement] = []
    for axis in axes:
        if axis is not None and tensor.shape[axis] > 1:
            placements.append(Shard(axis))
            of_gradient.append(Shard(axis))
        else:
            placements.append(Replicate())
            of_gradient.append(Replicate() if axis is None else Partial())
    return tensor.redistribute(placements=placements).to_local(grad_placements=of_gradient)


def _shard_number(mesh: Any, axes: list[int | None]) -> int:
    number = 0
    for axis, place, ranks in zip(axes, mesh.get_coordinate(), mesh.shape, strict=True):
        number = number if axis is None else number * ranks + place
    return number
