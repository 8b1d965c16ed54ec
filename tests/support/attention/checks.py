"""Runs a case, and compares the result with the oracle."""

from functools import lru_cache

import numpy as np
import pytest

import fmha_native as fm
from fmha_native._bench.accuracy import Oracle
from fmha_native._bench.plain_attention import sum_dtype
from fmha_native.reference._arrays import as_bhsd

from ..checks import describe
from ..placement import assert_surroundings_untouched
from .cases import arguments, frozen, output_for

AXES = ("batch", "head", "row", "channel")


@lru_cache(maxsize=48)
def cached_arguments(case):
    return frozen(arguments(case))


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
    actual, expected, faults = as_bhsd(out, layout), as_bhsd(oracle.out, layout), []
    wrong = (oracle.lse == -np.inf)[..., None] & (actual != 0)
    verdict = oracle.judge(out)
    if not verdict.passed:
        faults.append(describe_verdict("out", verdict, out, oracle.out, layout))
    elif wrong.any():
        faults.append(describe("out: a row with no key is not 0", wrong, actual, expected, AXES))
    if lse is not None:
        assert lse.dtype == sum_dtype(out.dtype)
        verdict = oracle.judge_lse(lse)
        if not verdict.passed:
            wrong, axes = (verdict.shares > 1).reshape(lse.shape), AXES[3 - lse.ndim :]
            faults.append(describe(f"lse: error {verdict}", wrong, lse, oracle.lse, axes))
    if faults:
        pytest.fail("\n".join([context, *faults]), pytrace=False)


def describe_verdict(name, verdict, actual, expected, layout, axes=AXES):
    """The elements that carry the error of the rows that fail."""
    actual, expected, errors = (as_bhsd(x, layout) for x in (actual, expected, verdict.errors))
    actual, expected = actual.reshape(errors.shape), expected.reshape(errors.shape)
    wrong = (verdict.shares > 1)[..., None] & (errors >= errors.max(axis=-1, keepdims=True) / 4)
    return describe(f"{name}: error {verdict}", wrong, actual, expected, axes)
