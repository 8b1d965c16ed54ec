import pytest


@pytest.fixture(autouse=True)
def _only_cuda(target):
    if target.platform != "cuda":
        pytest.skip("for CUDA kernels")
