"""Compares a kernel with the oracle, and says where they differ."""

from functools import lru_cache

import numpy as np
import pytest

import fmha_native as fm
from fmha_native._bench.accuracy import Oracle
from fmha_native._bench.plain_attention import sum_dtype

from .cases import arguments, output_for
from .placement import assert_surroundings_untouched


@lru_cache(maxsize=48)
def cached_arguments(case):
    call = arguments(case)
    for array in call.values():
        if isinstance(array, np.ndarray):
            array.flags.writeable = False
    return call


@lru_cache(maxsize=48)
def cached_oracle(case):
    return Oracle(**cached_arguments(case))


def run_case(target, case):
    """Returns the output and the LSE or None. A decline raises."""
    call = cached_arguments(case)
    out = output_for(case, call)
    result = target.call(fm.attention, **call, out=out)
    returned, lse = result if case.lse else (result, None)
    assert returned is out
    assert_surroundings_untouched(out)
    return out, lse


def check_case(target, case):
    """Runs `case` and compares it with the oracle. A decline raises."""
    out, lse = run_case(target, case)
    assert_matches(cached_oracle(case), out, lse, case.layout, f"{target} on {case}")
    return out, lse


def assert_matches(oracle, out, lse=None, layout="bhsd", context=""):
    """The accuracy promise, and exact zeros in rows that see nothing."""
    __tracebackhide__ = True
    axes = ("batch", "head", "row", "channel")[4 - out.ndim :]
    swapped = layout == "bshd" and out.ndim > 2

    def by_head(x):
        return x.swapaxes(-2, -3) if swapped else x

    actual, expected, faults = by_head(out), by_head(oracle.out), []
    verdict = oracle.judge(out)
    if not verdict.passed:
        # The elements that carry the error of the rows that fail.
        errors, failing = by_head(verdict.errors), (verdict.shares > 1).reshape(oracle.lse.shape)
        wrong = failing[..., None] & (errors >= errors.max(axis=-1, keepdims=True) / 4)
        faults.append(describe(f"out: error {verdict}", wrong, actual, expected, axes))
    elif np.any(actual[oracle.lse == -np.inf] != 0):
        wrong = (oracle.lse == -np.inf)[..., None] & (actual != 0)
        faults.append(describe("out: a row with no key is not 0", wrong, actual, expected, axes))
    if lse is not None:
        assert lse.dtype == sum_dtype(out.dtype)
        verdict = oracle.judge_lse(lse)
        if not verdict.passed:
            wrong = (verdict.shares > 1).reshape(lse.shape)
            faults.append(describe(f"lse: error {verdict}", wrong, lse, oracle.lse, axes))
    if faults:
        pytest.fail("\n".join([context, *faults]), pytrace=False)


def describe(title, wrong, actual, expected, axes):
    """Which indices of each axis hold wrong elements, and a few of those elements."""
    places = np.argwhere(wrong)
    got = actual[wrong].astype(np.float64)
    lines = [
        f"{title}; {len(places)} of {wrong.size} wrong, of which {np.isnan(got).sum()} NaN "
        f"(unwritten, or padding was used), {np.isinf(got).sum()} infinite, {(got == 0).sum()} zero"
    ]
    for axis, size, indices in zip(axes, wrong.shape, places.T, strict=False):
        lines.append(f"  {axis}: {_runs(np.unique(indices))} of {size}")
    for i in np.unique(np.linspace(0, len(places) - 1, 4).astype(int)):
        want = float(expected[tuple(places[i])])
        lines.append(f"  at {places[i].tolist()}: {got[i]:.9g}, expected {want:.9g}")
    return "\n".join(lines)


def _runs(indices):
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    words = [f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs]
    return ", ".join(words if len(words) <= 12 else [*words[:9], "...", *words[-2:]])


def assert_same_bits(actual, expected, title):
    __tracebackhide__ = True
    bits = f"u{actual.itemsize}"
    wrong = actual.view(bits) != expected.view(bits)
    if wrong.any():
        axes = [f"axis {i}" for i in range(wrong.ndim)]
        pytest.fail(describe(title, wrong, actual, expected, axes), pytrace=False)
