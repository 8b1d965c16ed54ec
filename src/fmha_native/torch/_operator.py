"""Attention and its backward pass as torch operators."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from . import _autograd, _kernels, _vmap
from ._kernels import DIFFERENTIABLE, Call
from ._library import LIBRARY, SHORTCUTS, Compute, define, no_forward_mode, no_gradient
from ._schema import parameters

_NUMBERS = "scale", "softcap"
_WITHOUT_DROPOUT = Call._fields[: Call._fields.index("dropout")]
_WITH_DROPOUT = Call._fields[: Call._fields.index("seed") + 1]
_ALL = parameters(Call, Call._fields, required=len(_WITH_DROPOUT))
_DEFAULTS = {name: Call._field_defaults[name] for name in _WITHOUT_DROPOUT[3:]}


def call_attention(q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
    """The operator, with its options by name. A tensor may stand for a number."""
    options = {**_DEFAULTS, **options}  # torch 2.6 cannot compile `|`
    for name in _NUMBERS:
        if isinstance(options[name], Tensor):
            options[name] = as_number(options[name], name)
    # torch takes keywords and a schema's defaults more slowly.
    if len(options) == len(_DEFAULTS):
        out = SHORTCUTS["_attention"](q, k, v, *options.values())
    elif "dropout" in options and 3 + len(options) == len(_WITH_DROPOUT):
        out = SHORTCUTS["_attention_with_lse"](*Call(q, k, v, **options)[: len(_WITH_DROPOUT)])[0]
    else:
        out = SHORTCUTS["_attention_in_full"](*Call(q, k, v, **options))
    return refuse_lost_tangents(out)


def as_number(tensor: Tensor, name: str) -> float:
    """`float` alone would cut the tensor off from its derivatives."""
    return float(_constant(tensor, name))


def refuse_lost_tangents(out: Tensor) -> Tensor:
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
    raise no_gradient(name, ", or multiply the query by it" * (name == "scale"))


def _keep_lse(compute: Compute, *arguments: Any) -> Any:
    given = Call(*arguments)[: max(len(arguments), len(_WITH_DROPOUT))]
    return SHORTCUTS["_attention_with_lse"](*given)[0]


# For inference, these two have no LSE to write unless gradients are due. The first has only the
# drop-in function's options, since each parameter costs time.
attention = define(
    f"_attention({parameters(Call, _WITHOUT_DROPOUT)}) -> Tensor",
    _kernels.attention,
    _kernels.empty_output,
    _keep_lse,
)
attention_in_full = define(
    f"_attention_in_full({_ALL}) -> Tensor",
    _kernels.attention_in_full,
    _kernels.empty_output_in_full,
    _keep_lse,
)
attention_with_lse = define(
    f"_attention_with_lse({_ALL}) -> (Tensor, Tensor)",
    _kernels.attention_with_lse,
    _kernels.empty_output_and_lse,
    _autograd.Attention.record,
)
attention_backward = define(
    "_attention_backward(bool[] wanted, Tensor dout, Tensor? dlse, Tensor out, Tensor lse, "
    f"{_ALL}) -> ({', '.join('Tensor' for _ in DIFFERENTIABLE)})",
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
    (attention_in_full, _vmap.forward_rule),
    (attention_with_lse, _vmap.forward_rule),
    (attention_backward, _vmap.backward_rule),
):
    torch.library.register_vmap(_operator, partial(_rule, _operator), lib=LIBRARY)
