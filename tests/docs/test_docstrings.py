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


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_adapter(framework):
    pytest.importorskip(framework)
    function = pytest.importorskip(f"fmha_native.{framework}").attention
    run_session(function.__doc__, dict(function.__globals__), framework)
