"""Every backward kernel on every named case that its record allows, and on random ones."""

import random

import pytest
from support.attention.fitting import accepts
from support.attention.runs import assert_accepts_its_features, parametrize_runs
from support.attention_backward.catalogue import catalogue
from support.attention_backward.checks import accepted_form, accepted_or_skip, check_case, fittings
from support.attention_backward.random_cases import random_case


def pytest_generate_tests(metafunc):
    parametrize_runs(metafunc, "attention_backward", catalogue)


def test_case(named_case):
    """On a GPU a free order of sums takes another path, which the same oracle judges."""
    target, case = named_case
    case = accepted_or_skip(target, case)
    check_case(target, case)
    free = case.but(deterministic=False)
    if target.platform != "cpu" and case.deterministic and accepts(target, free):
        check_case(target, free)


def test_kernel_accepts_each_feature_it_lists(record, pytestconfig):
    check_case(record, assert_accepts_its_features(record, pytestconfig, catalogue, fittings))


@pytest.mark.large
def test_random_cases(backward, pytestconfig):
    rng, accepted = random.Random(f"{backward} {pytestconfig.getoption('seed')}"), 0
    for _ in range(200 if pytestconfig.getoption("long") else 8):
        case = accepted_form(backward, random_case(rng, backward, 150))
        if backward.serves_everything or accepts(backward, case):
            check_case(backward, case)
            accepted += 1
    if not accepted:
        pytest.skip("declined every random case")
