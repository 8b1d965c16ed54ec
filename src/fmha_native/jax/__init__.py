"""Attention for JAX, under `jit`, `grad` and `vmap`. Importing this imports JAX."""

from ._drop_in import dot_product_attention
from ._interface import attention

__all__ = ["attention", "dot_product_attention"]
