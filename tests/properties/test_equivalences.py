"""Random problems agree with the oracle, and with themselves in every other form."""

import numpy as np
import pytest
from numpy.linalg import norm
from support.attention.cases import INDEX_ARRAYS, by_sequence
from support.attention.checks import assert_matches, cached_arguments, check_case, run_case

import fmha_native as fm
from fmha_native._bench.accuracy import Oracle, epsilon

pytestmark = pytest.mark.large
PLAIN = {"layout": "bhsd", "rank": 4, "lse": True, "margins": (0, 0)}


def test_oracle(for_random_cases):
    for_random_cases(check_case)


def assert_agree(target, case, other):
    """`other` poses the problem of `case`, so it must meet the bound of `case`."""
    out, _ = run_case(target, case)
    in_other_form = by_sequence(other, run_case(target, other)[0])
    oracle, row = Oracle(**cached_arguments(case)), 0
    assert_matches(oracle, out, context=f"{target} on {case}")
    for b, start, length in case.slots(0)[1]:
        out[b, :, start : start + length] = in_other_form[:, row : row + length]
        row += length
    assert_matches(oracle, out, context=f"{target} on {other}, against {case}")


def test_group_equals_batch(for_random_cases):
    def check(target, case):
        assert_agree(target, case.but(**PLAIN, group=False), case.but(group=True))

    for_random_cases(check, share=0.05, needs={"batch", "group", "eff_lens", "lse"})


def test_paged_equals_contiguous(for_random_cases):
    def check(target, case):
        paged = case.but(page_size=case.page_size or 1 + case.seed % 40)
        assert_agree(target, case.but(**PLAIN, page_size=None), paged)

    for_random_cases(check, share=0.05, needs={"paged", "lse"})


def sliced(call, b, rows, keys):
    """The call for some rows and keys of batch entry `b` alone."""
    part = {name: x for name, x in call.items() if name not in INDEX_ARRAYS}
    for name, positions in (("q", rows), ("k", keys), ("v", keys)):
        part[name] = call[name][b : b + 1, :, positions]
    whole = (*call["q"].shape[:3], call["k"].shape[2])
    for name in part.keys() & {"mask", "bias"}:
        part[name] = np.broadcast_to(call[name], whole)[b : b + 1, :, rows, keys]
    if "q_offset" in call:
        part["q_offset"] = int(np.broadcast_to(call["q_offset"], whole[0])[b])
    if "alibi_slopes" in part:
        part["alibi_slopes"] = np.broadcast_to(call["alibi_slopes"], whole[:2])[b]
    return part


def test_q_offset_equals_the_alignment_that_it_restates(for_random_cases):
    def check(target, case):
        case = case.but(q_offset=None)
        restated = case.but(q_offset=tuple(case.diagonals), align="bottom_right")
        assert_agree(target, case.but(**PLAIN), restated)

    for_random_cases(check, share=0.05, needs={"q_offset", "lse"})


def test_batch_equals_one_at_a_time(for_random_cases):
    def check(target, case):
        case = case.but(**PLAIN, group=False, page_size=None)
        call = cached_arguments(case)
        out, lse = check_case(target, case)
        for b, (m, n) in enumerate(zip(case.q_lens, case.kv_lens, strict=True)):
            alone = target.call(fm.attention, **sliced(call, b, slice(m), slice(n)))
            out[b : b + 1, :, :m], lse[b : b + 1, :, :m] = alone
        assert_matches(Oracle(**call), out, lse, context=f"{target} on each sequence of {case}")

    for_random_cases(check, share=0.05, needs={"batch", "eff_lens", "lse"})


def test_halves_merge_through_their_lse(for_random_cases):
    def check(target, case):
        positionless = {"causal": False, "window": None, "alibi": None, "page_size": None}
        case = case.but(**PLAIN, **positionless, group=False)
        m, n = case.q_lens[0], case.kv_lens[0]
        whole = sliced(cached_arguments(case), 0, slice(m), slice(n))
        cut = case.seed % (n + 1)
        first, second = (sliced(whole, 0, slice(m), keys) for keys in (slice(cut), slice(cut, n)))
        second.pop("sinks", None)  # A sink joins the denominator once.

        oracle = Oracle(**whole)
        total = np.where(oracle.lse == -np.inf, 0, oracle.lse)
        merged, mass, allowed = 0.0, 0.0, 0.0
        for half in (first, second):
            out, lse = target.call(fm.attention, **half)
            weight = np.exp(lse - total)
            merged, mass = merged + weight[..., None] * out.astype(float), mass + weight
            # Each half brings its own error, and that of its weight.
            own = Oracle(**half)
            assert_matches(own, out, lse, context=f"{target} on half of {case}")
            drift = np.expm1(own.judge_lse(lse).allowed) + 8 * epsilon(np.float64)
            brought = (1 + drift) * own.judge(out).allowed + drift * norm(own.out, axis=-1)
            allowed = allowed + np.exp(own.lse - total) * brought
        assert (norm(merged - oracle.out, axis=-1) <= allowed).all(), f"{target} on {case}"
        assert ((mass > 0) == (oracle.lse > -np.inf)).all()

    for_random_cases(check, share=0.05, needs={"batch", "lse"})
