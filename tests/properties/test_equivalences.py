"""Random problems agree with the oracle, and with themselves in every other form."""

import numpy as np
import pytest
from numpy.linalg import norm
from support.attention.cases import INDEX_ARRAYS, by_sequence
from support.attention.checks import assert_matches, cached_arguments, check_case, run_case
from support.attention.shards import key_shards, positions_of, with_plain_mask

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
    call = with_plain_mask(call)
    part = {name: x for name, x in call.items() if name not in INDEX_ARRAYS}
    for name, positions in (("q", rows), ("k", keys), ("v", keys)):
        part |= positions_of(call, name, np.s_[b : b + 1, :, positions])
    whole = (*call["q"].shape[:3], call["k"].shape[2])
    for name in part.keys() & {"mask", "bias"}:
        part[name] = np.broadcast_to(call[name], whole)[b : b + 1, :, rows, keys]
    if "key_ranges" in call:
        ranges = np.broadcast_to(call["key_ranges"], (*whole[:3], *call["key_ranges"].shape[-2:]))
        part["key_ranges"] = ranges[b : b + 1, :, rows]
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
        case = case.but(**PLAIN, group=False, page_size=None, dropout=0.0)
        call = cached_arguments(case)
        out, lse = check_case(target, case)
        for b, (m, n) in enumerate(zip(case.q_lens, case.kv_lens, strict=True)):
            alone = target.call(fm.attention, **sliced(call, b, slice(m), slice(n)))
            out[b : b + 1, :, :m], lse[b : b + 1, :, :m] = alone
        assert_matches(Oracle(**call), out, lse, context=f"{target} on each sequence of {case}")

    for_random_cases(check, share=0.05, needs={"batch", "eff_lens", "lse"})


def test_shards_merge_into_the_whole(for_random_cases):
    def check(target, case):
        case = case.but(**PLAIN, group=False, page_size=None, dropout=0.0)
        m, n = case.q_lens[0], case.kv_lens[0]
        whole = sliced(cached_arguments(case), 0, slice(m), slice(n))
        cuts = np.sort(np.random.default_rng(case.seed).integers(0, n + 1, 2)).tolist()

        oracle = Oracle(**whole)
        total = np.where(oracle.lse == -np.inf, 0, oracle.lse)
        outs, lses, allowed = [], [], 0.0
        for shard in key_shards(whole, case.diagonals[0], cuts):
            out, lse = target.call(fm.attention, **shard)
            outs.append(out)
            lses.append(lse)
            # Each shard brings its own error, and that of its weight.
            own = Oracle(**shard)
            assert_matches(own, out, lse, context=f"{target} on a shard of {case}")
            drift = np.expm1(own.judge_lse(lse).allowed) + 8 * epsilon(np.float64)
            brought = (1 + drift) * own.judge(out).allowed + drift * norm(own.out, axis=-1)
            share = np.exp(own.lse - total)
            allowed = allowed + share * (brought + drift * norm(oracle.out, axis=-1))
        merged, lse = fm.reference.merge(outs, lses)
        assert (norm(merged - oracle.out, axis=-1) <= allowed).all(), f"{target} on {case}"
        assert ((lse > -np.inf) == (oracle.lse > -np.inf)).all()

    for_random_cases(check, share=0.05, needs={"batch", "lse", "q_offset"})
