"""A pass under `jax.vmap`: one call over a larger batch where that means the same."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ._calls import Arrays

# The arrays that may have a batch axis, and their rank with it.
_RANKS = dict.fromkeys(("q", "k", "v", "out", "dout", "mask", "bias"), 4)
_RANKS |= dict.fromkeys(("q_scale", "k_scale", "v_scale"), 4)
_RANKS |= dict.fromkeys(("q_eff_lens", "kv_eff_lens", "q_offset"), 1)
_RANKS |= {"lse": 3, "dlse": 3, "key_ranges": 5, "alibi_slopes": 2}
# These serve every sequence as they are, if their batch axis has one entry.
_BROADCAST = {"mask", "bias", "key_ranges", "alibi_slopes", "q_scale", "k_scale", "v_scale"}


def batchable(run: Callable[[Arrays], Arrays], wanted: tuple[str, ...] = ()) -> Any:
    """`wanted` names the arrays whose gradients are the results."""
    function = jax.custom_batching.custom_vmap(run)

    @function.def_vmap
    def rule(count: int, are_mapped: Any, arrays: Arrays) -> Any:
        mapped = {name for name in arrays if are_mapped[0][name]}
        shapes = {name: x.shape[name in mapped :] for name, x in arrays.items()}
        if _can_fold(shapes, mapped, wanted):
            batch = shapes["q"][0]
            folded = {
                name: _folded(name, x, name in mapped, name in wanted, count, batch)
                for name, x in arrays.items()
            }
            results = {
                name: x.reshape(count, *(shapes[name] if wanted else (batch, *x.shape[1:])))
                for name, x in function(folded).items()
            }
        else:
            samples = {name: arrays[name] for name in mapped}
            results = jax.lax.map(lambda sample: function(arrays | sample), samples)
        return results, dict.fromkeys(results, True)

    return function


def _can_fold(
    shapes: dict[str, tuple[int, ...]], mapped: set[str], wanted: tuple[str, ...]
) -> bool:
    """Not packing or pages, nor dropout, whose mask depends on a sequence's place in the batch, nor
    gradients that are summed over the batch, as that would reach across samples."""
    if "sinks" in mapped or "sinks" in wanted or shapes.keys() - _RANKS.keys() - {"sinks"}:
        return False
    return "bias" not in wanted or _with_batch("bias", shapes["bias"])[0] == shapes["q"][0]


def _with_batch(name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    return (1,) * (_RANKS[name] - len(shape)) + shape


def _folded(
    name: str, array: jax.Array, is_mapped: bool, is_wanted: bool, count: int, batch: int
) -> jax.Array:
    if name == "sinks":
        return array
    first, *inner = _with_batch(name, array.shape[is_mapped:])
    if name in _BROADCAST and first == 1 and not (is_mapped or is_wanted):
        return array
    array = array.reshape(count if is_mapped else 1, first, *inner)
    return jnp.broadcast_to(array, (count, batch, *inner)).reshape(count * batch, *inner)
