from typing import Any

from fmha_native._binding.functions import operation
from fmha_native._records import Device

_Array = Any

@operation
def matmul(
    a: _Array,
    b: _Array,
    *,
    out: _Array | None = None,
    device: str | Device | None = None,
    kernel: str | None = None,
    stream: object = None,
) -> Any: ...
