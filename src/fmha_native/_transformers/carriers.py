"""Masks that bring their `Visibility` to the layers, and are boolean arrays to any other code."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import UnsupportedFakeTensorException, is_fake
from torch.utils._pytree import tree_map_only

from .visibility import Visibility

_ATTRIBUTES = ["shape", "ndim", "dtype", "device", "layout", "requires_grad", "grad", "grad_fn"]
_ATTRIBUTES += ["_base", "_version"]
_ATTRIBUTES += [x for x in dir(Tensor) if x[:3] == "is_" and not callable(getattr(Tensor, x))]
_METHODS = ["size", "dim", "numel", "__len__", "stride", "storage_offset", "untyped_storage"]
_METHODS += ["is_floating_point", "_is_view", "is_inference", "is_conj", "is_neg", "is_contiguous"]
# What models and the compiler ask without reading an entry.
_OF_THE_OUTLINE = {getattr(Tensor, name).__get__ for name in _ATTRIBUTES}
_OF_THE_OUTLINE |= {getattr(Tensor, name) for name in _METHODS}
_OF_THE_OUTLINE.add(Tensor.requires_grad.__set__)  # type: ignore[attr-defined]
# A change through these would not be counted.
_RAW_VIEWS = {Tensor.numpy, Tensor.__array__, Tensor.__dlpack__, Tensor.data_ptr}
_RAW_VIEWS.add(Tensor.data.__get__)  # type: ignore[attr-defined]
_ASSIGNMENTS = {Tensor.__setitem__, Tensor.__iand__, Tensor.__ior__, Tensor.__ixor__}
_CLONE_FIRST = "fmha_native: in compiled code, clone a mask before changing it"
_PARTS = "anchor", *Visibility._fields


class _Store:
    """Compiled code may fill this, though not add a tensor to the mask itself."""

    def __init__(self) -> None:
        self.entries: Tensor | None = None


class LazyMask(Tensor):
    """Takes memory only once it is read. It also has the fields of its `Visibility`."""

    anchor: Tensor  # an empty one on its device
    store: _Store

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _OF_THE_OUTLINE:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **kwargs)
        if function in (Tensor.contiguous, Tensor.detach) and args[0].store.entries is None:
            return args[0]
        if function is Tensor.to and args[1:] == (args[0].device,):
            return args[0]
        if function in _ASSIGNMENTS and is_fake(args[0]):
            # The compiler would apply it to its own copy alone. This breaks the graph instead.
            raise UnsupportedFakeTensorException(_CLONE_FIRST)
        if function in _RAW_VIEWS:
            torch.autograd.graph.increment_version(entries_of(args[0]))
        return cls.__torch_dispatch__(function, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """TorchScript, `vmap` and `torch.tensor` come only here."""
        args, kwargs = tree_map_only(LazyMask, entries_of, (args, kwargs or {}))
        return function(*args, **kwargs)

    # With these two the compiler takes it as an input.
    def __tensor_flatten__(self) -> tuple[list[str], tuple[Any, ...]]:
        tensors = [name for name in _PARTS if isinstance(getattr(self, name), Tensor)]
        return tensors, tuple((x, getattr(self, x)) for x in _PARTS if x not in tensors)

    @staticmethod
    def __tensor_unflatten__(tensors: dict[str, Any], others: Any, shape: Any, _: Any) -> Tensor:
        device = tensors["anchor"].device
        mask = Tensor._make_wrapper_subclass(LazyMask, shape, dtype=torch.bool, device=device)
        vars(mask).update(others, **tensors, store=_Store())
        return mask


def lazy_mask(visibility: Visibility, shape: tuple[int, ...], device: Any) -> Tensor:
    if not isinstance(visibility.q_offset, Tensor) and visibility.q_offset:
        # A compiler would start again for each number.
        offsets = torch.full(shape[:1], visibility.q_offset, device=device)
        visibility = visibility._replace(q_offset=offsets)
    parts = visibility._asdict() | {"anchor": torch.empty(0, device=device)}
    return LazyMask.__tensor_unflatten__(parts, (), shape, None)


def _visibility_in(mask: LazyMask) -> Visibility:
    return Visibility(*[getattr(mask, name) for name in Visibility._fields])


def traced_mask(visibility: Visibility, entries: Tensor) -> Tensor:
    """Tracers cannot follow a subclass everywhere. A compiler drops entries that nothing reads."""
    entries.fmha_native_visibility = visibility  # type: ignore[attr-defined]
    return entries


def entries_of(mask: Tensor) -> Tensor:
    if not isinstance(mask, LazyMask):
        return mask
    if mask.store.entries is None:
        with torch.inference_mode(False):  # so that changes are counted
            mask.store.entries = _visibility_in(mask).dense(mask.shape, mask.device)
    return mask.store.entries


def visibility_of(mask: Tensor) -> Visibility | None:
    """None for a mask that is not ours, or that may have been changed."""
    if not isinstance(mask, LazyMask):
        visibility: Visibility | None = getattr(mask, "fmha_native_visibility", None)
        if visibility is not None and torch.compiler.is_dynamo_compiling():
            _refuse_if_changed(mask)
            return visibility
        return None if visibility is None or mask.is_inference() or mask._version else visibility
    if mask.store.entries is not None and (
        torch.compiler.is_compiling() or mask.store.entries._version
    ):
        return None
    return _visibility_in(mask)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _refuse_if_changed(mask: Tensor) -> None:
    """The compiler cannot branch on a tensor's version."""
    if not mask.is_inference() and mask._version:
        raise RuntimeError(_CLONE_FIRST)
