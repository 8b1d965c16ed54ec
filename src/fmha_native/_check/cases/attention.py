"""A problem described by a few values, and the arguments of the call that poses it.

A sequence's contents depend on neither its form (batch, group, paged), its padding nor its
strides, so one problem can be posed in every form. All padding is NaN.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import numpy as np

from fmha_native._bench.plain_attention import result_dtype
from fmha_native.reference._append import rounded
from fmha_native.reference._arrays import Array

from . import key_ranges
from .placement import blank, filler_of, place

Call = dict[str, Any]
AnyCase = TypeVar("AnyCase", bound="Case")
INDEX_ARRAYS = (
    "q_eff_lens",
    "kv_eff_lens",
    "seqstart_q",
    "seqstart_k",
    "page_table",
    "q_offset",
    "key_ranges",
)
UNUSED_PAGE_ENTRIES = (-1, 2**31 - 1, -(2**31))


@dataclass(frozen=True, repr=False)
class Case:
    q_lens: tuple[int, ...]
    kv_lens: tuple[int, ...]
    heads: tuple[int, int] = (4, 2)
    dims: Any = None  # of q and of v, or None for whatever suits the kernel
    dtype: str = "float32"
    kv_dtype: str | None = None  # None: that of q
    scales: str | None = None  # of the 8-bit arrays: "number", "head" or "token"
    v_in_k: bool = False  # a view of its first channels, if it is no wider
    wide_out: bool = False
    seed: int = 0
    spread: float = 2.5  # of scaled scores: here a few keys of each row take most of its weight
    value_mean: float = 0.0

    scale: float | None = None
    causal: bool = False
    window: tuple[int | None, int | None] | None = None
    align: str = "bottom_right"
    q_offset: int | tuple[int, ...] | None = None  # a tuple has one for each sequence
    softcap: float | None = None
    mask: str | None = None  # the axes it has, out of "bhqk"
    mask_dtype: str = "bool"
    mask_block: tuple[int, int] | None = None
    ranges: str | None = None  # likewise, out of "bhq"
    range_count: int = 1
    range_dtype: str = "int32"
    bias: str | None = None  # likewise
    bias_dtype: str | None = None  # None: q's, or bfloat16 for fp8
    bias_hides: bool = False  # with -inf
    blocky: bool = False  # whole blocks or documents are hidden, rather than scattered keys
    alibi: str | None = None  # "h" or "bh"
    sinks: bool = False
    lse: bool = True
    dropout: float = 0.0
    seed_form: str = "pair"  # or "integer", or "array"
    batch_invariant: bool = False

    group: bool = False
    padding: tuple[int, int] = (0, 0)  # spare positions after each sequence's queries, and its keys
    margins: tuple[int, int] = (0, 0)  # before the first packed sequence, and after the last
    page_size: int | None = None
    max_seqlen_q: bool = True
    layout: str = "bhsd"
    rank: int = 4  # the lowest to use where the shapes allow
    strides: tuple[str, ...] = ("contiguous",) * 5  # q, k, v, out, then mask and bias

    def but(self: AnyCase, **changes: Any) -> AnyCase:
        return replace(self, **changes)

    def __repr__(self) -> str:
        changed = [f.name for f in fields(self) if getattr(self, f.name) != f.default]
        values = ", ".join(f"{name}={getattr(self, name)!r}" for name in changed)
        return f"{type(self).__name__}({values})"

    def pads(self, side: int) -> bool:
        """Whether the queries (side 0) or the keys (side 1) need effective lengths."""
        lens = (self.q_lens, self.kv_lens)[side]
        if self.padding[side] or (side == 1 and self.page_size):
            return True
        if not self.group and len(set(lens)) > 1:
            return True
        short = any(0 < n < m for m, n in zip(self.q_lens, self.kv_lens, strict=True))
        return side == 0 and short and self.pads(1)

    @property
    def features(self) -> frozenset[str]:
        left, right = self.window or (None, None)
        right = 0 if self.causal else right
        needed = {
            "group" if self.group else "batch": True,
            "eff_lens": self.pads(0) or self.pads(1),
            "causal": left is None and right == 0,
            "window": left is not None or bool(right),
            "paged": self.page_size,
            "q_offset": self.q_offset is not None,
            "dropout": self.dropout,
            "key_ranges": self.ranges is not None,
            "mask_block": self.mask and self.mask_block not in (None, (1, 1)),
            "narrow_kv": self.kv_dtype,
            "out_dtype": self.wide_out,
            "batch_invariant": self.batch_invariant,
            **{x: getattr(self, x) for x in ("mask", "bias", "alibi", "softcap", "sinks", "lse")},
        }
        return frozenset(name for name, on in needed.items() if on)

    @property
    def out_dtype(self) -> np.dtype[Any]:
        return result_dtype(np.dtype(self.dtype), "float32" if self.wide_out else None)

    @property
    def diagonals(self) -> list[int]:
        """The key position of each sequence's first row."""
        if self.q_offset is not None:
            return [int(x) for x in np.broadcast_to(self.q_offset, len(self.q_lens))]
        lens = zip(self.q_lens, self.kv_lens, strict=True)
        return [n - m if self.align == "bottom_right" else 0 for m, n in lens]

    def slots(self, side: int) -> tuple[tuple[int, int], list[tuple[int, int, int]]]:
        """The array's (batch, positions), and each sequence's (batch entry, start, length)."""
        lens, padding = (self.q_lens, self.kv_lens)[side], self.padding[side]
        if not self.group:
            return (len(lens), max(lens) + padding), [(b, 0, n) for b, n in enumerate(lens)]
        starts = np.cumsum([self.margins[0], *(n + padding for n in lens)]).tolist()
        return (1, starts[-1] + self.margins[1]), [(0, starts[b], n) for b, n in enumerate(lens)]


