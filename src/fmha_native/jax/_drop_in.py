"""`jax.nn`'s attention function, on our kernels."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ._arguments import as_array
from ._interface import attention


def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike | None = None,
    key_value_seq_lengths: ArrayLike | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: None = None,
    return_residual: bool = False,
) -> jax.Array | Any:
    """As `jax.nn.dot_product_attention`, with first derivatives in reverse mode only.

    Arrays are [B, T, N, H], and positions are aligned top left. A row that sees no key is 0. It
    returns an array or, with `return_residual`, a pair, and raises as `attention` does.

    >>> q = jnp.ones((2, 100, 8, 64))
    >>> out = dot_product_attention(q, q, q, is_causal=True)
    """
    if implementation is not None:
        raise ValueError(
            f"implementation is {implementation!r:.60}, which is one of jax.nn's; leave it out"
        )
    query = as_array("query", query)
    given = query, as_array("key", key), as_array("value", value)
    q, k, v = (x[(None,) * (4 - x.ndim)] for x in given)
    if not q.dtype == k.dtype == v.dtype or q.itemsize == 1:
        raise ValueError(
            f"query, key and value are {q.dtype}, {k.dtype} and {v.dtype}; expected one dtype, of "
            "16 bits or more"
        )
    if mask is not None and (dtype := as_array("mask", mask).dtype) != np.bool_:
        raise ValueError(f"mask is {dtype}; expected bool, or pass an additive mask as bias=")
    if bias is not None and not jnp.issubdtype(as_array("bias", bias).dtype, jnp.floating):
        bias = jnp.asarray(bias, jnp.float32)
    if isinstance(scale, jax.core.Tracer):
        q, scale = (q * scale).astype(q.dtype), 1.0
    window = local_window_size
    results: Any = attention(
        q,
        k,
        v,
        bias=bias,
        mask=mask,
        scale=scale,
        causal=is_causal,
        q_eff_lens=_clipped("q_eff_lens", query_seq_lengths, q),
        kv_eff_lens=_clipped("kv_eff_lens", key_value_seq_lengths, k),
        window=(window, window) if isinstance(window, int | np.integer) else window,
        align="top_left",
        layout="bshd",
        return_lse=return_residual,
    )
    rows = query.shape[:-1]
    if not return_residual:
        return results.reshape(*rows, v.shape[-1])
    out, lse = results
    residual = jax.lax.stop_gradient(lse).transpose(0, 2, 1).astype(q.dtype)
    return out.reshape(*rows, v.shape[-1]), residual.reshape(rows)


def _clipped(name: str, lengths: ArrayLike | None, array: jax.Array) -> jax.Array | None:
    """JAX takes a length beyond the array for all of it."""
    return None if lengths is None else as_array(name, lengths).clip(0, array.shape[1])
