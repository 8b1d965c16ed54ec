"""Which NVIDIA drivers are taken, and what a refusal tells the user to install."""

import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
CPP = HERE.parents[1] / "cpp"


@pytest.fixture(scope="module")
def refusal(tmp_path_factory):
    """The back end's host code, as if built with the CUDA of the released wheels."""
    if not (nvcc := shutil.which("nvcc")):
        pytest.skip("needs NVIDIA's headers")
    folder = tmp_path_factory.mktemp("driver")
    (folder / "cuda.h").write_text(
        "#include_next <cuda.h>\n#undef CUDA_VERSION\n#define CUDA_VERSION 12090\n"
    )
    includes = [f"-I{path}" for path in (folder, CPP / "include", CPP / "backends/cuda")]
    names = ("driver", "launch", "plugin", "runtime")
    sources = [CPP / f"backends/cuda/host/{name}.cpp" for name in names]
    compiler = [nvcc, "-std=c++20", "--cudart=none", "-o", folder / "ask", *includes]
    subprocess.run([*compiler, HERE / "pretend_driver.cpp", *sources], check=True)
    return lambda *words: subprocess.check_output([folder / "ask", *map(str, words)], text=True)


@pytest.mark.parametrize(("kernel", "card"), [("sm90", "sm90"), ("sm80", "sm80"), ("sm80", "sm89")])
def test_machine_code_needs_the_major_version(refusal, kernel, card):
    assert refusal(12000, kernel, card) == refusal(13000, kernel, card) == ""
    assert refusal(11080, kernel, card) == (
        "the NVIDIA driver supports CUDA 11.8, but this library needs CUDA 12.0: "
        "install driver 525 or later"
    )


@pytest.mark.parametrize("card", ["sm90", "sm100", "sm120"])
def test_ptx_needs_the_compiler_s_own_version(refusal, card):
    assert refusal(12090, "sm80", card) == refusal(13000, "sm80", card) == ""
    assert refusal(12080, "sm80", card).endswith("needs CUDA 12.9: install driver 575 or later")
