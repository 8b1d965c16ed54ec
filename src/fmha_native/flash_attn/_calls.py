"""FlashAttention's options as ours, and our results as FlashAttention's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..torch._arguments import integer, main_array, number, pair
from ..torch._attend import check_tensor, drawn_seed
from ..torch._interface import results_of
from ..torch._kernels import Call

BATCH = "batch", "seqlen", "heads", "head_dim"
PACKED = "total", "heads", "head_dim"
_MOST_CHANNELS = 1024


def checked(name: str, tensor: Tensor, axes: Sequence[str]) -> Tensor:
    """Our own functions would give another rank a meaning. An axis may be named by its size."""
    check_tensor(name, tensor)
    sizes = zip(axes, tensor.shape, strict=False)
    if tensor.ndim != len(axes) or any(axis.isdigit() and int(axis) != n for axis, n in sizes):
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}; expected ({', '.join(axes)})")
    return tensor


def unstacked(name: str, tensor: Tensor, count: int, axes: Sequence[str]) -> Sequence[Tensor]:
    return checked(name, tensor, (*axes[:-2], str(count), *axes[-2:])).unbind(-3)


def call_of(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    softmax_scale: float | None,
    causal: bool,
    window_size: Sequence[int],
    softcap: float,
    alibi_slopes: Tensor | None,
    **more: Any,
) -> Call:
    left, right = (integer(x) for x in pair("window_size", window_size, "(left, right)"))
    cap = number("softcap", softcap)
    return Call(
        main_array("q", q),
        main_array("k", k),
        main_array("v", v),
        causal=bool(causal),
        scale=number("softmax_scale", softmax_scale),
        softcap=None if cap is None or cap <= 0 else cap,
        align="bottom_right",
        layout="bshd",
        alibi_slopes=alibi_slopes,
        window_left=None if left is None or left < 0 else left,
        window_right=None if right is None or right < 0 else right,
        **more,
    )


def with_lse(call: Call) -> tuple[Tensor, Tensor]:
    """FlashAttention marks a row that sees no key by an LSE of plus infinity."""
    out, lse = results_of(call, return_lse=True)
    return out, lse.masked_fill(lse == -torch.inf, torch.inf)


def training_fields(q: Tensor, dropout_p: float, deterministic: bool) -> dict[str, Any]:
    rate = number("dropout_p", dropout_p)
    seed = drawn_seed(q) if rate > 0 else None
    return {"dropout": rate, "seed": seed, "deterministic": bool(deterministic)}


def attend(call: Call, return_attn_probs: bool, longest_k: int) -> Any:
    if not return_attn_probs:
        return results_of(call, return_lse=False)
    out, lse = with_lse(call)
    return out, lse, _signed_weights(call, integer(longest_k)) if call.dropout else out.new_empty(0)


@torch.no_grad()
def _signed_weights(call: Call, keys: int) -> Tensor:
    """`S_dmask`: the probabilities as [B, H, Sq, Sk], negative where dropout has dropped them."""
    position = torch.arange(call.k.shape[-3], device=call.k.device)
    if call.seqstart_k is not None:
        starts = call.seqstart_k.to(position)
        position = position - starts[torch.bucketize(position, starts, right=True) - 1]
    if call.page_table is not None:
        raise NotImplementedError("return_attn_probs with dropout does not take a block_table")
    # Over values that form the identity, attention gives its weights.
    identity = (position[:, None] == torch.arange(keys, device=position.device)).to(call.v.dtype)

    def weights_of(call: Call) -> Tensor:
        parts = torch.split(identity[:, None], _MOST_CHANNELS, -1)
        values = (x.expand(*call.v.shape[:-1], -1) for x in parts)
        return torch.cat([results_of(call._replace(v=x), return_lse=False) for x in values], -1)

    weights = weights_of(call._replace(dropout=0.0, seed=None))
    # With even weights, none of those that are kept is rounded to 0.
    is_kept = weights_of(call._replace(scale=0.0, alibi_slopes=None)) > 0
    weights = torch.where(is_kept, weights, 0 - weights)
    if call.seqstart_q is not None and call.max_seqlen_q is not None:
        starts = call.seqstart_q.to(position)
        rows = starts[:-1, None] + torch.arange(call.max_seqlen_q, device=position.device)
        is_real = (rows < starts[1:, None])[..., None, None]
        weights = weights[rows.clamp(max=len(weights) - 1)] * is_real
    return weights.transpose(1, 2)
