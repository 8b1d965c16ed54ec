"""Masks that bring their `Visibility` to the layers, and are boolean arrays to any other code."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .visibility import Visibility

_ATTRIBUTES = ["shape", "ndim", "dtype", "device", "layout", "requires_grad", "grad", "grad_fn"]
_ATTRIBUTES += ["_base", "_version"]
_ATTRIBUTES += [x for x in dir(Tensor) if x[:3] == "is_" and not callable(getattr(Tensor, x))]
_METHODS = ["size", "dim", "numel", "__len__", "stride", "storage_offset", "untyped_storage"]
_METHODS += ["is_floating_point", "_is_view", "is_inference", "is_conj", "is_neg"]
# What models and the compiler ask without reading an entry.
_OF_THE_OUTLINE = {getattr(Tensor, name).__get__ for name in _ATTRIBUTES}
_OF_THE_OUTLINE |= {getattr(Tensor, name) for name in _METHODS}
_OF_THE_OUTLINE.add(Tensor.requires_grad.__set__)  # type: ignore[attr-defined]


class LazyMask(Tensor):
    """Takes memory only once it is read."""

    visibility: Visibility
    entries: Tensor | None

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _OF_THE_OUTLINE:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **kwargs)
        if function in (Tensor.contiguous, Tensor.detach) and args[0].entries is None:
            return args[0]
        if function is Tensor.to and args[1:] == (args[0].device,):
            return args[0]
        args, kwargs = tree_map_only(LazyMask, entries_of, (args, kwargs))
        return function(*args, **kwargs)


def lazy_mask(visibility: Visibility, shape: tuple[int, ...], device: Any) -> Tensor:
    outline = torch.empty_strided(shape, [0] * len(shape), dtype=torch.bool, device=device)
    mask = Tensor._make_subclass(LazyMask, outline)
    mask.visibility, mask.entries = visibility, None
    return mask


def traced_mask(visibility: Visibility, entries: Tensor) -> Tensor:
    """Tracers cannot follow a subclass everywhere. A compiler drops entries that nothing reads."""
    if torch.compiler.is_dynamo_compiling() or not entries.is_inference():
        entries.fmha_native_visibility = visibility  # type: ignore[attr-defined]
    return entries


def entries_of(mask: Tensor) -> Tensor:
    if not isinstance(mask, LazyMask):
        return mask
    if mask.entries is None:
        with torch.inference_mode(False):  # so that changes are counted
            mask.entries = mask.visibility.dense(mask.shape, mask.device).contiguous()
    return mask.entries


def visibility_of(mask: Tensor) -> Visibility | None:
    """None for a mask that is not ours, or that may have been changed."""
    if not isinstance(mask, LazyMask):
        visibility: Visibility | None = getattr(mask, "fmha_native_visibility", None)
        if visibility is not None and torch.compiler.is_dynamo_compiling():
            # The compiler cannot branch on it.
            torch._check(mask._version == 0, lambda: "fmha_native: clone a mask before changing it")  # type: ignore[no-untyped-call]
            return visibility
        return None if visibility is None or mask._version else visibility
    if mask.entries is not None and (torch.compiler.is_compiling() or mask.entries._version):
        return None
    return mask.visibility
