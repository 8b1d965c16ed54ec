"""One rank's checks of its call, and what it must then agree on with the others."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import fmha_native as fm
from fmha_native._keywords import advice_on

from .._arguments import integer, number, optional_array, pair, seed_array
from .._attend import drawn_seed, require_one_dtype
from .._library import no_gradient
from .passes import Ring, position_axis
from .plan import Plan

DIFFERENTIABLE = "q", "k", "v", "sinks"
_DEFAULTS: dict[str, Any] = {"causal": False, "dropout": 0.0, "return_lse": False}
_DEFAULTS |= {"align": "bottom_right", "layout": "bhsd"}
_DEFAULTS |= dict.fromkeys(["scale", "window", "alibi_slopes", "softcap", "sinks", "seed"])
_DEFAULTS |= dict.fromkeys(["seqstart_q", "seqstart_k"])


def checked_ring(
    q: Tensor, k: Tensor, v: Tensor, group: Any, order: str, given: dict[str, Any]
) -> tuple[Ring, Tensor | None]:
    """And the sinks. It finds every error that one rank alone could meet later."""
    if unknown := given.keys() - _DEFAULTS.keys():
        advice = advice_on(min(unknown), _DEFAULTS) or f"; it takes {', '.join(_DEFAULTS)}"
        raise TypeError(f"ring_attention takes no {min(unknown)}{advice}")
    options = _DEFAULTS | given
    sinks, seed = optional_array(options["sinks"]), seed_array(options["seed"])
    shared = {x: number(x, options[x]) for x in ("scale", "softcap", "dropout")}
    shared |= {x: options[x] for x in ("causal", "layout")}
    shared["alibi_slopes"] = slopes = optional_array(options["alibi_slopes"])
    shared["window"] = tuple(map(integer, pair("window", options["window"], "(left, right)")))
    if shared["dropout"] > 0 and seed is None:
        seed = drawn_seed(q)
    if slopes is not None and slopes.requires_grad and torch.is_grad_enabled():
        raise no_gradient("alibi_slopes")
    require_one_dtype("q, k and v", q, k, v)
    with torch.no_grad():
        fm.explain(q, k, v, **shared, align=options["align"], sinks=sinks, seed=seed)
    if order not in ("contiguous", "zigzag"):
        raise ValueError(f"order is {order!r}; expected 'contiguous' or 'zigzag'")
    rows, keys = (x.shape[position_axis(x, shared["layout"])] for x in (q, k))
    if order == "zigzag" and (rows % 2 or keys % 2):
        raise ValueError(
            f"q has {rows} positions and k {keys}; in zigzag order expected even numbers"
        )
    ranks, (left, right) = dist.get_world_size(group), shared["window"]
    starts = _document_starts(options, ranks * rows, ranks * keys)
    plan = Plan(
        ranks,
        order == "zigzag",
        rows,
        keys,
        left,
        0 if shared["causal"] else right,
        options["align"] == "top_left",
        starts,
    )
    ring = Ring(group, dist.get_rank(group), plan, shared, seed)
    if starts is not None and slopes is not None and slopes.ndim > 1:
        raise ValueError(
            "alibi_slopes has a batch axis; with seqstart_q expected one for each head"
        )
    with torch.no_grad():
        fm.explain(**ring.call(plan.meetings(ring.rank, ring.rank)[0], q, k, v, sinks))
    return ring, sinks


def _document_starts(options: dict[str, Any], rows: int, keys: int) -> tuple[int, ...] | None:
    of_rows, of_keys = (optional_array(options[x]) for x in ("seqstart_q", "seqstart_k"))
    if of_rows is None and of_keys is None:
        return None
    if (
        of_rows is None
        or rows != keys
        or not (of_keys is None or of_keys.tolist() == of_rows.tolist())
    ):
        raise ValueError("packed documents need seqstart_q, and keys that are packed as q is")
    if of_rows.ndim != 1 or len(of_rows) == 0 or of_rows.is_floating_point():
        raise ValueError("seqstart_q is not a list of integers; expected each start, then the end")
    starts = tuple(of_rows.tolist())
    if any(a > b for a, b in pairwise((0, *starts, rows))):
        raise ValueError(f"seqstart_q does not rise from 0 to {rows}, the length over all ranks")
    return starts


def facts_of(ring: Ring, *inputs: Tensor | None) -> dict[str, object]:
    """All that must be the same on every rank."""
    facts = {x: y for x, y in ring.options.items() if x != "alibi_slopes"}
    facts["order"] = "zigzag" if ring.plan.is_zigzag else "contiguous"
    facts["align"] = "top_left" if ring.plan.is_top_left else "bottom_right"
    facts["seqstart_q"] = ring.plan.starts
    for name, x in zip(DIFFERENTIABLE, inputs, strict=True):
        facts[f"{name}'s shape"] = None if x is None else tuple(x.shape)
        facts[f"{name}'s dtype"] = None if x is None else str(x.dtype)
        # A rank that left out the backward pass would keep the others waiting.
        facts[f"{name}'s need of a gradient"] = (
            x is not None and x.requires_grad and torch.is_grad_enabled()
        )
    return facts
