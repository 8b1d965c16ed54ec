"""Adapts an attention case to a kernel, so that specialised kernels are exercised, not skipped."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any, Protocol

import numpy as np

from .attention import AnyCase, Case
from .attention_backward import BackwardCase

# What turns each feature on.
SWITCHES: dict[str, dict[str, Any]] = {
    "causal": {"causal": True},
    "window": {"window": (40, 9)},
    "mask": {"mask": "bhqk"},
    "mask_block": {"mask": "bhqk", "mask_block": (3, 5)},
    "key_ranges": {"ranges": "bhq", "range_count": 16},
    "bias": {"bias": "bhqk"},
    "alibi": {"alibi": "h"},
    "softcap": {"softcap": 5.0},
    "sinks": {"sinks": True},
    "paged": {"page_size": 128},
    "eff_lens": {"padding": (3, 5)},
    "dropout": {"dropout": 0.1},
}
# What the kernels of each pass are first asked about.
PROBE = Case((70, 70), (200, 200))
BACKWARD_PROBE = BackwardCase.of(PROBE, wrt=("q", "k", "v"))
# The most rows, and the keys to add: for prefill, then decode, then decode with the keys split.
_SHAPES = ((None, 0), (4, 0), (1, 0), (1, 1100))


class Record(Protocol):
    """What a kernel says of itself."""

    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def dims(self) -> tuple[int, int]: ...
    @property
    def features(self) -> frozenset[str]: ...


def with_features(case: AnyCase, features: Collection[str]) -> AnyCase:
    for feature in SWITCHES:
        if feature in features and feature not in case.features:
            case = case.but(**SWITCHES[feature])
    return case


def everything(kernel: Record, case: AnyCase) -> AnyCase:
    """As many of the kernel's options at once as leave most keys visible, with the finest mask."""
    return with_features(case, kernel.features - {"paged", "window", "dropout", "mask_block"})


def in_eight_bits(
    kernel: Record, case: AnyCase, scales: str | None, kv_dtype: str = "int8"
) -> AnyCase:
    """With such keys and values, unless the kernel's q is fp8, and so they are too."""
    return case.but(scales=scales, kv_dtype=None if kernel.dtype.itemsize == 1 else kv_dtype)


def narrower_dims(kernel: Record, dims: tuple[int, int]) -> tuple[int, ...]:
    """Just short of these, with rows that are still whole 16 bytes."""
    return tuple(max(n - max(16 // kernel.dtype.itemsize, 8), 1) for n in dims)


def in_mode_of(kernel: Record, case: AnyCase) -> AnyCase:
    """The same sequences in the kernel's dtype and mode, less the extras that it does not offer."""
    group = "group" in kernel.features if case.group else "batch" not in kernel.features
    lacking = (case.features & {"lse", "deterministic"}) - kernel.features
    return case.but(dtype=kernel.dtype.name, group=group, **dict.fromkeys(lacking, False))


def within_record(kernel: Record, case: Case) -> bool:
    """Whether the kernel's record leaves it a chance of accepting the case."""
    fits = all(n <= most for n, most in zip(case.dims or (1, 1), kernel.dims, strict=True))
    return fits and in_mode_of(kernel, case).features <= kernel.features


def _caches(kernel: Record) -> list[tuple[bool, str | None]]:
    """Whether v is a view of k, and their dtype if that is not q's."""
    narrow = [(False, "float8_e4m3fn")] * ("narrow_kv" in kernel.features)
    return [(False, None), *narrow, *[(True, None)] * (kernel.dims[0] > kernel.dims[1] > 256)]


@dataclass(frozen=True)
class Habits:
    """What a kernel demands that its record does not say."""

    dims: tuple[int, int]
    features: tuple[str, ...] = ()
    rows: int | None = None  # the most that it is given
    more_keys: int = 0  # in each sequence that has any
    v_in_k: bool = False
    kv_dtype: str | None = None
    mask_in_blocks: bool = False  # and never of single pairs

    @classmethod
    def of(cls, kernel: Record, probe: AnyCase, accepts: Callable[[AnyCase], bool]) -> Habits:
        """Found by asking the kernel about ever narrower problems."""
        dims = [kernel.dims] if max(kernel.dims) <= 256 else [(64, 64), kernel.dims]
        offered = [feature for feature in SWITCHES if feature in kernel.features]
        demands = [demand for n in range(4) for demand in combinations(offered, n)]
        probe = in_mode_of(kernel, probe)
        for features, shape, cache, d in product(demands, _SHAPES, _caches(kernel), dims):
            if accepts((found := cls(d, features, *shape, *cache)).applied_to(probe)):
                dense, blocks = (
                    accepts(found.applied_to(with_features(probe, {feature})))
                    for feature in ("mask", "mask_block")
                )
                return replace(found, mask_in_blocks=blocks and not dense)
        return cls(dims[0])

    def applied_to(self, case: AnyCase) -> AnyCase:
        if self.rows:
            case = case.but(q_lens=tuple(min(n, self.rows) for n in case.q_lens))
        case = case.but(kv_lens=tuple(n and n + self.more_keys for n in case.kv_lens))
        if self.kv_dtype and not case.kv_dtype:
            case = case.but(kv_dtype=self.kv_dtype)
        if self.mask_in_blocks and case.mask and "mask_block" not in case.features:
            case = case.but(mask_block=SWITCHES["mask_block"]["mask_block"])
        case = case.but(v_in_k=case.v_in_k or self.v_in_k)
        return with_features(case.but(dims=case.dims or self.dims), self.features)

    def forms(self, kernel: Record, case: AnyCase) -> list[AnyCase]:
        """Forms of `case` for the kernel to try, nearest first."""
        case = in_mode_of(kernel, case)
        ladder = [replace(self, rows=None, more_keys=0), self, replace(self, rows=self.rows and 1)]
        return list(dict.fromkeys(step.applied_to(case) for step in ladder))


def with_fewer_gradients(forms: list[BackwardCase]) -> list[BackwardCase]:
    """Adds forms for a kernel that takes a bias or sinks, and leaves their gradients to another."""
    simpler = [form.but(wrt=form.wrt or ("q", "k", "v")) for form in forms]
    return [*forms, *(x for x, form in zip(simpler, forms, strict=True) if x.wanted != form.wanted)]