def arguments(case: Case) -> Call:
    """The keyword arguments of `fm.attention`, without `out`."""
    by_token, call = _sequences(case)
    if case.page_size:
        call |= _paged(case, case.page_size, {x: by_token[x] for x in by_token if x[0] != "q"})
    # In order: a GPU's copy of v can be a view of its k only if that comes first.
    call |= {x: _padded(case, by_token[x], x[0] != "q") for x in by_token if x not in call}
    call |= _index_arrays(case) | _score_arrays(case, call) | _key_ranges(case)
    for array, how in zip("qkv", case.strides, strict=False):
        for name in (array, f"{array}_scale"):
            if isinstance(call.get(name), np.ndarray):
                call[name] = place(_in_layout(case, call[name], array), how)
    if case.v_in_k and case.dims[1] <= case.dims[0]:
        call["v"] = call["k"][..., : case.dims[1]]
    if case.mask and case.mask_block:
        call["mask_block"] = case.mask_block
    if case.wide_out:
        call["out_dtype"] = "float32"
    if case.batch_invariant:
        call["batch_invariant"] = True
    for name in ("scale", "causal", "window", "align", "softcap", "layout"):
        call[name] = getattr(case, name)
    if case.dropout:
        call |= {"dropout": case.dropout, "seed": _dropout_seed(case)}
    return call | {"return_lse": case.lse}


def frozen(call: Call) -> Call:
    """For a call that many kernels share."""
    for array in call.values():
        if isinstance(array, np.ndarray):
            array.flags.writeable = False
    return call


def like_output(case: Case, sequences: list[Array]) -> Array:
    """[head, row, channel] arrays, one for each sequence, in the form that the output has."""
    return _in_layout(case, _padded(case, sequences, 0), "q")


def output_for(case: Case, call: Call) -> Array:
    return blank((*call["q"].shape[:-1], case.dims[1]), case.out_dtype, case.strides[3])


def _dropout_seed(case: Case) -> object:
    """Both halves of the seed count, and the offset carries into its high half at once."""
    seed, offset = 0xF123456789ABCDEF + case.seed, 0x5FFFFFFF0
    array = np.array([seed, offset], np.uint64).view(np.int64)
    forms = {"integer": seed, "pair": (seed, offset), "array": place(array, case.strides[4])}
    return forms[case.seed_form]


