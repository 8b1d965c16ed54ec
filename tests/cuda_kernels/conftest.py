import pytest
from support.targets import Target


def targets_of(request):
    return [x for x in request.node.callspec.params.values() if isinstance(x, Target)]


@pytest.fixture
def backward(attention_backward_target):
    return attention_backward_target


@pytest.fixture
def torch(request):
    if any(target.held != "all_gpu" for target in targets_of(request)):
        pytest.skip("for kernels with all their arrays on the GPU")
    return pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def _only_cuda(request):
    if any(target.platform != "cuda" for target in targets_of(request)):
        pytest.skip("for CUDA kernels")
