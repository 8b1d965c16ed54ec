"""Every kernel on every named case that its record allows."""

from support.attention.catalogue import catalogue
from support.attention.checks import check_case
from support.attention.fitting import check_or_skip, fittings
from support.attention.runs import assert_accepts_its_features, parametrize_runs


def pytest_generate_tests(metafunc):
    parametrize_runs(metafunc, "attention", catalogue)


def test_case(named_case):
    check_or_skip(*named_case)


def test_every_kernel_serves_q_offset(record):
    """Otherwise a shard of the keys would have to run on another kernel than the whole."""
    assert "q_offset" in record.features


def test_kernel_accepts_each_feature_it_lists(record, pytestconfig):
    check_case(record, assert_accepts_its_features(record, pytestconfig, catalogue, fittings))
