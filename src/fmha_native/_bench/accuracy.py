"""The accuracy promise as a check, shared by the tests, the benchmarks and the command line."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from fmha_native.reference._arrays import as_bhsd
from fmha_native.reference._attention import Arithmetic, attention, evaluate

from .plain_attention import narrow, plain_arithmetic, sum_dtype

Array = NDArray[Any]

# On a row, or a head whose error lies in few, plain attention can be almost exact by luck. There
# its error is the largest over this many trials, which differ only in how their roundings fall.
_TRIALS = 64
_FEW_ROWS, _FEW_ELEMENTS = 16, 256
# The odds against luck at which the trials end: to be x times too exact n times has odds of x**n.
_ODDS = 1000
# A head's floor lets this many of its elements be off by one rounding, and a few of its sums'.
_FLOOR_ELEMENTS = 64
# How much further than its head a row may be off.
_ROW_SLACK = 2

_finfo: Any = ml_dtypes.finfo
_DEFAULTS = attention.__kwdefaults__ or {}


@dataclass(frozen=True)
class Verdict:
    errors: Array  # of each element, shaped like the result
    allowed: Array  # the error that each row may have, by [batch, head, position]
    shares: Array  # likewise: the row's error, or its head's if worse, over what is allowed

    @property
    def error(self) -> float:
        return float(self.errors.max(initial=0))

    @property
    def share(self) -> float:
        return float(self.shares.max(initial=0))

    @property
    def passed(self) -> bool:
        return self.share <= 1

    def __str__(self) -> str:
        return f"{self.error:.1e} against float64, {self.share:.0%} of what is allowed"


class _PlainErrors(NamedTuple):
    """The largest in the trials so far. The arrays are by [batch, head, position]."""

    rows: Array
    heads: Array
    lse: float


class Oracle:
    """The float64 answer to one call, and how far a kernel may be from it."""

    def __init__(self, q: Array, k: Array, v: Array, **options: Any) -> None:
        if unknown := options.keys() - _DEFAULTS.keys():
            raise TypeError(f"attention takes no option {min(unknown)!r}")
        self._call = SimpleNamespace(q=q, k=k, v=v, **_DEFAULTS | options)
        self.out, self.lse, self._sequences = evaluate(self._call, Arithmetic())
        self._dtype = np.dtype(q.dtype.type)
        self._factor = 2 if options.get("softcap") is None else 3
        self._plain: list[_PlainErrors] = []

        self._row_sizes = self._row_norms(_sizes(self.out, self._dtype))
        self._head_sizes = self._head_norms(self._row_sizes)
        rows = self._over_heads(lambda sizes: (sizes > 0).sum(axis=-1), self._row_sizes)
        elements = np.maximum(rows * self.out.shape[-1], _FLOOR_ELEMENTS)
        self._unit = epsilon(self._dtype) / 2 + 3 * epsilon(sum_dtype(self._dtype))
        self._floor = self._unit * np.sqrt(_FLOOR_ELEMENTS / elements) * self._head_sizes

    def judge(self, out: Array) -> Verdict:
        """Holds the L2 error of each head, and of each row, to a multiple of plain attention's."""
        errors = distance(out, self.out)
        rows = self._row_norms(errors)
        heads = self._head_norms(rows)

        def against(plain: _PlainErrors) -> Verdict:
            for_head = np.maximum(self._factor * plain.heads, self._floor)
            relative = np.maximum(_ratio(for_head, self._head_sizes), self._unit)
            for_row = _ROW_SLACK * np.maximum(self._factor * plain.rows, relative * self._row_sizes)
            shares = np.maximum(_ratio(heads, for_head), _ratio(rows, for_row))
            return Verdict(errors, for_row, shares)

        return self._first_to_pass(against)

    def judge_lse(self, lse: Array) -> Verdict:
        """The same multiple for the log-sum-exp, on errors relative to 1 + |lse|.

        The floor allows the weights one rounding to the input dtype, and the LSE four of its own.
        """
        errors = distance(lse, self.lse)
        size = 1 + np.abs(_finite(self.lse))
        floor = epsilon(self._dtype) / 2 + 4 * epsilon(sum_dtype(self._dtype)) * size

        def against(plain: _PlainErrors) -> Verdict:
            allowed = (self._factor * plain.lse * size + floor).reshape(self._row_sizes.shape)
            return Verdict(errors, allowed, errors.reshape(allowed.shape) / allowed)

        return self._first_to_pass(against)

    def _first_to_pass(self, against: Callable[[_PlainErrors], Verdict]) -> Verdict:
        """Stops early where it can, since more trials only ever allow more."""
        for trial in range(_TRIALS):
            if trial == len(self._plain):
                self._plain.append(self._try_plain(trial))
            verdict = against(self._plain[trial])
            # In float64 the first trial is the oracle itself, which says nothing of its errors.
            is_oracle = trial == 0 and self._dtype == np.float64
            hopeless = np.inf if is_oracle else _ODDS ** (1 / (trial + 1))
            if not 1 < verdict.share < hopeless:
                break
        return verdict

    def _try_plain(self, trial: int) -> _PlainErrors:
        out, lse, _ = evaluate(self._call, plain_arithmetic(self._dtype, trial))
        rows = self._row_norms(distance(narrow(out, self._dtype), self.out))
        heads = self._head_norms(rows)
        worst = float((distance(lse, self.lse) / (1 + np.abs(_finite(self.lse)))).max(initial=0))
        if not np.isfinite(rows.max(initial=worst)):
            raise ValueError("plain attention overflows on these inputs, so there is no bound")
        if trial == 0:
            return _PlainErrors(rows, heads, worst)
        before = self._plain[-1]
        heads = np.maximum(before.heads, heads * self._left_to_luck)
        return _PlainErrors(np.maximum(before.rows, rows), heads, max(before.lse, worst))

    @cached_property
    def _left_to_luck(self) -> Array | bool:
        """The heads on which every trial counts. In wide dtypes the order of sums decides all."""
        if self._dtype.itemsize > 2:
            return True
        count = partial(np.apply_along_axis, _rows_that_count, -1)
        rows = self._over_heads(count, self._plain[0].rows)
        few: Array = (rows < _FEW_ROWS) | (rows * self.out.shape[-1] < _FEW_ELEMENTS)
        return few

    def _row_norms(self, x: Array) -> Array:
        return _norms(as_bhsd(x, self._call.layout))

    def _head_norms(self, rows: Array) -> Array:
        return self._over_heads(_norms, rows)

    def _over_heads(self, join: Callable[[Array], Array], rows: Array) -> Array:
        """Gives each row the total of its head in its own sequence, and padding 0."""
        totals = np.zeros_like(rows)
        for sequence in self._sequences:
            totals[sequence] = join(rows[sequence])[:, None]
        return totals


