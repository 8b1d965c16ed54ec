import pytest

import fmha_native as fm


@pytest.fixture(params=["cpu", "cuda"], autouse=True)
def device(request, monkeypatch):
    """Each test runs with this as JAX's default device."""
    import jax

    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    usable = request.param in {d.platform for d in fm.devices() if d.usable}
    if request.param == "cuda" and not (usable and jax.default_backend() == "gpu"):
        pytest.skip("no NVIDIA GPU that both JAX and fmha_native can use")
    with jax.default_device(jax.devices(request.param)[0]), jax.default_matmul_precision("highest"):
        yield request.param
