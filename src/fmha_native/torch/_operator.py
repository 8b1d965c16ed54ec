"""Attention as a torch operator, which refuses every derivative."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

import fmha_native as fm

_LIBRARY: Any = torch.library.Library("fmha_native", "FRAGMENT")  # type: ignore[no-untyped-call]
_BELOW_AUTOGRAD = torch._C._after_autograd_keyset
_BACK_ENDS = torch._C.DispatchKey.CPU, torch._C.DispatchKey.CUDA
_NUMBERS = "scale", "softcap"
# What callers know the operator's arguments as.
_TORCH_NAMES = {
    "q": "query",
    "k": "key",
    "v": "value",
    "mask": "attn_mask",
    "bias": "attn_mask or bias",
}


def axis_order(tensor: Tensor) -> list[int]:
    """From the outermost in memory to the innermost.

    Axes that take no room keep their place, and so do the channels, as in torch's results.
    """
    shape, strides = tensor.shape, tensor.stride()
    order = list(range(len(shape)))
    places = [axis for axis in order[:-1] if shape[axis] > 1 and strides[axis] > 0]
    # The compiler cannot trace `sorted` over symbolic strides.
    for count, inner in enumerate(places):
        for outer in places[:count]:
            if strides[order[outer]] < strides[order[inner]]:
                order[outer], order[inner] = order[inner], order[outer]
    return order


def call_attention(q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
    """The operator, with its options by name. A tensor may stand for a number."""
    options = _DEFAULTS | options
    for name in _NUMBERS:
        if isinstance(options[name], Tensor):
            # `float` alone would cut the tensor off from its derivatives.
            options[name] = float(_constant(options[name], name))
    # torch takes keywords and a schema's defaults more slowly.
    return _refuse_lost_tangents(attention(q, k, v, *options.values()))


def _refuse_lost_tangents(out: Tensor) -> Tensor:
    """Compiled code drops tangents before they reach us, so we cannot tell whether it had any."""
    if forward_ad._current_level >= 0 and torch.compiler.is_compiling():
        # Raising here would only make the compiler leave this call out of the graph.
        out = _failure(out, "forward-mode AD around compiled code")
    return out


def _run(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    sinks: Tensor | None,
    causal: bool,
    scale: float | None,
    softcap: float | None,
    align: str,
    layout: str,
) -> Tensor:
    """This signature is the operator's schema, whose names exported programs hold.

    With `out`, they are also the keywords of `fm.attention`.
    """
    out = _empty_result(q, k, v)
    if out.numel():
        fm.attention(**locals())
    return out


def _empty_result(q: Tensor, k: Tensor, v: Tensor, *_options: object) -> Tensor:
    """As in torch it is laid out like the query, so that merging heads copies nothing."""
    shape = *q.shape[:-1], v.shape[-1]
    if q.is_contiguous():
        return q.new_empty(shape)
    return torch.empty_permuted(shape, axis_order(q), dtype=q.dtype, device=q.device)


def _copy(tensor: Tensor, name: str) -> Tensor:
    return tensor.clone()


def _fail(tensor: Tensor, name: str) -> Tensor:
    raise NotImplementedError(
        f"{name} asks for gradients, and fmha_native has no backward pass; run under "
        "torch.no_grad() or torch.inference_mode()"
    )


def _refuse_derivatives(names: Sequence[str], tensors: Sequence[Tensor | None]) -> None:
    backward, forward = torch.is_grad_enabled(), forward_ad._current_level >= 0
    if not (backward or forward):
        return
    for name, tensor in zip(names, tensors, strict=False):
        if tensor is None:
            continue
        tangent = forward_ad.unpack_dual(tensor).tangent if forward else None  # type: ignore[no-untyped-call]
        if (backward and tensor.requires_grad) or tangent is not None:
            _fail(tensor, name)


def _define(
    name: str,
    run: Callable[..., Tensor],
    fake: Callable[..., Tensor],
    tensor_names: Callable[[Sequence[Any]], Sequence[str]],
) -> Any:
    """`custom_op` would import the compiler at the first call, which takes seconds."""
    schema = torch.library.infer_schema(run, mutates_args=())
    _LIBRARY.define(name + schema, tags=torch.Tag.pt2_compliant_tag)
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"fmha_native::{name}", fake, lib=_LIBRARY)
    operator = getattr(torch.ops.fmha_native, name).default

    # A transform such as vmap hides the ones around it from Python. Only the dispatcher peels
    # them off one by one, and it comes here for each that differentiates.
    def without_derivatives(keys: Any, *arguments: Any) -> Any:
        _refuse_derivatives(tensor_names(arguments), arguments)
        keys = keys & _BELOW_AUTOGRAD
        if keys.highestPriorityTypeId() in _BACK_ENDS:
            return run(*arguments)  # spares a second trip through the dispatcher
        with torch._C._AutoDispatchBelowAutograd():
            return operator.redispatch(keys, *arguments)

    _LIBRARY.impl(name, without_derivatives, "Autograd", with_keyset=True)
    return operator


_PARAMETERS = list(inspect.signature(_run).parameters)
_DEFAULTS: dict[str, Any] = dict.fromkeys(_PARAMETERS[3:])
_DEFAULTS |= {"causal": False, "align": "top_left", "layout": "bhsd"}
_TENSOR_NAMES = [_TORCH_NAMES.get(x, x) for x in _PARAMETERS[: _PARAMETERS.index("causal")]]
attention = _define("_attention", _run, _empty_result, lambda arguments: _TENSOR_NAMES)
_constant = _define("_constant", _copy, _copy, lambda arguments: arguments[1:])
_failure = _define("_failure", _fail, _copy, lambda arguments: arguments[1:])
