import pytest


@pytest.fixture
def backward(attention_backward_target):
    return attention_backward_target


@pytest.fixture
def _not_reblocked(backward, pytestconfig):
    if backward.reblocked and not pytestconfig.getoption("long"):
        pytest.skip("needs --long: its code is another kernel's")