def _sequences(case: Case) -> tuple[dict[str, list[Array]], Call]:
    """Lists of [head, position, channel] arrays by name, and the scales that all tokens share."""
    rng, of_scales = (np.random.default_rng([case.seed, stream]) for stream in (0, 4))
    (hq, hk), (d, dv), kv_dtype = case.heads, case.dims, case.kv_dtype or case.dtype
    spread = case.spread / (abs(case.scale) * d**0.5 if case.scale else 1)
    by_token: dict[str, list[Array]] = {}
    shared: Call = {}
    for name, dtype, heads, lens, channels, mean, deviation in (
        ("q", np.dtype(case.dtype), hq, case.q_lens, d, 0, spread),
        ("k", np.dtype(kv_dtype), hk, case.kv_lens, d, 0, 1),
        ("v", np.dtype(kv_dtype), hk, case.kv_lens, dv, case.value_mean, 1),
    ):
        values = [rng.normal(mean, deviation, (heads, n, channels)) for n in lens]
        if dtype.itemsize == 1:
            scales = _scales(case, of_scales, deviation, heads, lens)
            values = [rounded(x / scale, dtype) for x, scale in zip(values, scales, strict=True)]
            if case.scales == "token":
                by_token[f"{name}_scale"] = scales
            elif case.scales:
                shared[f"{name}_scale"] = scales[0][None] if case.scales == "head" else scales[0]
        by_token[name] = [x.astype(dtype) for x in values]
    return by_token, shared


def _scales(
    case: Case, rng: np.random.Generator, deviation: float, heads: int, lens: tuple[int, ...]
) -> list[Any]:
    """For each sequence of an 8-bit array. They spread its values over most of int8's range."""

    def drawn(*shape: int) -> Array:
        return (max(deviation, 1e-3) / rng.uniform(10, 40, shape)).astype(np.float32)

    if case.scales == "token":
        return [drawn(heads, n, 1) for n in lens]
    return [{None: 1.0, "number": drawn(1).item(), "head": drawn(heads, 1, 1)}[case.scales]] * len(
        lens
    )


def _padded(case: Case, sequences: list[Array], side: int) -> Array:
    (batch, positions), slots = case.slots(side)
    heads, _, channels = sequences[0].shape
    dtype = sequences[0].dtype
    array = np.full((batch, heads, positions, channels), filler_of(dtype), dtype)
    for (b, start, length), sequence in zip(slots, sequences, strict=True):
        array[b, :, start : start + length] = sequence
    return array