def epsilon(dtype: np.dtype[Any]) -> float:
    return float(_finfo(dtype).eps)


def distance(actual: Array, expected: Array) -> Array:
    """|actual - expected|: 0 where both hold the same NaN or infinity, inf where only one does."""
    if actual.shape != expected.shape:
        raise ValueError(f"the result has shape {actual.shape}, expected {expected.shape}")
    with np.errstate(invalid="ignore"):
        actual = actual.astype(np.float64)
        errors: Array = np.abs(actual - expected)
    odd = np.isnan(errors)
    if odd.any():
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        errors[odd] = np.where(same[odd], 0, np.inf)
    return errors


def _norms(x: Array) -> Array:
    """Along the last axis, in a dtype that holds the square of any float64."""
    norms: Array = np.sqrt(np.einsum("...i,...i", x, x, dtype=np.longdouble))
    return norms


def _finite(x: Array) -> Array:
    return np.where(np.isfinite(x), x, 0)


def _sizes(out: Array, dtype: np.dtype[Any]) -> Array:
    """|out|, raised to where half an eps covers rounding to a subnormal, or flushing one."""
    flushed = float(_finfo(sum_dtype(dtype)).tiny) / epsilon(dtype)
    least = 2 * max(float(_finfo(dtype).tiny), flushed)
    sizes = np.abs(_finite(out))
    return np.where(sizes > 0, np.maximum(sizes, least), 0)


def _rows_that_count(errors: Array) -> float:
    """Among how many rows a head's error is shared, in effect. Copies of a row count once."""
    weights = _ratio(np.unique(errors), errors.max()) ** 2
    return float(weights.sum() ** 2 / max((weights**2).sum(), 1))


def _ratio(error: Array, allowed: Array) -> Array:
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(error == 0, 0, error / allowed)
