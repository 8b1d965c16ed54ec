from pathlib import Path

import pytest
from support.selection import deselect
from support.targets import Target

HERE = Path(__file__).parent


def targets_of(item):
    return [x for x in item.callspec.params.values() if isinstance(x, Target)]


@pytest.fixture
def backward(attention_backward_target):
    return attention_backward_target


@pytest.fixture
def torch(request):
    if any(target.held != "all_gpu" for target in targets_of(request.node)):
        pytest.skip("for kernels with all their arrays on the GPU")
    return pytest.importorskip("torch")


def is_for_another_platform(item):
    return item.path.is_relative_to(HERE) and any(t.platform != "cuda" for t in targets_of(item))


def pytest_collection_modifyitems(config, items):
    """These tests are for CUDA kernels, and skipping the thousands of other targets is slow."""
    deselect(config, items, is_for_another_platform)
