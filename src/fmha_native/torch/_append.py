"""`fm.append` as a torch operator, which writes its caches in place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import fmha_native as fm

from ._append_call import WRITTEN, Append
from ._append_gradients import append_with_gradients
from ._library import LIBRARY, Compute, define
from ._schema import parameters


def _run(*arguments: Any) -> Tensor:
    call = Append(*arguments)
    turned: Tensor | None = fm.append(**call.keywords())
    written = [x for name in WRITTEN if (x := getattr(call, name)) is not None]
    torch.autograd.graph.increment_version(written)
    return _empty(*call) if turned is None else turned


def _empty(*arguments: Any) -> Tensor:
    """Without q, the result has no elements."""
    call = Append(*arguments)
    return call.k.new_empty(0) if call.q is None else call.q.new_empty(call.q.shape)


def _record(compute: Compute, *arguments: Any) -> Tensor:
    return append_with_gradients(append, Append(*arguments))


def _one_by_one(info: Any, axes: Sequence[int | None], *arguments: Any) -> tuple[Tensor, int]:
    for name, x, axis in zip(Append._fields, arguments, axes, strict=True):
        if name in WRITTEN and x is not None and axis is None:
            raise ValueError(f"every sample of vmap would write one {name}; map over it too")
    pairs = list(zip(arguments, axes, strict=True))
    results = [
        append(*(x if axis is None else x.select(axis, sample) for x, axis in pairs))
        for sample in range(info.batch_size)
    ]
    return torch.stack(results), 0


_ALIASES = dict(zip(WRITTEN, "abcd", strict=True))
append = define(
    f"_append({parameters(Append, Append._fields, aliases=_ALIASES)}) -> Tensor",
    _run,
    _empty,
    _record,
)
torch.library.register_vmap(append, _one_by_one, lib=LIBRARY)
