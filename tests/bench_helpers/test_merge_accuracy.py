"""Merge's error bound accepts a plain merge in float32, and rejects planted faults."""

from functools import cache

import numpy as np
import pytest
from support.merge.cases import Case, arguments
from support.targets import DTYPES

from fmha_native._bench.accuracy import epsilon
from fmha_native._bench.merge_accuracy import MergeOracle

pytestmark = pytest.mark.parametrize("dtype", [dtype.name for dtype in DTYPES])


@cache
def problem(dtype):
    call = arguments(Case((1, 8, 256, 128), parts=8).of(dtype))
    return call["outs"], call["lses"], MergeOracle(call["outs"], call["lses"])


def plain_merge(outs, lses, round_weights=np.asarray, round_sums=np.asarray):
    """In the LSEs' dtype, and not yet rounded to the parts'."""
    top = np.max(lses, axis=0)
    weights = np.exp(lses - top)
    total, result = weights.sum(axis=0), 0
    for out, weight in zip(outs, weights, strict=True):
        result = round_sums(
            result + round_weights(weight / total)[..., None] * out.astype(top.dtype)
        )
    return result, top + np.log(total)


def coarsely(x, dtype):
    """Rounds to a 16-bit dtype, or to five bits fewer than a wider one has."""
    if np.dtype(dtype).itemsize == 2:
        return x.astype(dtype).astype(x.dtype)
    fraction, exponent = np.frexp(x)
    step = x.dtype.type(16 * epsilon(np.dtype(dtype)))
    return np.ldexp(np.round(fraction / step) * step, exponent)


def test_a_plain_merge_passes(dtype):
    outs, lses, oracle = problem(dtype)
    out, lse = plain_merge(outs, lses)
    assert oracle.judge(out.astype(dtype)).passed
    assert oracle.judge_lse(lse).passed


@pytest.mark.parametrize("what", ["round_weights", "round_sums"])
def test_coarse_arithmetic_fails(dtype, what):
    outs, lses, oracle = problem(dtype)
    out, _ = plain_merge(outs, lses, **{what: lambda x: coarsely(x, dtype)})
    assert not oracle.judge(out.astype(dtype)).passed


def test_one_element_that_is_slightly_off_fails(dtype):
    """By one unit in 16 bits. Wider dtypes are also the sums', which bring errors of their own."""
    outs, lses, oracle = problem(dtype)
    out = plain_merge(outs, lses)[0].astype(dtype)
    out.view(f"u{out.itemsize}").flat[oracle.out.argmax()] += 1 if out.itemsize == 2 else 32
    assert np.count_nonzero(oracle.judge(out).shares > 1) == 1


def test_a_dropped_part_fails(dtype):
    outs, lses, oracle = problem(dtype)
    out, lse = plain_merge(outs[:-1], lses[:-1])
    assert not oracle.judge(out.astype(dtype)).passed
    assert not oracle.judge_lse(lse).passed


def test_the_lse_of_another_row_fails(dtype):
    outs, lses, oracle = problem(dtype)
    out, _ = plain_merge(outs, [np.roll(lses[0], 1, axis=-1), *lses[1:]])
    assert not oracle.judge(out.astype(dtype)).passed


def test_an_lse_that_is_slightly_off_fails(dtype):
    outs, lses, oracle = problem(dtype)
    lse = plain_merge(outs, lses)[1]
    assert not oracle.judge_lse(lse * (1 + 4 * np.finfo(lse.dtype).eps)).passed


@pytest.mark.parametrize("value", [np.nan, 1e-4])
def test_a_row_with_no_part_must_be_zero(dtype, value):
    call = arguments(Case(ignored=1.0).of(dtype))
    oracle, out = MergeOracle(call["outs"], call["lses"]), np.zeros_like(call["out"])
    assert oracle.judge(out).passed
    out[1, 2, 3, 4] = value
    assert not oracle.judge(out).passed
