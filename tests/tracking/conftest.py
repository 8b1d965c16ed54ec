import pytest
from support.own_suite import Suite


@pytest.fixture(scope="module")
def suite_of(tmp_path_factory):
    return lambda text: Suite(tmp_path_factory.mktemp("suite"), text)
