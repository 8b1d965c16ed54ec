"""Sees which layers reach our kernels, and plants faults there to show that the sweep can fail."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from transformers import AttentionInterface

import fmha_native as fm

FAULTS: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {
    "mask": lambda options: dict.fromkeys(["mask", "bias", "key_ranges", "kv_eff_lens"]),
    "causality": lambda options: {"causal": False},
    "scale": lambda options: {"scale": 1.05 * (options["scale"] or 0.25)},
}


@contextmanager
def watching(fault: str | None) -> Iterator[set[type]]:
    """Gives a set that collects the class of each layer on whose behalf a kernel runs."""
    served: set[type] = set()
    callers: list[type] = []
    kernel = fm.attention
    adapter: Any = AttentionInterface._global_mapping["fmha_native"]

    def watched_kernel(*arrays: Any, **options: Any) -> Any:
        served.add(callers.pop())
        return kernel(*arrays, **options | (FAULTS[fault](options) if fault else {}))

    def watched_adapter(layer: Any, *arguments: Any, **options: Any) -> Any:
        callers.append(type(layer))
        return adapter(layer, *arguments, **options)

    with (
        patch.object(fm, "attention", watched_kernel),
        patch.dict(AttentionInterface._global_mapping, fmha_native=watched_adapter),
    ):
        yield served
