"""Runs a case, and compares the result with the oracle."""

from functools import lru_cache

import numpy as np
import pytest

import fmha_native as fm
from fmha_native._bench.accuracy import Oracle
from fmha_native._bench.plain_attention import sum_dtype

from ..checks import describe
from ..placement import assert_surroundings_untouched
from .cases import arguments, output_for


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
