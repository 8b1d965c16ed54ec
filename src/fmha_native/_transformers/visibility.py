"""Which keys each row sees, as lengths and ranges."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor


class Visibility(NamedTuple):
    """All of these apply. They are named as the operator's options."""

    causal: bool = False
    window_left: int | None = None
    window_right: int | None = None
    q_offset: int | Tensor = 0  # the first row's place among the keys
    kv_eff_lens: Tensor | None = None
    key_ranges: Tensor | None = None  # [B or 1, 1, Sq or 1, 1, 2]
    mask: Tensor | None = None  # [B, 1, 1, Sk], for padding that may have holes

    def options(self) -> dict[str, Any]:
        options = {name: x for name, x in zip(self._fields, self, strict=True) if x is not None}
        if not isinstance(self.q_offset, Tensor):
            options["common_q_offset"] = options.pop("q_offset")
        return options

    def within(self, start: Tensor, stop: Tensor) -> Visibility:
        """Less the keys outside these bounds, each [B or 1, Sq or 1]."""
        if self.key_ranges is not None:
            start = torch.maximum(start, self.key_ranges[:, 0, :, 0, 0])
            stop = torch.minimum(stop, self.key_ranges[:, 0, :, 0, 1])
        ranges = torch.stack(torch.broadcast_tensors(start, stop), -1)  # type: ignore[no-untyped-call]
        return self._replace(key_ranges=ranges[:, None, :, None].int())

    def without_positions(self, rows: int, keys: int, device: torch.device) -> Visibility:
        """The same keys, by ranges and the mask alone."""
        offset = self.q_offset
        places = torch.arange(rows, device=device)[None]
        places = places + (offset[:, None] if isinstance(offset, Tensor) else offset)
        left, right = self.window_left, 0 if self.causal else self.window_right
        start = places.new_zeros(1, 1) if left is None else places - left
        stop = places.new_full((1, 1), keys) if right is None else places + (right + 1)
        if self.kv_eff_lens is not None:
            stop = torch.minimum(stop, self.kv_eff_lens[:, None])
        return Visibility(key_ranges=self.key_ranges, mask=self.mask).within(start, stop)

    def dense(self, shape: tuple[int, ...], device: torch.device) -> Tensor:
        ranges: Any = self.without_positions(shape[2], shape[3], device).key_ranges
        keys = torch.arange(shape[3], device=device, dtype=torch.int32)
        mask = (keys >= ranges[..., 0]) & (keys < ranges[..., 1])
        seen: Tensor = mask if self.mask is None else mask & self.mask
        return seen.expand(shape).clone(memory_format=torch.contiguous_format)


def with_padding(visibility: Visibility, real: Tensor, may_read: bool) -> Visibility:
    """`real` is [B, Sk]. If the host may read it, the fewest options that say the same are used."""
    keys = real.shape[1]
    start, stop, count = runs_of(real)
    on_left = on_right = has_holes = True
    if may_read:
        rows = torch.stack([start, stop, count], -1).tolist()
        on_left = any(first > 0 and some for first, _, some in rows)
        on_right = any(end < keys for _, end, _ in rows)
        has_holes = any(0 < some < end - first for first, end, some in rows)
    if has_holes:
        visibility = visibility._replace(mask=real[:, None, None].clone())
    if on_left:
        return visibility.within(start[:, None], stop[:, None])
    return visibility._replace(kv_eff_lens=stop) if on_right else visibility


def runs_of(mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Along the last axis: where the true entries start and stop, and how many there are."""
    keys = mask.shape[-1]
    places = torch.arange(keys, device=mask.device, dtype=torch.int32)
    start, stop = torch.where(mask, places, keys).amin(-1), (mask * (places + 1)).amax(-1)
    return start, stop, mask.sum(-1, dtype=torch.int32)
