"""The operators under `torch.vmap`: one call over a larger batch where that means the same."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._kernels import DIFFERENTIABLE, Call

_Axes = Sequence[Any]
# The arrays that may have a batch axis, and their rank with it.
_RANKS = {"mask": 4, "bias": 4, "key_ranges": 5, "alibi_slopes": 2}
_RANKS |= {"q_eff_lens": 1, "kv_eff_lens": 1, "q_offset": 1}


def forward_rule(operator: Any, info: Any, axes: _Axes, *arguments: Any) -> Any:
    samples = _Samples(info.batch_size, axes, arguments)
    call = Call(*samples.stacked)
    if not _can_fold(call):
        return samples.one_by_one(operator), 0
    results = operator(*_folded(call)[: len(arguments)])
    if isinstance(results, Tensor):
        return results.unflatten(0, call.q.shape[:2]), 0  # type: ignore[no-untyped-call]
    return tuple(x.unflatten(0, call.q.shape[:2]) for x in results), 0


def backward_rule(operator: Any, info: Any, axes: _Axes, *arguments: Any) -> Any:
    samples = _Samples(info.batch_size, axes, arguments)
    wanted, dout, dlse, out, lse, *rest = samples.stacked
    call = Call(*rest)
    # A bias's gradient may be summed over the batch, which must not reach across samples.
    if wanted[DIFFERENTIABLE.index("bias")] or not _can_fold(call):
        return samples.one_by_one(operator), 0
    rows = (x if x is None else x.flatten(0, 1) for x in (dout, dlse, out, lse))
    gradients = zip(operator(wanted, *rows, *_folded(call)), wanted, strict=True)
    unfolded = tuple(x.unflatten(0, call.q.shape[:2]) if flag else x for x, flag in gradients)
    return unfolded, tuple(0 if flag else None for flag in wanted)


def samples_first(tensor: Tensor, axis: int | None, count: int) -> Tensor:
    return tensor.expand(count, *tensor.shape) if axis is None else tensor.movedim(axis, 0)


class _Samples:
    """`stacked` has the arguments, each tensor as a view with the samples along its first axis."""

    def __init__(self, count: int, axes: _Axes, arguments: Sequence[Any]) -> None:
        pairs = zip(arguments, axes, strict=True)
        self.count = count
        self.stacked: list[Any] = [
            samples_first(x, axis, count) if isinstance(x, Tensor) else x for x, axis in pairs
        ]

    def one_by_one(self, operator: Any) -> Any:
        """With no samples, their sum gives the results a shape, and a place in the graph."""

        def column(x: Any) -> Sequence[Any]:
            if not isinstance(x, Tensor):
                return [x] * max(self.count, 1)
            return x.unbind() or [x.sum(0, dtype=x.dtype)]

        results = [operator(*sample) for sample in zip(*map(column, self.stacked), strict=True)]
        if isinstance(results[0], Tensor):
            return torch.stack(results)[: self.count]
        return tuple(torch.stack(parts)[: self.count] for parts in zip(*results, strict=True))


def _can_fold(call: Call) -> bool:
    """Not sinks or pages, which have no batch axis, nor dropout, whose mask depends on a sequence's
    place in the batch."""
    others = (x for name, x in zip(Call._fields[3:], call[3:], strict=True) if name not in _RANKS)
    return (
        not any(isinstance(x, Tensor) for x in others)
        and not call.dropout
        and call.q.ndim == call.k.ndim == call.v.ndim == 5
    )


def _folded(call: Call) -> Call:
    count, batch = call.q.shape[:2]

    def fold(x: Tensor, rank: int) -> Tensor:
        x = x.reshape(count, *[1] * (rank + 1 - x.ndim), *x.shape[1:])
        return x.expand(count, batch, *x.shape[2:]).flatten(0, 1)

    q, k, v = (x.flatten(0, 1) for x in call[:3])
    given = {name: x for name in _RANKS if (x := getattr(call, name)) is not None}
    folded: dict[str, Any] = {name: fold(x, _RANKS[name]) for name, x in given.items()}
    return call._replace(q=q, k=k, v=v, **folded)
