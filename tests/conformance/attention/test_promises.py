"""What is promised beyond accuracy on ordinary inputs: containment, range and repeatability."""

import numpy as np
import pytest
from support.attention.cases import Case, arguments
from support.attention.checks import run_case
from support.attention.fitting import accepted_form, check_changed, check_or_skip
from support.checks import assert_same_bits

import fmha_native as fm


def test_nan_in_a_query_reaches_its_row_alone(target):
    def poison(call):
        call["q"][0, 1, call["q"].shape[2] // 2, 3] = np.nan

    out = check_changed(target, Case((19,), (70,), heads=(2, 1)), poison)
    assert np.isnan(out).sum() == out.shape[-1]


@pytest.mark.large
@pytest.mark.parametrize("garbage", [np.nan, np.inf])
def test_another_sequence_changes_nothing(target, garbage):
    """The middle one of three packed sequences is all garbage."""
    case = accepted_form(target, Case((3, 2, 4), (37, 150, 9), heads=(2, 1), group=True))
    if case.page_size:
        pytest.skip("the catalogue covers unused pages")
    call = arguments(case.but(lse=False))
    clean = target.run(fm.attention, **call)
    for name, side in (("q", 0), ("k", 1), ("v", 1)):
        batch, start, length = case.slots(side)[1][1]
        call[name][batch, :, start : start + length] = garbage
    out = target.run(fm.attention, **call)
    for batch, start, length in case.slots(0)[1][::2]:
        rows = np.s_[batch, :, start : start + length]
        assert_same_bits(out[rows], clean[rows], "a neighbour's garbage changed the output")


@pytest.mark.large
@pytest.mark.parametrize("step", [3.0, -3.0, 0.25], ids=["rising", "falling", "creeping"])
def test_running_maximum(target, step):
    """Scores that drift along the keys, so that the sums are rescaled often, never or late."""

    def drift(call):
        q, k = call["q"], call["k"]
        q[..., 0] = q.shape[-1] ** 0.5
        k[..., 0] = np.where(np.isnan(k[..., 0]), np.nan, np.arange(k.shape[2]) // 16 * step)

    check_changed(target, Case((20,), (600,), heads=(1, 1)), drift)


@pytest.mark.large
@pytest.mark.parametrize("offset", [-300.0, 300.0])
def test_scores_all_far_from_zero(target, offset):
    """An exponential taken without the row's maximum would underflow or overflow."""

    def shift(call):
        call["q"][..., 0], call["k"][..., 0] = call["q"].shape[-1] ** 0.5, offset

    check_changed(target, Case((20,), (150,), heads=(1, 1)), shift)


@pytest.mark.large
@pytest.mark.usefixtures("restored_threads")
@pytest.mark.parametrize(
    "case",
    [
        Case((300,), (300,), heads=(2, 1)),
        Case((1,), (5000,), heads=(4, 1)),
        Case((700,), (900,), (1, 1), mask="qk", mask_block=(90, 100), ranges="q", blocky=True),
    ],
    ids=["prefill", "decode", "sparse"],
)
def test_same_bits_whatever_the_thread_count(target, case):
    fm.set_num_threads(1)
    case, out, lse = check_or_skip(target, case)
    for threads in (2, 5):
        fm.set_num_threads(threads)
        again, lse_again = run_case(target, case)
        assert_same_bits(again, out, f"out differs with {threads} threads")
        if case.lse:
            assert_same_bits(lse_again, lse, f"lse differs with {threads} threads")
