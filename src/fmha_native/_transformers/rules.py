"""Reads the functions by which transformers describes a mask."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import masking_utils

from .visibility import Visibility, runs_of

_Function = Callable[..., Any]
_CONJUNCTION = masking_utils.and_masks().__code__


class Grid(NamedTuple):
    """A mask's sizes and first positions, by transformers' names."""

    batch_size: int
    q_length: int
    kv_length: int
    q_offset: int | Tensor = 0
    kv_offset: int = 0
    device: Any = "cpu"


def visibility_by(function: _Function, grid: Grid) -> Visibility | None:
    """None for a function that we do not know."""
    # A static cache's offset is a tensor that its first layer changes, so this is also a copy.
    offset = grid.q_offset - grid.kv_offset
    if isinstance(offset, Tensor):
        offset = offset.reshape(-1).expand(grid.batch_size)
    visibility = Visibility(q_offset=offset)
    if function is masking_utils.causal_mask_function:
        return visibility._replace(causal=True)
    if function is masking_utils.bidirectional_mask_function:
        return visibility
    if torch.compiler.is_dynamo_compiling():
        return _measured(function, grid) if function.__code__ is _CONJUNCTION else None
    for maker, variables in _terms(function):
        if maker not in _TERMS:
            return None
        visibility = _TERMS[maker](visibility, grid, **variables)
    return visibility


def _measured(function: _Function, grid: Grid) -> Visibility:
    """The compiler hides a function's closure, but fuses these sums so that no mask is stored."""
    dense: Any = masking_utils.sdpa_mask(
        **grid._asdict(), mask_function=function, allow_is_causal_skip=False
    )
    start, stop, count = runs_of(dense[:, 0])
    torch._assert_async(
        (count >= stop - start).all(),
        "fmha_native: compiled with packed documents, block_sequence_ids must not repeat apart",
    )
    return Visibility().within(start, stop)


def _terms(function: _Function, **outer: Tensor) -> Iterator[tuple[str, dict[str, Any]]]:
    """For each condition that must hold: the function that made it, and with what."""
    if getattr(function, "__module__", None) != masking_utils.__name__:
        yield "", {}
        return
    maker = function.__qualname__.partition(".")[0]
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    variables = {name: cell.cell_contents for name, cell in cells}
    if maker == "and_masks":
        for part in variables["mask_functions"]:
            yield from _terms(part, **outer)
    elif maker == "remap_positions_for_packed_sequence":
        # It comes with the documents, within which it changes no distance.
        yield from _terms(variables.pop("mask_function"), **variables)
    else:
        yield maker, variables | (outer if maker == "chunked_overlay" else {})


def _chunks(
    visibility: Visibility,
    grid: Grid,
    chunk_size: int,
    left_padding: Tensor,
    position_ids: Tensor | None = None,
) -> Visibility:
    places = torch.arange(grid.q_length, device=grid.device)[None] + grid.q_offset
    positions = places if position_ids is None else position_ids
    start = places - grid.kv_offset - (positions - left_padding[:, None]) % chunk_size
    return visibility.within(start, start + chunk_size)


def _documents(visibility: Visibility, grid: Grid, packed_sequence_mask: Tensor) -> Visibility:
    """Each token has its document's number, and these ascend."""
    numbers = packed_sequence_mask.contiguous()
    start, stop = (torch.searchsorted(numbers, numbers, right=side) for side in (False, True))
    return visibility.within(start, stop)


_TERMS: dict[str, Callable[..., Visibility]] = {
    "causal_mask_function": lambda seen, _: seen._replace(causal=True),
    "bidirectional_mask_function": lambda seen, _: seen,
    "sliding_window_overlay": lambda seen, _, sliding_window: seen._replace(
        window_left=sliding_window - 1
    ),
    "sliding_window_bidirectional_overlay": lambda seen, _, sliding_window: seen._replace(
        window_left=sliding_window, window_right=sliding_window
    ),
    "chunked_overlay": _chunks,
    "packed_sequence_mask_function": _documents,
}
