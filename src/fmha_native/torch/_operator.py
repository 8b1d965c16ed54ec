"""Attention and its backward pass as torch operators."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, get_type_hints

import torch
from torch import Tensor
from torch.autograd import forward_ad

from . import _autograd, _kernels, _vmap
from ._kernels import DIFFERENTIABLE, Call
from ._library import LIBRARY, Compute, define, no_forward_mode

_NUMBERS = "scale", "softcap"
_SCHEMA_TYPES: dict[object, str] = {Tensor: "Tensor", bool: "bool", float: "float", str: "str"}
_SCHEMA_TYPES |= {Tensor | None: "Tensor?", float | None: "float?"}
_WITHOUT_DROPOUT = Call._fields[: Call._fields.index("dropout")]
_DEFAULTS = {name: Call._field_defaults[name] for name in _WITHOUT_DROPOUT[3:]}


def call_attention(q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
    """The operator, with its options by name. A tensor may stand for a number."""
    options = {**_DEFAULTS, **options}  # torch 2.6 cannot compile `|`
    for name in _NUMBERS:
        if isinstance(options[name], Tensor):
            options[name] = as_number(options[name], name)
    # torch takes keywords and a schema's defaults more slowly.
    if "dropout" in options:
        out = attention_with_lse(*Call(q, k, v, **options))[0]
    else:
        out = attention(q, k, v, *options.values())
    return _refuse_lost_tangents(out)


def as_number(tensor: Tensor, name: str) -> float:
    """`float` alone would cut the tensor off from its derivatives."""
    return float(_constant(tensor, name))


def _refuse_lost_tangents(out: Tensor) -> Tensor:
    """Compiled code drops tangents before they reach us, so we cannot tell whether it had any."""
    if forward_ad._current_level >= 0 and torch.compiler.is_compiling():
        # Raising here would only make the compiler leave this call out of the graph.
        out = _failure(out, "compiled code may have been given tangents")
    return out


def _copy(tensor: Tensor, text: str) -> Tensor:
    return tensor.clone()


def _fail(tensor: Tensor, cause: str) -> Tensor:
    raise no_forward_mode(cause)


def _refuse_gradient(compute: Compute, tensor: Tensor, name: str) -> Tensor:
    raise NotImplementedError(
        f"{name} asks for gradients, and fmha_native takes it as a number; detach it"
        + ", or multiply the query by it" * (name == "scale")
    )


def _keep_lse(compute: Compute, *arguments: Any) -> Any:
    return attention_with_lse(*Call(*arguments))[0]


def _parameters(names: Sequence[str]) -> str:
    types = get_type_hints(Call)
    return ", ".join(f"{_SCHEMA_TYPES[types[name]]} {name}" for name in names)


# For inference: it has no LSE to write unless gradients are due.
attention = define(
    f"_attention({_parameters(_WITHOUT_DROPOUT)}) -> Tensor",
    _kernels.attention,
    _kernels.empty_output,
    _keep_lse,
)
attention_with_lse = define(
    f"_attention_with_lse({_parameters(Call._fields)}) -> (Tensor, Tensor)",
    _kernels.attention_with_lse,
    _kernels.empty_output_and_lse,
    _autograd.Attention.record,
)
attention_backward = define(
    "_attention_backward(bool[] wanted, Tensor dout, Tensor? dlse, Tensor out, Tensor lse, "
    f"{_parameters(Call._fields)}) -> ({', '.join('Tensor' for _ in DIFFERENTIABLE)})",
    _kernels.attention_backward,
    _kernels.empty_gradients,
    _autograd.Gradients.record,
)
_constant = define("_constant(Tensor tensor, str name) -> Tensor", _copy, _copy, _refuse_gradient)
_failure = define(
    "_failure(Tensor tensor, str name) -> Tensor", _fail, _copy, _autograd.Identity.record
)

for _operator, _rule in (
    (attention, _vmap.forward_rule),
    (attention_with_lse, _vmap.forward_rule),
    (attention_backward, _vmap.backward_rule),
):
    torch.library.register_vmap(_operator, partial(_rule, _operator), lib=LIBRARY)
