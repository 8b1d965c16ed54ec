"""FlashAttention-2's seven functions, with its names, order of arguments and meanings."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..torch import append
from ..torch._arguments import integer
from ..torch._interface import results_of
from ._cache import lengths_before, pages_of, rotation_of, turned_apart
from ._calls import BATCH, PACKED, attend, call_of, checked, training_fields, unstacked, with_lse


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Tensor | Any:
    """Attention over `[batch, seqlen, heads, head_dim]`, aligned bottom right.

    A side of -1 is unbounded, and a softcap of 0 or less is none. `return_attn_probs` gives
    `(out, lse, S_dmask)`, of which the last has elements only with dropout.

    >>> q = torch.randn(2, 100, 8, 64)
    >>> flash_attn_func(q, q, q, causal=True).shape
    torch.Size([2, 100, 8, 64])
    """
    q, k, v = checked("q", q, BATCH), checked("k", k, BATCH), checked("v", v, BATCH)
    more = training_fields(q, dropout_p, deterministic)
    call = call_of(q, k, v, softmax_scale, causal, window_size, softcap, alibi_slopes, **more)
    return attend(call, return_attn_probs, k.shape[1])


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Tensor | Any:
    """`flash_attn_func` for `[batch, seqlen, 3, heads, head_dim]`.

    >>> flash_attn_qkvpacked_func(torch.randn(2, 100, 3, 8, 64)).shape
    torch.Size([2, 100, 8, 64])
    """
    q, k, v = unstacked("qkv", qkv, 3, BATCH)
    return flash_attn_func(
        q, k, v, dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes,
        deterministic, return_attn_probs,
    )  # fmt: skip


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Tensor | Any:
    """`flash_attn_func` for keys and values in `[batch, seqlen, 2, heads, head_dim]`.

    >>> flash_attn_kvpacked_func(torch.randn(2, 9, 8, 64), torch.randn(2, 100, 2, 4, 64)).shape
    torch.Size([2, 9, 8, 64])
    """
    k, v = unstacked("kv", kv, 2, BATCH)
    return flash_attn_func(
        q, k, v, dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes,
        deterministic, return_attn_probs,
    )  # fmt: skip


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Tensor | Any:
    """`flash_attn_func` for sequences that lie end to end, in `[total, heads, head_dim]`.

    With `block_table`, k and v are pools of pages, and there is no backward pass.

    >>> q, starts = torch.randn(100, 8, 64), torch.tensor([0, 30, 100], dtype=torch.int32)
    >>> flash_attn_varlen_func(q, q, q, starts, starts, 70, 70, causal=True).shape
    torch.Size([100, 8, 64])
    """
    checked("cu_seqlens_q", cu_seqlens_q, ("batch + 1",))
    checked("cu_seqlens_k", cu_seqlens_k, ("batch + 1",))
    places: dict[str, Any] = {"seqstart_q": cu_seqlens_q, "max_seqlen_q": integer(max_seqlen_q)}
    if block_table is None:
        places["seqstart_k"] = cu_seqlens_k
    else:
        places["page_table"] = block_table
        places["q_eff_lens"], places["kv_eff_lens"] = cu_seqlens_q.diff(), cu_seqlens_k.diff()
    axes = PACKED if block_table is None else BATCH
    q, k, v = checked("q", q, PACKED), checked("k", k, axes), checked("v", v, axes)
    places.update(training_fields(q, dropout_p, deterministic))
    call = call_of(q, k, v, softmax_scale, causal, window_size, softcap, alibi_slopes, **places)
    return attend(call, return_attn_probs, max_seqlen_k)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Tensor | Any:
    """`flash_attn_varlen_func` for `[total, 3, heads, head_dim]`.

    >>> starts = torch.tensor([0, 30, 100], dtype=torch.int32)
    >>> flash_attn_varlen_qkvpacked_func(torch.randn(100, 3, 8, 64), starts, 70).shape
    torch.Size([100, 8, 64])
    """
    q, k, v = unstacked("qkv", qkv, 3, PACKED)
    return flash_attn_varlen_func(
        q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, dropout_p, softmax_scale, causal,
        window_size, softcap, alibi_slopes, deterministic, return_attn_probs,
    )  # fmt: skip


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Tensor | Any:
    """`flash_attn_varlen_func` for keys and values in `[total, 2, heads, head_dim]`.

    >>> starts = torch.tensor([0, 30, 100], dtype=torch.int32)
    >>> q, kv = torch.randn(100, 8, 64), torch.randn(100, 2, 4, 64)
    >>> flash_attn_varlen_kvpacked_func(q, kv, starts, starts, 70, 70).shape
    torch.Size([100, 8, 64])
    """
    k, v = unstacked("kv", kv, 2, PACKED)
    return flash_attn_varlen_func(
        q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, dropout_p, softmax_scale,
        causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs,
    )  # fmt: skip


@torch.no_grad()
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Tensor | Any:
    """Writes k and v into the caches at `cache_seqlens`, then attends, without gradients.

    `cache_seqlens` are the lengths before the call, `cache_leftpad` included. Without `causal` or a
    window, every row of q is rotated by that position. A positive `num_splits` asks for splits that
    do not follow the batch, and is served as `batch_invariant=True`.

    >>> (q, k, v), caches = torch.randn(3, 2, 1, 8, 64), torch.zeros(2, 2, 100, 8, 64)
    >>> out = flash_attn_with_kvcache(q, *caches, k, v, cache_seqlens=40)
    >>> torch.equal(caches[0, :, 40:41], k)
    True
    """
    batch, rows = checked("q", q, BATCH).shape[:2]
    checked("k_cache", k_cache, BATCH)
    checked("v_cache", v_cache, BATCH)
    if num_splits < 0:
        raise ValueError(f"num_splits is {num_splits}; expected 0 or more")
    capacity = k_cache.shape[1] * (1 if block_table is None else block_table.shape[-1])
    at = lengths = lengths_before(cache_seqlens, batch, capacity)
    pages = pages_of(block_table, cache_batch_idx)
    if pages is None:
        k_cache, v_cache = k_cache[:batch], v_cache[:batch]  # it may have room for more
    rotation = rotation_of(rotary_cos, rotary_sin, rotary_interleaved)
    if k is not None and v is not None and cache_seqlens is not None:
        lengths = at + checked("k", k, BATCH).shape[1]
    elif k is not None or v is not None or rotation:
        raise ValueError("new keys or a rotation need all of k, v and cache_seqlens")

    places: dict[str, Any] = {"page_table": pages, "batch_invariant": num_splits > 0}
    if cache_seqlens is not None or pages is not None:
        places["kv_eff_lens"] = lengths
    if rows > 1 and lengths.is_cpu:  # there, fewer keys than rows would be taken for a mistake
        places["q_eff_lens"] = torch.full_like(lengths, rows)
    if cache_leftpad is not None:
        keys = torch.arange(capacity, device=cache_leftpad.device)
        places["mask"] = keys >= cache_leftpad[:, None, None, None]

    if k is not None:
        rows_advance = causal or max(window_size) >= 0
        together = len(rotation) > 0 and rows == k.shape[1] and (rows_advance or rows == 1)
        if rotation and not together:
            q = turned_apart(q, at, rows_advance, rotation)
        where: dict[str, Any] = {"at": at, "page_table": pages, "layout": "bshd"}
        turned = append(k_cache, v_cache, k, v, q=q if together else None, **where, **rotation)
        q = q if turned is None else turned
    scoring = softmax_scale, causal, window_size, softcap, alibi_slopes
    call = call_of(q, k_cache, v_cache, *scoring, **places)
    return with_lse(call) if return_softmax_lse else results_of(call, return_lse=False)
