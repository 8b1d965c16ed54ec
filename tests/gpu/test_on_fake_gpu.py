"""Runs this folder on the fake GPU, in another process because a plug-in cannot be unloaded."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.parametrize(("platform", "tests"), [("cuda", "."), ("rocm", "fake/test_streams.py")])
def test_on_fake_gpu(fake_gpu_library, platform, tests, pytestconfig):
    hidden = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1", "FMHA_NATIVE_DEVICE": ""}
    options = ["-q", f"--load-plugin={fake_gpu_library}"]
    if record := pytestconfig.getoption("passed_before"):
        options.append(f"--passed-before={record}-on-fake-{platform}")
    run = subprocess.run(
        [sys.executable, "-m", "pytest", HERE / tests, *options],
        env=os.environ | hidden | {"FMHA_FAKE_GPU": platform},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    if "could not import" in run.stdout:  # so that this does not count as a whole pass
        pytest.skip("some tests on the fake GPU need a package that is not installed")
