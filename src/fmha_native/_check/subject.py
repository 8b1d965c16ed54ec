"""A kernel on a device, and how it is called with its arrays on the host or on that device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import fmha_native as fm
from fmha_native.reference._arrays import Array

from .cases.attention import Call


@dataclass(frozen=True)
class Subject:
    kernel: fm.Kernel
    device: str

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.kernel.dtype

    @property
    def dims(self) -> tuple[int, int]:
        return self.kernel.head_dim, self.kernel.head_dim_v

    @property
    def features(self) -> frozenset[str]:
        return self.kernel.features

    @property
    def holdings(self) -> tuple[str, ...]:
        return ("host",) if self.kernel.platform == "cpu" else ("host", "gpu")

    def refusal(self, call: Call, updated: Sequence[str] = ()) -> str | None:
        call = call | _Mirror(self.device).there({name: call[name] for name in updated})
        try:
            getattr(fm, self.kernel.op).explain(**call, device=self.device, kernel=self.kernel)
        except fm.UnsupportedError as error:
            return dict(error.rejected).get(self.kernel, str(error))
        return None

    def run(self, call: Call, held: str, updated: Sequence[str] = ()) -> list[Array | None]:
        """The results and the `updated` arguments, on the host. A decline raises.

        Those arguments are on the device wherever the others are held.
        """
        mirror = _Mirror(self.device)
        moved = call | mirror.there(
            call if held == "gpu" else {name: call[name] for name in updated}
        )
        results = getattr(fm, self.kernel.op)(**moved, device=self.device, kernel=self.kernel)
        results = results if isinstance(results, tuple) else [results]
        return [mirror.back(x) for x in (*results, *(moved[name] for name in updated))]


class _Mirror:
    """GPU copies of a call's arrays. A slice takes its whole buffer along, there and back."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._copies: dict[int, tuple[Array, Array, fm.DeviceArray, fm.DeviceArray]] = {}

    def there(self, x: Any) -> Any:
        if isinstance(x, dict):
            return {name: self.there(item) for name, item in x.items()}
        if isinstance(x, list | tuple):
            return type(x)(map(self.there, x))
        if not isinstance(x, np.ndarray) or self._device == "cpu":
            return x
        for array, *_, view in self._copies.values():
            if starts_rows_of(x, array):
                return view[..., : x.shape[-1]]
        buffer, key = _as_slice(x)
        whole = fm.to_device(buffer, self._device)
        view = whole[key]
        self._copies[id(view)] = x, buffer, whole, view
        return view

    def back(self, x: Any) -> Array | None:
        if id(x) in self._copies:
            array, buffer, whole, _ = self._copies[id(x)]
            buffer[...] = whole.numpy()
            return array
        return None if x is None else np.asarray(x)


def starts_rows_of(part: Array, whole: Array) -> bool:
    """Whether `part` is a view of some of `whole`'s first channels, as a latent v is of k."""
    return (
        (part.ctypes.data, part.strides, part.dtype)
        == (whole.ctypes.data, whole.strides, whole.dtype)
        and part.shape[:-1] == whole.shape[:-1]
        and part.shape < whole.shape
    )


def _as_slice(array: Array) -> tuple[Array, Any]:
    """The buffer that `place` cut an array from with steps of 1, and where; or the array itself."""
    buffer = array.base
    if not isinstance(buffer, np.ndarray) or buffer.strides != array.strides or not array.size:
        return array, ...
    offset = (array.ctypes.data - buffer.ctypes.data) // array.itemsize
    corner = zip(np.unravel_index(offset, buffer.shape), array.shape, strict=True)
    return buffer, tuple(slice(int(start), int(start) + n) for start, n in corner)
