"""From the forms that our options may take to JAX's arrays and the handler's numbers."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_INDICES = {"q_eff_lens", "kv_eff_lens", "seqstart_q", "seqstart_k", "page_table"}
_INDICES |= {"q_offset", "key_ranges"}
_INT32, _INT64 = np.iinfo(np.int32), np.iinfo(np.int64)


def as_array(name: str, value: Any) -> jax.Array:
    if name in _INDICES and not any(isinstance(x, jax.Array) for x in jax.tree.leaves(value)):
        value = np.asarray(value)
        if value.dtype.kind in "iu" or not value.size:  # JAX would wrap what int32 cannot hold
            value = value.astype(np.float64).clip(_INT32.min, _INT32.max).astype(np.int32)
    try:
        array = jnp.asarray(value)
    except (TypeError, ValueError):
        raise TypeError(f"{name} is {value!r:.60}; expected an array") from None
    if not jnp.issubdtype(array.dtype, jnp.integer):
        is_listed_scale = name.endswith("_scale") and isinstance(value, list | tuple)
        return array.astype(jnp.float32) if is_listed_scale else array
    if name in ("alibi_slopes", "sinks"):
        return array.astype(jnp.float32)
    if name in _INDICES and array.dtype not in (jnp.int32, jnp.int64):  # which a GPU needs
        return jnp.minimum(array, min(np.iinfo(array.dtype).max, _INT32.max)).astype(jnp.int32)
    return array


def stand_ins(arrays: Mapping[str, jax.Array]) -> dict[str, Any]:
    """NumPy arrays of no size, whose contents pass every check, for the library to check."""
    return {
        name: np.broadcast_to(np.array(name.endswith("_scale"), x.dtype), x.shape)
        for name, x in arrays.items()
    }


def refuse_traced(options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(value)):
            advice = ", or multiply q by it" * (name == "scale")
            raise TypeError(f"{name} is traced; make it a static argument{advice}")


def handler_numbers(options: Mapping[str, Any]) -> tuple[tuple[str, int | float], ...]:
    """`options` are the scalar ones of `fm.attention`, which has checked them."""
    reals = "scale", "softcap", "dropout", "q_scale", "k_scale", "v_scale"
    numbers: dict[str, int | float] = {
        name: float(x) for name in reals if (x := options.get(name)) is not None
    }
    integers = {name: options.get(name) for name in ("q_offset", "max_seqlen_q")}
    integers |= {name: int(options[name]) for name in ("causal", "batch_invariant")}
    integers["top_left"] = int(options["align"] == "top_left")
    for name, sides in ("window", ("left", "right")), ("mask_block", ("rows", "keys")):
        if options[name] is not None:
            integers |= {f"{name}_{side}": x for side, x in zip(sides, options[name], strict=True)}
    for name, x in integers.items():
        if x is not None:
            numbers[name] = min(operator.index(x), _INT64.max)
    return tuple(numbers.items())


def seed_halves(seed: Any) -> jax.Array:
    """The seed and the offset as four uint32, the lower half of each first."""
    if isinstance(seed, jax.Array) and (
        jnp.issubdtype(seed.dtype, jax.dtypes.prng_key) or (seed.dtype == jnp.uint32 and seed.ndim)
    ):
        return jax.random.bits(seed, (4,), jnp.uint32)
    words = list(seed) if isinstance(seed, list | tuple) or np.ndim(seed) else [seed, 0]
    if len(words) != 2:
        raise ValueError(f"seed is {seed!r:.60}; expected a key, an integer, or (seed, offset)")
    return jnp.stack([half for word in words for half in _halves(word)])


def _halves(word: Any) -> tuple[jax.Array, jax.Array]:
    is_array = isinstance(word, jax.Array)
    if isinstance(word, bool) or np.ndim(word) or not _is_integer(word):
        raise TypeError(f"seed holds {word!r:.60}; expected a key, or integers")
    if is_array:
        # Two shifts, since one of a word's whole width is not defined.
        word = word.astype(jnp.promote_types(word.dtype, jnp.int32)) if word.itemsize < 4 else word
        return word.astype(jnp.uint32), (word >> 16 >> 16).astype(jnp.uint32)
    if not -(2**63) <= (word := int(word)) < 2**64:
        raise ValueError(f"seed holds {word}; expected integers that fit in 64 bits")
    return jnp.uint32(word % 2**32), jnp.uint32((word >> 32) % 2**32)


def _is_integer(word: Any) -> bool:
    return isinstance(word, int) or jnp.issubdtype(getattr(word, "dtype", float), jnp.integer)
