"""Runs a merge, and compares the result with the oracle."""

import pytest

import fmha_native as fm
from fmha_native._bench.merge_accuracy import MergeOracle
from fmha_native._bench.plain_attention import sum_dtype

from ..checks import describe
from ..placement import assert_surroundings_untouched


def run(target, call):
    """A named kernel may decline, which skips the test. A platform as a whole may not."""
    return (target.run if target.kernel else target.call)(fm.merge, **call)


def check(target, call, context=""):
    """Returns the output and the LSE."""
    oracle = MergeOracle(call["outs"], call["lses"], call["layout"])
    out, lse = run(target, call)
    if "out" in call:
        assert out is call["out"]
        assert_surroundings_untouched(out)
    assert_matches(oracle, out, lse, f"{target} {context}")
    return out, lse


def assert_matches(oracle, out, lse, context=""):
    __tracebackhide__ = True
    assert lse.dtype == sum_dtype(out.dtype)
    axes = [f"axis {i}" for i in range(out.ndim)]
    faults = [
        describe(f"{name}: error {verdict}", verdict.shares > 1, actual, expected, axes)
        for name, verdict, actual, expected in (
            ("out", oracle.judge(out), out, oracle.out),
            ("lse", oracle.judge_lse(lse), lse, oracle.lse),
        )
        if not verdict.passed
    ]
    if faults:
        pytest.fail("\n".join([context, *faults]), pytrace=False)
