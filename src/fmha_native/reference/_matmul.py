"""The matrix product."""

from numpy.typing import ArrayLike

from ._arrays import Array, delivered, wide


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    out: Array | None = None,
    device: str | None = None,
    kernel: str | None = None,
    stream: object = None,
) -> Array:
    """What `fmha_native.matmul` computes, for host arrays, with a float64 result.

    `device`, `kernel` and `stream` are accepted and ignored.

    >>> fm.reference.matmul([[1, 2]], [[3], [4]]).tolist()
    [[11.0]]
    """
    return delivered(wide(a) @ wide(b), out)
