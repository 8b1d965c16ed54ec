"""What an import loads, and the names under which programs and pickles find things."""

import pickle
import subprocess
import sys

import pytest

RELEASED = {
    "fmha_native.reference": ["attention"],
    "fmha_native.torch": ["_attention", "register_transformers", "scaled_dot_product_attention"],
}


def loaded_by(module):
    code = f"import sys, {module}; print(*sys.modules)"
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_the_library_loads_no_benchmark_helper_and_no_framework():
    loaded = loaded_by("fmha_native")
    assert "fmha_native.reference" in loaded
    assert not {"fmha_native._bench", "fmha_native._cli", "torch", "jax"}.intersection(loaded)


def test_the_torch_adapter_loads_nothing_of_transformers():
    pytest.importorskip("torch")
    loaded = loaded_by("fmha_native.torch")
    assert "torch" in loaded
    assert not {"fmha_native._bench", "fmha_native._transformers", "transformers"} & set(loaded)


@pytest.mark.parametrize("module", RELEASED)
def test_a_stored_pickle_finds_each_released_name(module):
    found = pytest.importorskip(module)
    for name in RELEASED[module]:
        assert pickle.loads(f"c{module}\n{name}\n.".encode()) is getattr(found, name)
