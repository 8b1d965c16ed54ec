"""Both passes as calls of the compiled handler."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._binding.xla import handlers

_TARGET = "fmha_native"
for _platform, _handler in handlers().items():
    jax.ffi.register_ffi_target(_TARGET, _handler, platform=_platform)

# By their names in the operation's table. q, k and v have four axes.
Arrays = dict[str, jax.Array]


class Settings(NamedTuple):
    """All of a call that is fixed when it is traced."""

    numbers: tuple[tuple[str, int | float], ...]  # by the handler's names
    layout: str
    out_dtype: np.dtype[Any]
    return_lse: bool
    deterministic: bool
    kernel: str | None  # of the forward pass


class _Outline(NamedTuple):
    """Of a result."""

    shape: tuple[int, ...]
    dtype: Any
    split: tuple[Any, ...]  # over a mesh's explicit axes


def forward(settings: Settings, arrays: Arrays) -> Arrays:
    q, dtype = _outline_of(arrays["q"]), settings.out_dtype
    results = {"out": _Outline((*q.shape[:3], arrays["v"].shape[3]), dtype, q.split)}
    if settings.return_lse:
        axes = (0, 2, 1) if settings.layout == "bshd" else (0, 1, 2)
        shape, split = (tuple(x[axis] for axis in axes) for x in (q.shape, q.split))
        results["lse"] = _Outline(shape, jnp.promote_types(dtype, jnp.float32), split)
    named = {"kernel": str(settings.kernel)} if settings.kernel else {}
    return _call("attention", settings, arrays, results, **named)


def backward(settings: Settings, wanted: tuple[str, ...], arrays: Arrays) -> Arrays:
    results = {f"d{name}": _outline_of(arrays[name]) for name in wanted}
    flag = np.int64(settings.deterministic)
    found = _call("attention_backward", settings, arrays, results, deterministic=flag)
    return {name: found[f"d{name}"] for name in wanted}


def varying_as(arrays: Arrays, others: Arrays) -> Arrays:
    """Under `shard_map`, says that each array differs along every mesh axis that any other does."""

    def axes(x: jax.Array) -> set[Any]:
        return set(jax.typeof(x).manual_axis_type.varying)

    every = set().union(*map(axes, others.values()))
    return {
        name: jax.lax.pcast(x, tuple(missing), to="varying") if (missing := every - axes(x)) else x
        for name, x in arrays.items()
    }


def _outline_of(array: jax.Array) -> _Outline:
    return _Outline(array.shape, array.dtype, tuple(jax.typeof(array).sharding.spec))


def _split_as(array: jax.Array, split: tuple[Any, ...], mesh: Any) -> jax.Array:
    if not any((*split, *_outline_of(array).split)):
        return array
    return jax.reshard(array, jax.NamedSharding(mesh, jax.P(*split)))  # type: ignore[no-any-return, no-untyped-call]


def _call(
    operation: str, settings: Settings, arrays: Arrays, results: dict[str, _Outline], **others: Any
) -> Arrays:
    numbers = {
        name: np.float64(x) if isinstance(x, float) else np.int64(x) for name, x in settings.numbers
    }
    meshes = [jax.typeof(x).sharding.mesh for x in arrays.values() if any(_outline_of(x).split)]
    mesh = next(iter(meshes), None)
    types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in results.values()]  # type: ignore[no-untyped-call]
    found = jax.ffi.ffi_call(_TARGET, types)(
        *(_split_as(x, (), mesh) for x in arrays.values()),
        operation=operation,
        operands=" ".join([*arrays, *results]),
        layout=settings.layout,
        **numbers,
        **others,
    )
    named = zip(results, found, strict=True)
    return varying_as({x: _split_as(y, results[x].split, mesh) for x, y in named}, arrays)
