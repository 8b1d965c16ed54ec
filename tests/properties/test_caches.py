"""Random appends and merges agree with themselves when they are done in pieces."""

import random

import numpy as np
import pytest
from support import append
from support.checks import assert_same_bits
from support.guard_pages import all_guarded
from support.merge import cases as merge_cases
from support.merge import checks as merge_checks

import fmha_native as fm
from fmha_native._check.cases.append import arguments

pytestmark = pytest.mark.large


@pytest.fixture
def draws(request, pytestconfig):
    rng = random.Random(f"{request.node.name} {pytestconfig.getoption('seed')}")
    return [rng] * (1000 if pytestconfig.getoption("long") else 40)


@pytest.fixture
def appender(append_target):
    if not append_target.kernel or append_target.held != "host":
        pytest.skip("each named kernel is tried once")
    return append.subject_of(append_target)


@pytest.mark.parametrize("side", ["first", "last"])
def test_append_stays_within_its_arrays(appender, draws, side):
    """A fault here is a crash: -s shows the case."""
    for rng in draws:
        print(case := append.random_case(rng, appender))
        append.check(appender, "host", all_guarded(arguments(case), side), case.updated)


def test_two_appends_equal_one(appender, draws):
    for rng in draws:
        case = append.random_case(rng, appender)
        while case.packed:
            case = append.random_case(rng, appender)
        case = case.but(layout="bhsd", positions=False)
        _, *whole = append.check(appender, "host", arguments(case), case.updated)
        call, cut = arguments(case), rng.randint(0, case.lengths[0])
        for start, stop in (0, cut), (cut, None):
            tokens = {x: call[x][:, :, start:stop] for x in "qkv" if call.get(x) is not None}
            piece = call | tokens | {"at": call["at"] + start}
            _, *written = appender.run(piece, "host", case.updated)
        for name, in_pieces, at_once in zip(case.updated, written, whole, strict=True):
            assert_same_bits(in_pieces, at_once, f"{name} of {case}, cut at {cut}")


def test_merge_needs_no_order_and_ignores_an_empty_part(merge_target, draws):
    """The shuffled parts' result meets the bound of the parts as they were."""
    for rng in draws:
        call = merge_cases.arguments(case := merge_cases.random_case(rng, merge_target))
        oracle = merge_checks.MergeOracle(call["outs"], call["lses"], case.layout)
        parts = list(zip(call["outs"], call["lses"], strict=True))
        parts.append((np.full_like(parts[0][0], np.nan), np.full_like(parts[0][1], -np.inf)))
        outs, lses = map(list, zip(*rng.sample(parts, len(parts)), strict=True))
        results = merge_target.run(fm.merge, **call | {"outs": outs, "lses": lses})
        merge_checks.assert_matches(oracle, *results, f"{merge_target} on {case}")
