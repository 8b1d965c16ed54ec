"""The operators' derivatives: first ones by the backward pass, and an error for second ones."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ._kernels import DIFFERENTIABLE, Call
from ._library import SHORTCUTS, Compute, Recording, no_gradient

_PLACES = [Call._fields.index(name) for name in DIFFERENTIABLE]


class Attention(Recording):
    @staticmethod
    def forward(ctx: Any, compute: Compute, *arguments: Any) -> Any:
        for name, needed in zip(Call._fields, ctx.needs_input_grad[1:], strict=False):
            if needed and name not in DIFFERENTIABLE:
                raise no_gradient(name)
        out, lse = compute()
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(out, lse, *(x if isinstance(x, Tensor) else None for x in arguments))
        ctx.options = [None if isinstance(x, Tensor) else x for x in arguments]
        return out, lse

    @staticmethod
    def backward(ctx: Any, dout: Tensor | None, dlse: Tensor | None) -> Any:
        out, lse, *tensors = ctx.saved_tensors
        arguments = [y if x is None else x for x, y in zip(tensors, ctx.options, strict=True)]
        needed = ctx.needs_input_grad[1:]
        wanted = [needed[place] for place in _PLACES]
        dout = torch.zeros_like(out) if dout is None else dout
        backward = SHORTCUTS["_attention_backward"]
        found = dict(zip(_PLACES, backward(wanted, dout, dlse, out, lse, *arguments), strict=True))
        return None, *(found.get(place) if flag else None for place, flag in enumerate(needed))


class Gradients(Recording):
    """`torch.func.grad` records every backward pass, so only using the record is an error."""

    @staticmethod
    def forward(ctx: Any, compute: Compute, *arguments: Any) -> Any:
        return compute()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        raise NotImplementedError(
            "a gradient of attention is being differentiated, and fmha_native has no second "
            "derivatives"
        )


class Identity(Recording):
    """For an operator that takes a tensor and one more argument, and stands for that tensor."""

    @staticmethod
    def forward(ctx: Any, compute: Compute, *arguments: Any) -> Any:
        return compute()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return None, gradient, None
