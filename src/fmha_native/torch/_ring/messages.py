"""What ranks tell each other: that their calls agree, then keys and their gradients."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch.distributed as dist
from torch import Tensor


def require_agreement(
    group: Any, facts: Mapping[str, object], error: Exception | None = None
) -> None:
    """Every rank raises or none does, so that none is left waiting. One with an `error` is to raise
    that itself."""
    reports: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(reports, (facts, error and f"{type(error).__name__}: {error}"), group)
    if error:
        return
    for rank, (_, its_error) in enumerate(reports):
        if its_error:
            raise ValueError(f"rank {rank} of the ring refused its call with {its_error}")
    first = reports[0][0]
    for rank, (its_facts, _) in enumerate(reports):
        for name, fact in first.items():
            if its_facts[name] != fact:
                raise ValueError(
                    f"{name} is {its_facts[name]!s:.200} on rank {rank} of the ring, but "
                    f"{fact!s:.200} on rank 0; expected the same on all"
                )


class Exchange:
    """Sends and receipts that run while the rank computes. Between two ranks, they pair up in
    the order in which they were added."""

    def __init__(self, group: Any) -> None:
        self._group: Any = dist.group.WORLD if group is None else group
        self._operations: list[Any] = []
        self._requests: list[Any] = []

    def send(self, tensor: Tensor, rank: int) -> None:
        self._add(dist.isend, tensor, rank)

    def receive(self, tensor: Tensor, rank: int) -> Tensor:
        self._add(dist.irecv, tensor, rank)
        return tensor

    def __enter__(self) -> None:
        if self._operations:
            self._requests = dist.batch_isend_irecv(self._operations)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        for request in () if failure else self._requests:
            request.wait()

    def _add(self, operation: Any, tensor: Tensor, rank: int) -> None:
        peer = dist.get_global_rank(self._group, rank)
        self._operations.append(dist.P2POp(operation, tensor, peer, self._group))
