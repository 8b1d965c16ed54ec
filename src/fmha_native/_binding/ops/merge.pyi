from collections.abc import Sequence
from typing import Any, Literal

from fmha_native._binding.functions import operation
from fmha_native._records import Device

_Array = Any

@operation
def merge(
    outs: Sequence[_Array],
    lses: Sequence[_Array],
    *,
    layout: Literal["bhsd", "bshd"] = "bhsd",
    out: _Array | None = None,
    device: str | Device | None = None,
    kernel: str | None = None,
    stream: object = None,
) -> tuple[Any, Any]: ...