def _paged(case: Case, size: int, arrays: dict[str, list[Array]]) -> Call:
    """Shuffled pools with a spare page. Entries that must not be read hold nonsense."""
    rng = np.random.default_rng([case.seed, 1])
    left = (case.window or (None,))[0]
    counts = [-(-n // size) for n in case.kv_lens]
    free = list(rng.permutation(sum(counts) + 1))
    nonsense = (*UNUSED_PAGE_ENTRIES, free.pop())
    table = rng.choice(nonsense, (len(counts), max(counts) + 1)).astype(np.int32)
    pools = {
        name: np.full((sum(counts) + 1, len(x), size, x.shape[2]), filler_of(x.dtype), x.dtype)
        for name, (x, *_) in arrays.items()
    }
    for b, (count, diagonal) in enumerate(zip(counts, case.diagonals, strict=True)):
        for page in range(0 if left is None else max(diagonal - left, 0) // size, count):
            table[b, page] = free.pop()
            for pool, sequences in zip(pools.values(), arrays.values(), strict=True):
                part = sequences[b][:, page * size : (page + 1) * size]
                pool[table[b, page], :, : part.shape[1]] = part
    return pools | {"page_table": table}


def _index_arrays(case: Case) -> Call:
    arrays: Call = {}
    for side, (lengths, starts) in enumerate((INDEX_ARRAYS[0:3:2], INDEX_ARRAYS[1:4:2])):
        (_, positions), slots = case.slots(side)
        if case.pads(side):
            arrays[lengths] = np.array([n for _, _, n in slots], np.int32)
        if case.group and not (side == 1 and case.page_size):
            end = positions - case.margins[1]
            arrays[starts] = np.array([*(start for _, start, _ in slots), end], np.int32)
    if case.q_offset is not None:
        is_array = isinstance(case.q_offset, tuple)
        arrays["q_offset"] = np.array(case.q_offset, np.int32) if is_array else case.q_offset
    if case.group and case.max_seqlen_q:
        arrays["max_seqlen_q"] = max(max(case.q_lens) + case.padding[0], 1)
    return arrays


def _score_arrays(case: Case, call: Call) -> Call:
    """The mask, the bias, the ALiBi slopes and the sinks."""
    rng = np.random.default_rng([case.seed, 2])
    full = (len(case.q_lens), case.heads[0], max(case.q_lens), max(case.kv_lens))
    keys = full[3] + case.padding[1]
    if case.page_size:
        keys = call["page_table"].shape[1] * case.page_size
    physical = (*full[:2], full[2] + case.padding[0], keys)

    def shape(axes: str, sizes: tuple[int, ...], block: tuple[int, int] = (1, 1)) -> list[int]:
        entries = zip("bhqk", sizes, (1, 1, *block), strict=True)
        return [-(-n // each) if axis in axes else 1 for axis, n, each in entries]

    def visible(axes: str, block: tuple[int, int] = (1, 1)) -> Array:
        b, h, m, n = shape(axes, full, block)
        if not case.blocky:
            return rng.random((b, h, m, n)) < 0.6
        blocks = rng.random((b, h, m // 128 + 1, n // 128 + 1)) < 0.5
        return blocks[:, :, np.arange(m) // 128][..., np.arange(n) // 128]

    def padded(values: Array, axes: str, filler: float, block: tuple[int, int] = (1, 1)) -> Array:
        array = np.full(shape(axes, physical, block), filler, values.dtype)
        array[:, :, : values.shape[2], : values.shape[3]] = values
        return place(array[(0,) * "bhqk".index(axes[0])], case.strides[4])

    arrays = {}
    if case.mask:
        # Any positive integer is visible, even one whose low byte is 0.
        seen = 256 if np.dtype(case.mask_dtype).itemsize > 1 else 2
        block = case.mask_block or (1, 1)
        entries = (visible(case.mask, block) * seen).astype(case.mask_dtype)
        arrays["mask"] = padded(entries, case.mask, 1, block)
    if case.bias:
        bias_dtype = case.bias_dtype or result_dtype(np.dtype(case.dtype))
        bias = rng.normal(0, 2, shape(case.bias, full)).astype(bias_dtype)
        if case.bias_hides:
            bias[~visible(case.bias)] = -np.inf
        arrays["bias"] = padded(bias, case.bias, np.nan)
    if case.alibi:
        slopes = 2 ** rng.uniform(-7, -2, full[:2] if case.alibi == "bh" else full[1])
        arrays["alibi_slopes"] = slopes.astype(np.float32)
    if case.sinks:
        arrays["sinks"] = rng.uniform(-1, 8, full[1]).astype(np.float32)
    return arrays


def _key_ranges(case: Case) -> Call:
    if case.ranges is None:
        return {}
    rng, full = (
        np.random.default_rng([case.seed, 5]),
        (len(case.q_lens), case.heads[0], max(case.q_lens)),
    )
    shape = [n if axis in case.ranges else 1 for axis, n in zip("bhq", full, strict=True)]
    draw = key_ranges.in_documents if case.blocky else key_ranges.scattered
    ranges = draw(rng, (*shape, case.range_count), max(case.kv_lens))
    if "q" in case.ranges:
        ranges = np.pad(ranges, [(0, 0), (0, 0), (0, case.padding[0]), (0, 0), (0, 0)])
    limits = np.iinfo(case.range_dtype)
    ranges = ranges.clip(limits.min, min(limits.max, 2**62)).astype(case.range_dtype)
    ranges = ranges[(0,) * "bhqr".index((case.ranges + "r")[0])]
    # On a GPU a row's ranges must lie together, so only the rows are placed.
    rows = place(ranges.reshape(*ranges.shape[:-2], 2 * case.range_count), case.strides[4])
    return {"key_ranges": rows.reshape(ranges.shape)}


def _in_layout(case: Case, array: Array, name: str) -> Array:
    one_head = case.heads == (1, 1) and len(case.q_lens) == 1 and not case.page_size
    if case.rank == 2 and one_head:
        return array.reshape(array.shape[2:])
    if case.layout == "bshd":
        array = array.swapaxes(1, 2)
    has_batch = not case.group and (len(case.q_lens) > 1 or case.page_size)
    is_pool = case.page_size and name != "q"
    return array if case.rank == 4 or has_batch or is_pool else array[0]
