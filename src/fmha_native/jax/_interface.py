"""`attention` for JAX's arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, overload

import jax
import jax.numpy as jnp
import numpy as np

import fmha_native as fm
from fmha_native._keywords import hiding_unknown, refuse_unknown

from . import _gradients
from ._arguments import as_array, handler_numbers, refuse_traced, seed_halves, stand_ins
from ._calls import Arrays, Settings, varying_as

if TYPE_CHECKING:
    from typing_extensions import Never, Unpack

    from fmha_native._hints import JaxAttention

_Array = Any  # JAX's or NumPy's, or a list


@overload
def attention(
    q: _Array,
    k: _Array,
    v: _Array,
    *,
    return_lse: Literal[False] = False,
    **options: Unpack[JaxAttention],
) -> jax.Array: ...
@overload
def attention(
    q: _Array, k: _Array, v: _Array, *, return_lse: Literal[True], **options: Unpack[JaxAttention]
) -> tuple[jax.Array, jax.Array]: ...
@overload
def attention(
    q: _Array, k: _Array, v: _Array, *, return_lse: bool, **options: Unpack[JaxAttention]
) -> jax.Array | tuple[jax.Array, jax.Array]: ...
@hiding_unknown  # type: ignore[misc]
def attention(
    q: _Array,
    k: _Array,
    v: _Array,
    *,
    scale: float | None = None,
    causal: bool = False,
    window: tuple[int | None, int | None] | None = None,
    align: Literal["bottom_right", "top_left"] = "bottom_right",
    q_offset: int | _Array | None = None,
    mask: _Array | None = None,
    mask_block: tuple[int, int] | None = None,
    key_ranges: _Array | None = None,
    bias: _Array | None = None,
    alibi_slopes: _Array | None = None,
    softcap: float | None = None,
    sinks: _Array | None = None,
    q_eff_lens: _Array | None = None,
    kv_eff_lens: _Array | None = None,
    seqstart_q: _Array | None = None,
    seqstart_k: _Array | None = None,
    max_seqlen_q: int | None = None,
    page_table: _Array | None = None,
    dropout: float = 0.0,
    seed: int | tuple[int, int] | _Array | None = None,
    q_scale: float | _Array | None = None,
    k_scale: float | _Array | None = None,
    v_scale: float | _Array | None = None,
    layout: Literal["bhsd", "bshd"] = "bhsd",
    out_dtype: Any = None,
    batch_invariant: bool = False,
    return_lse: bool = False,
    deterministic: bool = True,
    kernel: str | None = None,
    **unknown: Never,
) -> Any:
    """`fmha_native.attention`, with gradients of q, k, v, `bias` and `sinks` through both results.

    Arrays may be traced, and so may `q_offset`, the scales of 8-bit arrays and `seed`, which may be
    a key of `jax.random`. `deterministic` is the backward pass's, and `kernel` the forward pass's.
    It returns an array, or `(out, lse)`. While tracing it raises as `fmha_native.attention` does.

    >>> q = jnp.ones((2, 8, 100, 64))
    >>> dq = jax.grad(lambda q: attention(q, q, q, causal=True).sum())(q)
    """
    if unknown:
        refuse_unknown(attention, unknown)
    optional = {
        "mask": mask, "key_ranges": key_ranges, "bias": bias, "alibi_slopes": alibi_slopes,
        "sinks": sinks, "q_eff_lens": q_eff_lens, "kv_eff_lens": kv_eff_lens,
        "seqstart_q": seqstart_q, "seqstart_k": seqstart_k, "page_table": page_table,
    }  # fmt: skip
    options = {
        "scale": scale, "causal": causal, "window": window, "align": align, "softcap": softcap,
        "mask_block": mask_block, "max_seqlen_q": max_seqlen_q, "dropout": dropout,
        "layout": layout, "out_dtype": out_dtype, "batch_invariant": batch_invariant,
        "return_lse": return_lse,
    }  # fmt: skip
    either: dict[str, Any] = {
        "q_offset": q_offset,
        "q_scale": q_scale,
        "k_scale": k_scale,
        "v_scale": v_scale,
    }
    for name, x in either.items():
        (optional if isinstance(x, jax.Array | list | tuple) or np.ndim(x) else options)[name] = x
    given = {"q": q, "k": k, "v": v} | {name: x for name, x in optional.items() if x is not None}
    arrays = {name: as_array(name, x) for name, x in given.items()}
    for name in "q_offset", "q_eff_lens", "kv_eff_lens":
        if name in arrays and not arrays[name].ndim:
            arrays[name] = jnp.full(_sequences(arrays), arrays[name])

    refuse_traced(options | {"deterministic": deterministic})
    if deterministic not in (True, False):
        raise TypeError(f"deterministic is {deterministic!r:.60}; expected True or False")
    if kernel is not None and kernel not in fm.kernels():
        raise ValueError(f"kernel is {kernel!r:.60}; expected a name from fmha_native.kernels()")
    halves = None if seed is None else seed_halves(seed)
    checked_seed = None if seed is None else 0
    fm.attention.explain(**stand_ins(arrays), **options, seed=checked_seed, device="cpu")
    if halves is not None and dropout > 0:
        arrays["seed"] = halves

    usual = arrays["q"].dtype if arrays["q"].itemsize > 1 else jnp.bfloat16
    settings = Settings(
        handler_numbers(options),
        layout,
        np.dtype(usual if out_dtype is None else out_dtype),
        bool(return_lse),
        bool(deterministic),
        kernel,
    )
    results = _gradients.attention(settings, varying_as(_with_four_axes(arrays, layout), arrays))
    shape = arrays["q"].shape[:-1]
    out = results["out"].reshape(*shape, arrays["v"].shape[-1])
    return (out, results["lse"][(0,) * (3 - len(shape))]) if return_lse else out


def _sequences(arrays: Arrays) -> int:
    if "seqstart_q" in arrays:
        return max(arrays["seqstart_q"].size - 1, 0)
    return arrays["q"].shape[0] if arrays["q"].ndim == 4 else 1


def _with_four_axes(arrays: Arrays, layout: str) -> Arrays:
    lifted = dict(arrays)
    for main in "qkv":
        rank = arrays[main].ndim
        added = (0, 2) if rank == 2 and layout == "bshd" else tuple(range(4 - rank))
        for name in arrays.keys() & {main, f"{main}_scale"}:
            x = arrays[name]
            lifted[name] = jnp.expand_dims(x[(None,) * (rank - x.ndim)], added)
    return lifted
