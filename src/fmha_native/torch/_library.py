"""Defines operators that autograd and every nesting of `torch.func`'s transforms see."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from ._watchers import are_watched

LIBRARY: Any = torch.library.Library("fmha_native", "FRAGMENT")  # type: ignore[no-untyped-call]
_BELOW_AUTOGRAD = torch._C._after_autograd_keyset
_BACK_ENDS = torch._C.DispatchKey.CPU, torch._C.DispatchKey.CUDA
_OUTER_TRANSFORMS = torch._C.DispatchKey.FuncTorchDynamicLayerBackMode

Compute = Callable[..., Any]
# By an operator's name, a function that has its effect. Where nothing watches, it spares the
# dispatcher, which takes several times as long as a small kernel.
SHORTCUTS: dict[str, Compute] = {}


class Recording(torch.autograd.Function):
    """Records an operator for one level of autograd; the dispatcher comes back for the others.

    Its `forward` takes a function that computes the results, and then the operator's arguments.
    """

    @classmethod
    def record(cls, compute: Compute, *arguments: Any) -> Any:
        # `Function.apply` would start again from the innermost transform.
        with enable_single_level_autograd_function():
            return super(torch.autograd.Function, cls).apply(compute, *arguments)  # type: ignore[misc]


def define(schema: str, run: Compute, fake: Compute, differentiate: Compute) -> Any:
    """`differentiate` has the arguments of `Recording.record`, and is called if gradients are due.

    `custom_op` would import the compiler at the first call, which takes seconds, and its gradients
    do not work under `torch.func`.
    """
    name = LIBRARY.define(schema, tags=torch.Tag.pt2_compliant_tag)
    LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"fmha_native::{name}", fake, lib=LIBRARY)
    operator = getattr(torch.ops.fmha_native, name).default
    parameters = operator._schema.arguments
    tensor_places = [place for place, x in enumerate(parameters) if "Tensor" in str(x.type)]
    has_lists = any("List[Tensor]" in str(x.type) for x in parameters)

    def tensors_among(arguments: Sequence[Any]) -> list[Tensor]:
        count = len(arguments)  # the last that have their defaults may be left out
        found = [
            x for place in tensor_places if place < count and (x := arguments[place]) is not None
        ]
        return list(chain(*found)) if has_lists else found

    def shortcut(*arguments: Any) -> Any:
        if torch.compiler.is_compiling() or are_watched(tensors := tensors_among(arguments)):
            return operator(*arguments)
        if _wants_gradients(tensors):
            return differentiate(lambda: run(*arguments), *arguments)
        return run(*arguments)

    def below_autograd(keys: Any, arguments: Sequence[Any]) -> Any:
        if keys.highestPriorityTypeId() in _BACK_ENDS:
            return run(*arguments)  # spares a second trip through the dispatcher
        with torch._C._AutoDispatchBelowAutograd():
            return operator.redispatch(keys, *arguments)

    # A transform such as vmap hides the ones around it from Python. Only the dispatcher peels
    # them off one by one, and it comes here for each that differentiates.
    def with_autograd(keys: Any, *arguments: Any) -> Any:
        keys = keys & _BELOW_AUTOGRAD
        if not _wants_gradients(tensors_among(arguments)):
            return below_autograd(keys, arguments)

        def compute() -> Any:
            if not keys.has(_OUTER_TRANSFORMS):
                return below_autograd(keys, arguments)
            # Recording has turned both modes off, and the outer transforms would see constants.
            with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):
                return below_autograd(keys, arguments)

        return differentiate(compute, *arguments)

    LIBRARY.impl(name, with_autograd, "Autograd", with_keyset=True)
    SHORTCUTS[name] = shortcut
    return operator


def _wants_gradients(tensors: Sequence[Tensor]) -> bool:
    for tensor in tensors if forward_ad._current_level >= 0 else ():
        if forward_ad.unpack_dual(tensor).tangent is not None:  # type: ignore[no-untyped-call]
            raise no_forward_mode("an argument has a tangent")
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def no_forward_mode(cause: str) -> NotImplementedError:
    return NotImplementedError(
        f"{cause}, and fmha_native has no forward-mode derivatives; use backward(), grad or jacrev"
    )


def no_gradient(name: str, advice: str = "") -> NotImplementedError:
    return NotImplementedError(
        f"{name} asks for gradients, and fmha_native has none for it; detach it{advice}"
    )
