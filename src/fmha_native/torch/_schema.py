"""An operator's parameters, from a named tuple, and the way back to our own keywords."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, get_type_hints

import torch
from torch import Tensor

_TYPES: dict[object, str] = {
    Tensor: "Tensor",
    bool: "bool",
    float: "float",
    str: "str",
    Tensor | None: "Tensor?",
    float | None: "float?",
    int | None: "SymInt?",
    str | None: "str?",
    list[int] | None: "int[]?",
    torch.dtype | None: "ScalarType?",
}


def parameters(
    record: Any,
    names: Sequence[str],
    required: int | None = None,
    aliases: Mapping[str, str] = MappingProxyType({}),
) -> str:
    """Those after the first `required` have defaults. `aliases` name the written tensors."""
    types, listed = get_type_hints(record), []
    for place, name in enumerate(names):
        kind = _TYPES[types[name]]
        if name in aliases:
            kind = kind.replace("Tensor", f"Tensor({aliases[name]}!)")
        is_optional = required is not None and place >= required
        listed.append(
            f"{kind} {name}" + (f"={record._field_defaults[name]}" if is_optional else "")
        )
    return ", ".join(listed)


def keywords_of(call: Any) -> dict[str, Any]:
    """The fields that are given, without their prefixes."""
    pairs = zip(_keywords(call._fields), call, strict=True)
    return {keyword: x for keyword, x in pairs if x is not None}


@functools.cache
def _keywords(fields: tuple[str, ...]) -> list[str]:
    """A schema has no unions, so an option that may be an array has its number in `common_NAME`.
    The compiler copies back whatever may be written, so that has `written_NAME`. It also has
    meanings of its own for `device` and `kernel`, which are `named_NAME`."""
    return [re.sub("^(common|written|named)_", "", name) for name in fields]
