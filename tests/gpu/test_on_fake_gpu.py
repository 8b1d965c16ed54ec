"""Runs this folder on the fake GPU, in another process because a plug-in cannot be unloaded."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("fake") / "libfake_gpu.so"
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = ["-std=c++20", "-O1", "-shared", "-fPIC", f"-I{HERE.parents[1] / 'cpp/include'}"]
    subprocess.run([*compiler, *flags, *HERE.glob("fake/*.cpp"), "-o", path], check=True)
    return path


@pytest.mark.parametrize(("platform", "tests"), [("cuda", "."), ("rocm", "fake/test_streams.py")])
def test_on_fake_gpu(library, platform, tests):
    hidden = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1", "FMHA_NATIVE_DEVICE": ""}
    run = subprocess.run(
        [sys.executable, "-m", "pytest", HERE / tests, "-q", f"--load-plugin={library}"],
        env=os.environ | hidden | {"FMHA_FAKE_GPU": platform},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    if "could not import" in run.stdout:  # so that this does not count as a whole pass
        pytest.skip("some tests on the fake GPU need a package that is not installed")
