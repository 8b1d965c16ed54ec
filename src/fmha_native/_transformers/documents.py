"""Packed documents that come as `cu_seq_lens_q` and `cu_seq_lens_k`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from transformers.utils.import_utils import is_tracing

from ..torch._attend import check_tensor
from .naming import refusal
from .visibility import Visibility

Starts = tuple[Tensor, Tensor]


def starts_for(layer: Any, given: dict[str, Any], query: Tensor, key: Tensor) -> Starts | None:
    """Models hand them to every layer. None where they say nothing of this one's tokens."""
    named = {name: given.get(name) for name in ("cu_seq_lens_q", "cu_seq_lens_k")}
    config = getattr(layer, "config", None)
    is_tower = config is not None and not hasattr(config, "vocab_size")  # of images or sound
    if is_tower or all(x is None for x in named.values()):
        return None
    for name, starts in named.items():
        check_tensor(name, starts)  # type: ignore[arg-type]
    of_q, of_k = (x.to(query.device) for x in named.values())  # type: ignore[union-attr]
    batch, rows, keys = len(query), query.shape[2], key.shape[2]
    if len(of_q) - 1 <= batch:  # a document in each row
        return None
    is_cross = rows != keys and not getattr(layer, "is_causal", True)
    if is_cross or getattr(config, "is_encoder_decoder", False):
        raise refusal(type(layer).__name__, "has two sequences, and cu_seq_lens_q can pack one")
    # One row without a cache may end in padding, and need not wait for a GPU.
    if (batch > 1 or rows != keys) and not is_tracing(of_q) and of_q[-1] != batch * rows:
        raise ValueError(
            f"cu_seq_lens_q ends at {int(of_q[-1])}; expected {batch * rows}, this step's tokens "
            "with any padding"
        )
    return of_q, of_k


def with_documents(visibility: Visibility, starts: Starts, query: Tensor) -> Visibility:
    """The starts count through the whole batch, as for flash attention."""
    (of_q, of_k), batch, rows = starts, len(query), query.shape[2]
    tokens = torch.arange(batch * rows, device=query.device, dtype=of_q.dtype)
    following = torch.searchsorted(of_q, tokens, right=True).view(batch, rows)
    before = torch.arange(batch, device=query.device)[:, None] * rows
    last = len(of_k) - 1  # a row in no document gets an empty range
    start, stop = of_k[(following - 1).clamp(min=0)], of_k[following.clamp(max=last)]
    return visibility.within(start - before, stop - before)
