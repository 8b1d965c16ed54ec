"""Drop-in attention for PyTorch. Importing this imports torch."""

from ._operator import attention as _attention  # noqa: F401 (its name since release)
from ._sdpa import scaled_dot_product_attention

__all__ = ["register_transformers", "scaled_dot_product_attention"]


def register_transformers() -> None:
    """Makes `attn_implementation="fmha_native"` work in Hugging Face transformers."""
    from fmha_native._transformers import register

    register()
