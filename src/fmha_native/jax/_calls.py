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

_Outline: Any = jax.ShapeDtypeStruct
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


def forward(settings: Settings, arrays: Arrays) -> Arrays:
    q, dtype = arrays["q"], settings.out_dtype
    results = {"out": _Outline((*q.shape[:3], arrays["v"].shape[3]), dtype)}
    if settings.return_lse:
        batch, heads, rows = (q.shape[axis] for axis in _heads_first(settings.layout))
        results["lse"] = _Outline((batch, heads, rows), jnp.promote_types(dtype, jnp.float32))
    named = {"kernel": str(settings.kernel)} if settings.kernel else {}
    return _call("attention", settings, arrays, results, **named)


def backward(settings: Settings, wanted: tuple[str, ...], arrays: Arrays) -> Arrays:
    results = {f"d{x}": _Outline(arrays[x].shape, arrays[x].dtype) for x in wanted}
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


def _heads_first(layout: str) -> tuple[int, int, int]:
    return (0, 2, 1) if layout == "bshd" else (0, 1, 2)


def _call(
    operation: str, settings: Settings, arrays: Arrays, results: dict[str, Any], **others: Any
) -> Arrays:
    numbers = {
        name: np.float64(x) if isinstance(x, float) else np.int64(x) for name, x in settings.numbers
    }
    found = jax.ffi.ffi_call(_TARGET, list(results.values()))(
        *arrays.values(),
        operation=operation,
        operands=" ".join([*arrays, *results]),
        layout=settings.layout,
        **numbers,
        **others,
    )
    return varying_as(dict(zip(results, found, strict=True)), arrays)
