import pytest

import fmha_native as fm


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"


@pytest.fixture
def cuda():
    gpus = [d for d in fm.devices() if d.usable and d.platform == "cuda"]
    if not (gpus and pytest.importorskip("torch").cuda.is_available()):
        pytest.skip("no NVIDIA GPU that both torch and fmha_native can use")
    return "cuda"
