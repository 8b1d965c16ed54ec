"""The steps of `flash_attn_with_kvcache` that come before attention."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..torch import append


def lengths_before(cache_seqlens: int | Tensor | None, batch: int, capacity: int) -> Tensor:
    if isinstance(cache_seqlens, Tensor):
        return cache_seqlens.expand(batch) if cache_seqlens.ndim == 0 else cache_seqlens
    length = capacity if cache_seqlens is None else cache_seqlens
    return torch.full((batch,), length, dtype=torch.int32, device="cpu")


def pages_of(block_table: Tensor | None, cache_batch_idx: Tensor | None) -> Tensor | None:
    """An entry of the cache's batch is one large page."""
    if cache_batch_idx is None:
        return block_table
    if block_table is not None:
        raise ValueError("cache_batch_idx was given with block_table, which replaces it")
    return cache_batch_idx[:, None]


def rotation_of(cos: Tensor | None, sin: Tensor | None, interleaved: bool) -> dict[str, Any]:
    if cos is None and sin is None:
        return {}
    if cos is None or sin is None:
        raise ValueError(
            "only one of rotary_cos and rotary_sin was given; expected both or neither"
        )
    return {"rotary": (cos, sin), "interleaved": bool(interleaved)}


def turned_apart(q: Tensor, at: Tensor, rows_advance: bool, rotation: dict[str, Any]) -> Tensor:
    """A q whose positions are not the new keys' is appended to a cache of its own."""
    steps = torch.arange(q.shape[1], device=at.device) * int(rows_advance)
    turned = q.new_empty(q.shape)
    append(turned, None, q, None, at=0, positions=at[:, None] + steps, layout="bshd", **rotation)
    return turned
