"""Our whole interface for PyTorch, and a drop-in for its own. Importing this imports torch."""

from ._interface import append, attention, merge
from ._operator import attention as _attention  # noqa: F401 (its name since release)
from ._ring import ring_attention
from ._sdpa import scaled_dot_product_attention

__all__ = [
    "append",
    "attention",
    "merge",
    "register_transformers",
    "ring_attention",
    "scaled_dot_product_attention",
]


def register_transformers() -> None:
    """Makes `attn_implementation="fmha_native"` work in Hugging Face transformers."""
    from fmha_native._transformers import register

    register()
