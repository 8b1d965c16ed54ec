"""Seeded random shapes, strides and options on every kernel. A failure is shrunk."""

import contextlib
import zlib

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings, strategies
from support.attention.fitting import check_fitted
from support.attention.random_cases import random_case

import fmha_native as fm


@pytest.mark.large
def test_random_cases(target, pytestconfig):
    long = pytestconfig.getoption("long")
    examples = 200 if long else 6 if target.kernel else 40
    # Shrinking a fault that a hundred kernels share would take minutes.
    phases = [Phase.generate, Phase.shrink] if long or not target.kernel else [Phase.generate]
    accepted = []

    @strategies.composite
    def cases(draw):
        return random_case(draw(strategies.randoms(use_true_random=False)), target, 300)

    @seed(zlib.crc32(str(target).encode()) + pytestconfig.getoption("seed"))
    @settings(
        max_examples=examples,
        phases=phases,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(cases())
    def check(case):
        with contextlib.suppress(*() if target.serves_everything else (fm.UnsupportedError,)):
            accepted.append(check_fitted(target, case)[0])

    check()
    if not accepted:
        pytest.skip("declined every random case")
