"""The drop-in function on jagged nested tensors, which are packed sequences."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ._attend import autocast, require_one_dtype
from ._interface import attention


def attend_jagged(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    grouped: bool,
    **options: Any,
) -> Tensor:
    if attn_mask is not None:
        raise NotImplementedError(
            "attn_mask was given with nested tensors; as in torch, expected None"
        )
    q, k, v = _tokens("query", query), _tokens("key", key), _tokens("value", value)
    require_one_dtype("query, key and value", q, k, v)
    if not query.ndim == key.ndim == value.ndim or key.shape[-2] != value.shape[-2]:
        raise ValueError(
            f"query, key and value have shapes {query.shape}, {key.shape} and {value.shape}; "
            "expected one rank, and the same offsets in the last two"
        )
    if query.ndim == 4 and not grouped and k.shape[1] not in (1, q.shape[1]):
        raise ValueError(
            f"query has {q.shape[1]} heads and key {k.shape[1]}; for fewer key and value heads, "
            "pass enable_gqa=True"
        )
    rows: Any = query
    keys: Any = key
    # Only if it is known: to find it would wait for a GPU.
    shortest, longest = rows._maybe_min_seqlen, rows._maybe_max_seqlen
    out = attention(
        q,
        k,
        v,
        seqstart_q=rows.offsets(),
        seqstart_k=keys.offsets(),
        q_eff_lens=rows.lengths(),
        kv_eff_lens=keys.lengths(),
        max_seqlen_q=longest,
        layout="bshd",
        **options,
    )
    nested: Tensor = torch.nested.nested_tensor_from_jagged(
        out, rows.offsets(), rows.lengths(), min_seqlen=shortest, max_seqlen=longest
    )
    return nested.transpose(1, -2) if query.ndim == 4 else nested


def _tokens(name: str, tensor: Tensor) -> Tensor:
    """As [token, head, channel], or without the heads."""
    is_jagged = isinstance(tensor, Tensor) and tensor.layout == torch.jagged
    if not is_jagged or tensor.ndim not in (3, 4) or tensor._ragged_idx != tensor.ndim - 2:  # type: ignore[attr-defined]
        raise NotImplementedError(
            f"with nested tensors, {name} must have layout=torch.jagged, and the shape "
            "[batch, heads, ragged, channels] or [batch, ragged, channels]"
        )
    return autocast(tensor.values().transpose(0, -2))
