"""`gpu` is a real GPU's name or, in the process that test_on_fake_gpu.py starts, the fake one's."""

import os

import pytest

import fmha_native as fm

FAKE_PLATFORM = os.environ.get("FMHA_FAKE_GPU")
collect_ignore = (
    ["real", "test_driver_versions.py", "test_on_fake_gpu.py"] if FAKE_PLATFORM else ["fake"]
)


@pytest.fixture
def fake(pytestconfig):
    """The fake GPU's controls. A test fails if the library broke one of the runtime's rules."""
    from .fake.controls import Fake

    with Fake(pytestconfig.getoption("load_plugin")[0], FAKE_PLATFORM) as controls:
        yield controls


@pytest.fixture
def gpu(request):
    if FAKE_PLATFORM:
        return request.getfixturevalue("fake").device
    usable = [d.name for d in fm.devices() if d.usable and d.platform != "cpu"]
    if not usable:
        pytest.skip("no usable GPU")
    return usable[0]
