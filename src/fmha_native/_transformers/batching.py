"""Continuous batching: `generate_batch` and its manager."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from transformers.generation import continuous_batching
from transformers.generation.continuous_batching import cache, continuous_api

from ..torch import append
from .models import attends_to_what_it_caches
from .naming import NAME

# What the manager hands to every layer.
OPTIONS = ["write_index", "read_index", "block_table", "k_cache", "v_cache"]
OPTIONS += ["logits_indices", "logits_processor_args"]


@functools.cache
def admit_our_name() -> None:
    """The manager takes no custom name but one with "flash" in it. Under such a name models change
    their masks, or swap in a kernel from the hub, so only the manager is told that we are one."""
    initialization: Any = getattr(continuous_batching, "initialization", None)
    check_pages = getattr(initialization, "ensure_block_table_is_available", None)
    if check_pages is None:  # an older release, whose manager refuses us
        return
    is_flash = continuous_api.is_flash_attention_requested  # type: ignore[attr-defined]

    def is_flash_or_ours(*arguments: Any, **options: Any) -> bool:
        given = (*arguments, *options.values())
        names = [getattr(x, "_attn_implementation", x) for x in given]
        return NAME in names or is_flash(*arguments, **options)

    def check_our_pages(config: Any, settings: Any, *others: Any, **options: Any) -> None:
        if config._attn_implementation != NAME:
            return check_pages(config, settings, *others, **options)  # type: ignore[no-any-return]
        kinds = map(cache.ATTN_TYPE_TO_ALLOCATOR.get, cache.group_layers_by_attn_type(config))
        pageable = all(kind and kind.supports_block_table for kind in kinds)
        if not (pageable and attends_to_what_it_caches(type(config))):
            settings.max_blocks_per_request = 0

    for module in continuous_api, initialization:
        module.is_flash_attention_requested = is_flash_or_ours  # type: ignore[union-attr]
    initialization.ensure_block_table_is_available = check_our_pages


@torch.compiler.disable  # type: ignore[untyped-decorator]
def from_cache(
    layer: Any, key: Tensor, value: Tensor, given: dict[str, Any]
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """The keys and values of a step's requests, and the operator's options that find them."""
    starts_q, starts_k = given["cu_seq_lens_q"], given["cu_seq_lens_k"]
    options = {"causal": True, "seqstart_q": starts_q, "max_seqlen_q": given["max_length_q"]}
    # The cache goes by the configuration, whatever the layer passes.
    if layer.layer_idx in cache.group_layers_by_attn_type(layer.config).get(
        "sliding_attention", ()
    ):
        options["window_left"] = layer.config.sliding_window - 1
    if (pages := given.get("block_table")) is None:  # the cache has gathered them
        return key, value, options | {"seqstart_k": starts_k}
    k_pool, v_pool = (given[name].transpose(1, 2) for name in ("k_cache", "v_cache"))
    lengths = torch.diff(starts_k)
    at = lengths - torch.diff(starts_q)
    for pool, new in (k_pool, key), (v_pool, value):  # these views overlap, so one at a time
        append(pool, None, new, None, at=at, seqstart=starts_q, page_table=pages)
    return k_pool, v_pool, options | {"page_table": pages, "kv_eff_lens": lengths}
