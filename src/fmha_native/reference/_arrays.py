"""What the operations' twins do alike with their arguments and results."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def wide(x: ArrayLike) -> Array:
    return np.asarray(x).astype(np.float64)


def as_bhsd(x: Array, layout: str) -> Array:
    """A [batch, head, position, channel] view."""
    if layout == "bshd" and x.ndim > 2:
        x = x.swapaxes(-2, -3)
    return x[(None,) * (4 - x.ndim)]


def delivered(result: Array, out: Array | None) -> Array:
    """The result, in the caller's array if there is one."""
    if out is None:
        return result
    out[...] = result
    return out
