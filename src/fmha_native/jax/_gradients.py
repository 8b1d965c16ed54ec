"""Attention's derivatives: first ones by the backward pass, and an error for any other."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

import fmha_native as fm

from ._arguments import stand_ins
from ._calls import Arrays, Settings, backward, forward
from ._vmap import batchable


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attention(settings: Settings, arrays: Arrays) -> Any:
    return batchable(partial(forward, settings))(arrays)


def _record(settings: Settings, given: dict[str, Any]) -> Any:
    arrays = {name: x.value for name, x in given.items()}
    # A dict's keys pass from one rule to the other as they are, and are not traced.
    wanted = {name: None for name, x in given.items() if x.perturbed}
    for name in wanted.keys() - set(fm.Gradients._fields):
        raise NotImplementedError(
            f"{name} is being differentiated, and fmha_native has no gradient for it; pass it "
            "through jax.lax.stop_gradient"
        )
    results = _first_order(partial(forward, settings._replace(return_lse=True)), arrays)
    returned = results if settings.return_lse else {"out": results["out"]}
    return returned, (arrays, results, wanted)


def _differentiate(settings: Settings, recorded: Any, upstream: dict[str, Any]) -> Any:
    arrays, results, wanted = recorded
    given = {f"d{name}": x for name, x in upstream.items() if not isinstance(x, SymbolicZero)}
    operands = {"dout": jnp.zeros_like(results["out"])} | given | arrays | results
    _check_backward(settings, operands)
    names = tuple(wanted)
    gradients = _first_order(partial(backward, settings, names), operands, names)
    return ({name: gradients.get(name) for name in arrays},)


def _check_backward(settings: Settings, operands: Arrays) -> None:
    """For what only the forward pass serves, so that it is refused while tracing."""
    names = "dout", "q", "k", "v", "out", "lse", "page_table"
    arrays = stand_ins({name: x for name, x in operands.items() if name in names})
    options: dict[str, Any] = {
        "layout": settings.layout,
        "out_dtype": settings.out_dtype,
        "device": "cpu",
    }
    fm.attention_backward.explain(**arrays, **options)


def _first_order(run: Any, arrays: Arrays, wanted: tuple[str, ...] = ()) -> Any:
    function = jax.custom_jvp(batchable(run, wanted))

    @function.defjvp
    def refuse(*_: object) -> Any:
        raise NotImplementedError(
            "a gradient of attention is being differentiated, and fmha_native has no second "
            "derivatives"
        )

    return function(arrays)


_attention.defvjp(_record, _differentiate, symbolic_zeros=True)
# So that calls outside `jit` are traced once.
attention = jax.jit(_attention, static_argnums=0)
