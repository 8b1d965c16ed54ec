"""Between padded batches, `[B, S, ...]`, and the packed tokens of the varlen functions."""

from __future__ import annotations

import torch
from torch import Tensor


def index_first_axis(input: Tensor, indices: Tensor) -> Tensor:
    return input.index_select(0, indices)


def index_first_axis_residual(input: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    return index_first_axis(input, indices), input


def index_put_first_axis(values: Tensor, indices: Tensor, first_axis_dim: int) -> Tensor:
    """The other rows are 0."""
    return values.new_zeros(first_axis_dim, *values.shape[1:]).index_put_((indices,), values)


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    """The reverse of `unpad_input`, with 0 for padding."""
    rows = index_put_first_axis(hidden_states, indices, batch * seqlen)
    return rows.view(batch, seqlen, *rows.shape[1:])


def unpad_input(
    hidden_states: Tensor, attention_mask: Tensor, unused_mask: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor, int, Tensor]:
    """Keeps the tokens that either mask marks.

    Returns them, their indices among all `B * S`, `cu_seqlens`, the longest length, and how many of
    each sequence's `attention_mask` marks.
    """
    used = attention_mask != 0
    kept = used if unused_mask is None else used | (unused_mask != 0)
    return *_packed(hidden_states, kept, kept.sum(-1)), used.sum(-1, dtype=torch.int32)


def unpad_input_for_concatenated_sequences(
    hidden_states: Tensor, attention_mask_in_length: Tensor
) -> tuple[Tensor, Tensor, Tensor, int]:
    """For rows of several sequences, whose lengths each row of the mask lists, followed by zeros.

    Returns the first four results of `unpad_input`.
    """
    lengths = attention_mask_in_length
    kept = torch.arange(lengths.shape[-1], device=lengths.device) < lengths.sum(-1, keepdim=True)
    return _packed(hidden_states, kept, lengths[lengths != 0])


def _packed(states: Tensor, kept: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor, int]:
    if states.shape[:2] != kept.shape:
        raise ValueError(
            f"the mask has shape {tuple(kept.shape)}; expected {tuple(states.shape[:2])}, the "
            "first two axes of hidden_states"
        )
    (indices,) = kept.flatten().nonzero(as_tuple=True)
    lengths = torch.cat([lengths.new_zeros(1), lengths])
    starts = lengths.cumsum(0, dtype=torch.int32)
    return index_first_axis(states.flatten(0, 1), indices), indices, starts, int(lengths.max())
