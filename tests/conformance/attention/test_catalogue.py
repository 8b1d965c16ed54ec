"""Every kernel on every named case that its record allows."""

from dataclasses import replace

import pytest
from support.attention.catalogue import catalogue
from support.attention.checks import check_case
from support.attention.fitting import accepts, check_or_skip, fittings
from support.targets import selected_targets


def cases_of(config, target):
    effort = next((name for name in ("small", "long") if config.getoption(name)), "usual")
    return catalogue(target, effort)


def pytest_generate_tests(metafunc):
    config = metafunc.config
    targets = selected_targets(config, "attention")
    if "named_case" in metafunc.fixturenames:
        runs = [
            (name, target, case)
            for target in targets
            if not target.unavailable
            for name, case in cases_of(config, target).items()
        ]
        # Neighbours share the oracle's answer.
        runs.sort(key=lambda run: (run[0], run[1].dtype.name, run[1].dims, run[1].tile))
        metafunc.parametrize("named_case", runs, ids=lambda run: f"{run[0]}-{run[1]}")
    if "record" in metafunc.fixturenames:
        records = dict.fromkeys(replace(target, held="host") for target in targets)
        metafunc.parametrize("record", list(records), ids=str)


def test_case(named_case):
    _, target, case = named_case
    check_or_skip(target, case)


def test_every_kernel_serves_q_offset(record):
    """Otherwise a shard of the keys would have to run on another kernel than the whole."""
    assert "q_offset" in record.features


def test_kernel_accepts_each_feature_it_lists(record, pytestconfig):
    """So that no kernel passes by declining."""
    if record.unavailable:
        pytest.skip(f"{record.platform} kernel cannot run: {record.unavailable}")
    untried, accepted = set(record.features), None
    for case in cases_of(pytestconfig, record).values():
        for form in fittings(record, case):
            if untried & form.features and accepts(record, form):
                untried -= form.features
                accepted = accepted or form
    assert accepted, f"{record} accepted no case at all"
    check_case(record, accepted)
    if record.kernel and not pytestconfig.getoption("small"):
        assert not untried, f"{record} lists {sorted(untried)}, and declined every such case"
