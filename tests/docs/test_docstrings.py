"""The docstrings' examples run, and the main functions' say what they return and raise."""

import inspect

import numpy as np
import pytest
from support.samples import run_session

import fmha_native as fm

FUNCTIONS = [name for name in fm.__all__ if inspect.isroutine(getattr(fm, name))]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name, tuning_file, restored_threads):
    text = inspect.getdoc(getattr(fm, name))
    run_session(text, {"np": np, "fm": fm}, name)
    assert "Returns" in text or name == "set_num_threads"
    assert "raises" in text.lower() or name in ("devices", "get_num_threads")


@pytest.mark.parametrize("name", fm.reference.__all__)
def test_reference(name):
    run_session(getattr(fm.reference, name).__doc__, {"np": np, "fm": fm}, name)


def test_no_function_is_missed():
    assert {"attention", "plan", "to_device"} < set(FUNCTIONS)


@pytest.mark.parametrize("name", fm.masks.__all__)
def test_mask(name):
    run_session(getattr(fm.masks, name).__doc__, {"masks": fm.masks}, name)


PACKINGS = "", "qkvpacked_", "kvpacked_"
ADAPTERS = {
    "torch": ["attention", "merge", "append", "scaled_dot_product_attention", "ring_attention"],
    "flash_attn": [
        "flash_attn_with_kvcache",
        *(f"flash_attn_{x}func" for x in PACKINGS),
        *(f"flash_attn_varlen_{x}func" for x in PACKINGS),
    ],
    "jax": ["attention", "dot_product_attention"],
}


@pytest.mark.parametrize(("module", "name"), [(m, x) for m in ADAPTERS for x in ADAPTERS[m]])
def test_adapter(module, name):
    framework = "jax" if module == "jax" else "torch"
    names = {framework: pytest.importorskip(framework)}
    function = getattr(pytest.importorskip(f"fmha_native.{module}"), name)
    run_session(function.__doc__, inspect.unwrap(function).__globals__ | names, name)
