"""torch's own attention function, on our kernels."""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor
from torch.compiler import is_compiling

from ._attend import attend, dropout_options
from ._direct import attend_directly
from ._jagged import attend_jagged


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As `torch.nn.functional.scaled_dot_product_attention`, with first derivatives only.

    `is_causal` is aligned top left, as in torch: row i sees keys 0 to i. It also takes jagged
    nested tensors, and DTensors. It returns one tensor, and raises NotImplementedError for a
    derivative that is not served.

    >>> q = torch.ones(2, 8, 100, 64)
    >>> out = scaled_dot_product_attention(q, q, q, is_causal=True)
    """
    if not is_compiling() and type(dropout_p) is float and not dropout_p:
        out = attend_directly(query, key, value, attn_mask, bool(is_causal), scale, enable_gqa)
        if out is not None:
            return out
    align = "top_left"
    # torch.nn.attention.bias.CausalBias is a tensor that holds only its variant and its sizes.
    if (variant := getattr(attn_mask, "variant", None)) is not None:
        align = "bottom_right" if variant.name == "LOWER_RIGHT" else "top_left"
        sizes = attn_mask.seq_len_q, attn_mask.seq_len_kv  # type: ignore[union-attr]
        if sizes != (lengths := (query.shape[-2], key.shape[-2])):
            raise ValueError(f"attn_mask was made for lengths {sizes}; expected {lengths}")
        attn_mask, is_causal = None, True
    options = dropout_options(dropout_p, query)
    return _way_for(query, key, value)(
        query,
        key,
        value,
        attn_mask,
        enable_gqa,
        causal=bool(is_causal),
        scale=scale,
        align=align,
        **options,
    )


def _way_for(*tensors: Tensor) -> Callable[..., Tensor]:
    for tensor in tensors:
        if getattr(tensor, "is_nested", False):
            return attend_jagged
        if type(tensor).__name__ == "DTensor":  # whose module takes a second to import
            from ._sharded import attend_sharded

            return attend_sharded
    return attend
