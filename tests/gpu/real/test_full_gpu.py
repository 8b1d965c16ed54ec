"""A real GPU with no room left, because another process or a library's pool has taken it all.

Each case has a process of its own, in which the library has loaded and allocated nothing yet.
"""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("gpu")


def run_case(*arguments):
    program = Path(__file__).with_name("full_gpu_cases.py")
    run = subprocess.run(
        [sys.executable, program, *arguments], capture_output=True, text=True, timeout=120
    )
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize("free_megabytes", [100, 560, 700])
def test_host_arrays_beside_another_process(torch, free_megabytes, monkeypatch):
    """The sizes leave no room for a context, little for its buffers, and perhaps enough."""
    monkeypatch.delenv("FMHA_NATIVE_DEVICE", raising=False)
    torch.cuda.empty_cache()
    size = torch.cuda.mem_get_info()[0] - (free_megabytes << 20)
    taken = torch.empty(size, dtype=torch.uint8, device="cuda")
    try:
        run_case("host_arrays_beside_another_process")
    finally:
        del taken
        torch.cuda.empty_cache()


@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize(
    "case", ["host_arrays_beside_torch", "idle_torch_pool", "partly_used_torch_pool"]
)
def test_with_torch(case, monkeypatch):
    monkeypatch.delenv("FMHA_NATIVE_DEVICE", raising=False)
    run_case(case)


@pytest.mark.usefixtures("cupy")
def test_an_idle_cupy_pool():
    run_case("idle_cupy_pool")


@pytest.mark.usefixtures("cupy", "jax")
def test_working_memory_comes_from_xlas_pool(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "true")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.1")
    run_case("under_jit")
