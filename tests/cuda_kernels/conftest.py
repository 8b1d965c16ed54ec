import pytest
from support.targets import Target


@pytest.fixture(autouse=True)
def _only_cuda(request):
    values = request.node.callspec.params.values()
    if any(isinstance(x, Target) and x.platform != "cuda" for x in values):
        pytest.skip("for CUDA kernels")
