"""From the forms that our options may take to the few types that an operator's schema has."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._attend import autocast, check_tensor
from ._operator import as_number

# torch 2.6 cannot compile a union of types.
_ARRAYS, _LISTS = (Tensor, np.ndarray), (list, tuple)


def main_array(name: str, tensor: Tensor) -> Tensor:
    """Autocast leaves 8-bit arrays to their scales."""
    check_tensor(name, tensor)
    return tensor if tensor.itemsize == 1 else autocast(tensor)


def optional_array(value: Any, floats: torch.dtype = torch.float64) -> Tensor | None:
    """Lists and NumPy arrays stay on the host, where their values are checked."""
    if value is None or isinstance(value, Tensor):
        return value
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy())  # which may be read-only, or run backwards
    if _holds_tensors(value):  # `torch.tensor` would cut them off from their gradients
        items: list[Any] = [optional_array(item, floats) for item in value]
        return torch.stack(items)
    array = torch.tensor(value, device="cpu")
    return torch.tensor(value, dtype=floats, device="cpu") if array.is_floating_point() else array


def _holds_tensors(value: Any) -> bool:
    return (
        any(map(_holds_tensors, value)) if isinstance(value, _LISTS) else isinstance(value, Tensor)
    )


def array_or_number(name: str, value: Any) -> dict[str, Any]:
    if isinstance(value, _ARRAYS + _LISTS):
        return {name: optional_array(value, torch.float32)}  # as scales must be
    return {f"common_{name}": value}


def number(name: str, value: Any) -> Any:
    return as_number(value, name) if isinstance(value, Tensor) else value


def integer(value: Any) -> Any:
    return value.item() if isinstance(value, Tensor) else value


def pair(name: str, value: Any, meaning: str) -> tuple[Any, Any]:
    if value is None:
        return None, None
    if not isinstance(value, _LISTS) or len(value) != 2:
        raise TypeError(f"{name} is {value!r:.60}; expected {meaning}")
    return value[0], value[1]


def seed_array(seed: Any) -> Tensor | None:
    if seed is None or (isinstance(seed, _ARRAYS) and seed.ndim > 0):
        return optional_array(seed)
    if isinstance(seed, Tensor):
        return torch.stack([seed, torch.zeros_like(seed)])
    words = pair("seed", seed if isinstance(seed, _LISTS) else (seed, 0), "(seed, offset)")
    return torch.tensor([_signed(operator.index(word)) for word in words], device="cpu")


def _signed(word: int) -> int:
    if not -(2**63) <= word < 2**64:
        raise ValueError(f"seed holds {word}; expected integers that fit in 64 bits")
    return word - 2**64 if word >= 2**63 else word
