"""For type checkers: the kinds of array, and each function's options."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, SupportsFloat, SupportsIndex, TypedDict, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fmha_native._records import Device


# Each is told from a NumPy array by one attribute, so that no library is imported.
class _TorchOrOurs(Protocol):
    def numpy(self) -> Any: ...


class _Jax(Protocol):
    def block_until_ready(self) -> Any: ...


class _CuPy(Protocol):
    def toDlpack(self) -> Any: ...


class _DlPack(Protocol):
    def __dlpack_device__(self) -> Any: ...


class _TorchDevice(Protocol):
    @property
    def type(self) -> str: ...


# An array whose results are of its own kind.
Own = TypeVar("Own", bound=_TorchOrOurs | _Jax | _CuPy)
Given = TypeVar("Given", bound=_DlPack)  # as `out`
Array = ArrayLike | _DlPack
Numpy = NDArray[Any]
Layout = Literal["bhsd", "bshd"]
Flag = bool | np.bool_
Place = str | Device | _TorchDevice


class Scores(TypedDict, total=False):
    """What attention takes in both passes, and in every framework."""

    scale: SupportsFloat | None
    causal: Flag
    window: Sequence[SupportsIndex | None] | None
    align: Literal["bottom_right", "top_left"]
    q_offset: Array | None
    mask: Array | None
    mask_block: Sequence[SupportsIndex] | None
    key_ranges: Array | None
    bias: Array | None
    alibi_slopes: Array | None
    softcap: SupportsFloat | None
    sinks: Array | None
    q_eff_lens: Array | None
    kv_eff_lens: Array | None
    seqstart_q: Array | None
    seqstart_k: Array | None
    max_seqlen_q: SupportsIndex | None
    page_table: Array | None
    dropout: SupportsFloat
    seed: Array | None
    q_scale: Array | None
    k_scale: Array | None
    v_scale: Array | None
    layout: Layout
    out_dtype: object
    batch_invariant: Flag


class Placement(TypedDict, total=False):
    device: Place | None
    kernel: str | None
    stream: object


class Attention(Scores, Placement, total=False):
    """But for `out` and `return_lse`, which decide the result's type."""


class AnyAttention(Attention, total=False):
    out: Array | None
    return_lse: bool


class Backward(Scores, Placement, total=False):
    """But for `wrt`."""

    dlse: Array | None
    into: Mapping[str, Array] | None
    deterministic: bool


class _Appending(TypedDict, total=False):
    """But for `at` and `q`."""

    rotary: tuple[Array, Array] | None
    interleaved: Flag
    positions: Array | None
    seqstart: Array | None
    page_table: Array | None
    k_scale: Array | None
    v_scale: Array | None
    write_scales: Flag
    layout: Layout


class Append(_Appending, Placement, total=False):
    pass


class TorchAppend(_Appending, total=False):
    device: str | None
    kernel: str | None


class Merge(Placement, total=False):
    """But for `out`."""

    layout: Layout


class TorchAttention(Scores, total=False):
    device: str | None
    kernel: str | None


class JaxAttention(Scores, total=False):
    deterministic: bool
    kernel: str | None
