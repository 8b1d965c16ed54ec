"""Each function's docstring has an example that runs, and says what it returns and raises."""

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


def test_no_function_is_missed():
    assert {"attention", "plan", "to_device"} < set(FUNCTIONS)


@pytest.mark.parametrize("name", fm.masks.__all__)
def test_mask(name):
    run_session(getattr(fm.masks, name).__doc__, {"masks": fm.masks}, name)


ADAPTERS = ["torch.attention", "torch.merge", "torch.append", "torch.scaled_dot_product_attention"]


@pytest.mark.parametrize("name", [*ADAPTERS, "jax.attention", "jax.dot_product_attention"])
def test_adapter(name):
    framework, _, function_name = name.partition(".")
    names = {framework: pytest.importorskip(framework)}
    function = getattr(pytest.importorskip(f"fmha_native.{framework}"), function_name)
    run_session(function.__doc__, function.__globals__ | names, name)
