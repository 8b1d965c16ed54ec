"""Both passes of one rank. In step s it meets the keys of the rank that is s places before it.

Keys come straight from their owner, and gradients go straight back, so a step that the mask hides
moves nothing.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import fmha_native as fm

from .._attend import later_seed
from .._layout import empty_in_order_of, lse_shape
from .messages import Exchange
from .plan import Meeting, Piece, Plan

_Pair = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Ring:
    group: Any
    rank: int
    plan: Plan
    options: dict[str, Any]  # those that every meeting shares
    seed: Tensor | None

    def forward(self, q: Tensor, k: Tensor, v: Tensor, sinks: Tensor | None) -> _Pair:
        wide, layout = _sum_dtype(q), self.options["layout"]
        out = empty_in_order_of(q, (*q.shape[:-1], v.shape[-1]), wide)
        lse = q.new_empty(lse_shape(out, layout), dtype=wide)
        own = held = k.contiguous(), v.contiguous()
        for step in range(self.plan.ranks):
            exchange = Exchange(self.group)
            upcoming = self._pass_keys(exchange, own, step + 1)
            with exchange:
                # In the first step, these come before the others that have their rows.
                meetings = sorted(self._meetings(step), key=lambda meeting: not meeting.is_own)
                for meeting in meetings:
                    total, its_lse = self._part(out, meeting.rows), _rows_of(lse, meeting.rows)
                    part, part_lse = fm.attention(
                        **self.call(meeting, q, *held, sinks),
                        out_dtype=wide,
                        out=total if meeting.is_own else None,
                        return_lse=True,
                    )
                    if not meeting.is_own:
                        parts = [total, part], [its_lse, part_lse]
                        _, part_lse = fm.merge(*parts, layout=layout, out=total)
                    its_lse.copy_(part_lse)
            held = upcoming
        return out.to(q.dtype), lse

    def backward(
        self, wrt: list[str], results: dict[str, Tensor], inputs: dict[str, Any]
    ) -> dict[str, Tensor]:
        """`results` are the forward pass's with their gradients, and `inputs` q, k, v and sinks."""

        def blanks(names: list[str]) -> dict[str, Tensor]:
            return {x: inputs[x].new_zeros(inputs[x].shape, dtype=wide) for x in names}

        wide, travelling = _sum_dtype(inputs["q"]), [x for x in "kv" if x in wrt]
        totals = blanks(wrt)
        own = held = inputs["k"].contiguous(), inputs["v"].contiguous()
        finished: dict[str, Tensor] = {}
        # One step more than there are ranks brings the last gradients home.
        for step in range(self.plan.ranks + 1):
            exchange, arriving = Exchange(self.group), {}
            upcoming = self._pass_keys(exchange, own, step + 1)
            for tensor in finished.values():
                exchange.send(tensor, self._before(step - 1))
            if step > 1 and self.plan.needs(user := self._before(1 - step), self.rank):
                arriving = {x: exchange.receive(y, user) for x, y in blanks(travelling).items()}
            with exchange:
                meetings = self._meetings(step)
                finished = blanks(travelling) if step > 0 and meetings else {}
                for meeting in meetings:
                    call = self.call(meeting, inputs["q"], *held, inputs["sinks"])
                    self._add_gradients(meeting, call, results, totals | finished)
            for name, tensor in arriving.items():
                totals[name] += tensor
            held = upcoming
        return totals

    def call(
        self, meeting: Meeting, q: Tensor, k: Tensor, v: Tensor, sinks: Tensor | None
    ) -> dict[str, Any]:
        """The arguments that a meeting has in both passes."""
        call = self.options | meeting.positions | {"q": self._part(q, meeting.rows)}
        call |= {"k": self._part(k, meeting.keys), "v": self._part(v, meeting.keys)}
        if meeting.is_own:
            call["sinks"] = sinks
        if self.seed is not None:
            # Each meeting has offsets of its own, though every rank may have the same seed.
            number = meeting.rows.number * self.plan.piece_count + meeting.keys.number
            heads = q.shape[:-1].numel() // max(self.plan.rows, 1) * len(self.plan.starts or [0])
            call["seed"] = later_seed(self.seed, number, heads)
        return call

    def _add_gradients(
        self,
        meeting: Meeting,
        call: dict[str, Any],
        results: dict[str, Tensor],
        sums: dict[str, Tensor],
    ) -> None:
        wrt = [name for name in sums if name != "sinks" or meeting.is_own]
        if not wrt:
            return
        call = call | {x: self._part(results[x], meeting.rows) for x in ("out", "dout")}
        call |= {x: _rows_of(results[x], meeting.rows) for x in ("lse", "dlse")}
        deterministic = torch.are_deterministic_algorithms_enabled()
        gradients = fm.attention_backward(**call, wrt=wrt, deterministic=deterministic)
        for name in wrt:
            total = sums[name]
            if name != "sinks":
                total = self._part(total, meeting.rows if name == "q" else meeting.keys)
            total += getattr(gradients, name)

    def _before(self, steps: int) -> int:
        return (self.rank - steps) % self.plan.ranks

    def _meetings(self, step: int) -> list[Meeting]:
        return self.plan.meetings(self.rank, self._before(step)) if step < self.plan.ranks else []

    def _pass_keys(self, exchange: Exchange, own: _Pair, step: int) -> _Pair:
        """Returns the arrays that will hold that step's keys and values, if it has any."""
        if step >= self.plan.ranks:
            return own
        source, user = self._before(step), self._before(-step)
        for tensor in own if self.plan.needs(user, self.rank) else ():
            exchange.send(tensor, user)
        if not self.plan.needs(self.rank, source):
            return own
        k, v = (exchange.receive(torch.empty_like(tensor), source) for tensor in own)
        return k, v

    def _part(self, tensor: Tensor, piece: Piece) -> Tensor:
        return tensor.narrow(
            position_axis(tensor, self.options["layout"]), piece.place, piece.length
        )


def position_axis(tensor: Tensor, layout: str) -> int:
    return -3 if layout == "bshd" and tensor.ndim > 2 else -2


def _rows_of(lse: Tensor, piece: Piece) -> Tensor:
    return lse.narrow(-1, piece.place, piece.length)


def _sum_dtype(tensor: Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)
