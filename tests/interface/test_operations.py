"""What holds of every operation's function, whatever its table of operands says."""

import ast
import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest

import fmha_native as fm
from fmha_native import _hints

from .helpers import append_operands, backward_operands, normal, operands

CALLS = {
    "append": append_operands() | {"at": [2, 1], "q": normal(2, 4, 3, 16)},
    "attention": operands(),
    "attention_backward": backward_operands(),
    "matmul": {"a": normal(3, 5), "b": normal(5, 4)},
    "merge": {"outs": [normal(3, 5), normal(3, 5, seed=1)], "lses": [normal(3), normal(3, seed=1)]},
}
each_operation = pytest.mark.parametrize("name", CALLS)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def test_every_operation_is_tried_here():
    assert {kernel.op for kernel in fm.kernels()} == CALLS.keys()


@each_operation
def test_it_can_be_explained_and_planned(name):
    function, call = getattr(fm, name), CALLS[name]
    kernel, plan = function.explain(**call).kernel, function.plan(**call)
    assert (kernel.op, plan.kernel) == (name, kernel)
    expected = as_tuple(function(**call))
    parameters, named = inspect.signature(function).parameters, dict(call)
    positional = [x for x in call if parameters[x].kind != inspect.Parameter.KEYWORD_ONLY]
    inputs = [named.pop(x) for x in positional]
    for results in (
        plan(**call),
        plan(*inputs, **named),
        plan.__call__(*inputs, **named, stream=None),
    ):
        for actual, wanted in zip(as_tuple(results), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)
    with pytest.raises(TypeError, match=f"the plan takes {', '.join(positional)}"):
        plan(*inputs, None)


@each_operation
def test_no_argument_is_ignored(name):
    """Each keyword must be read by hand, and one that is not would take anything."""
    function = getattr(fm, name)
    for keyword in inspect.signature(function).parameters:
        with pytest.raises((TypeError, ValueError), match=keyword):
            function(**CALLS[name] | {keyword: {"nonsense"}})


@each_operation
def test_another_operation_s_kernel_declines(name):
    other = next(k for k in fm.kernels("cpu") if k.op != name and not k.unavailable)
    with pytest.raises(fm.UnsupportedError, match=f"it computes {other.op}"):
        getattr(fm, name)(**CALLS[name], kernel=other.name)


@each_operation
def test_its_stub_and_its_oracle_have_its_arguments(name):
    """mypy's stubtest does not look into a protocol."""
    stub = ast.parse((Path(fm.__file__).parent / f"_binding/ops/{name}.pyi").read_text())
    ours, oracle = (inspect.signature(getattr(x, name)).parameters for x in (fm, fm.reference))
    assert {x: p.default for x, p in ours.items()} == {x: p.default for x, p in oracle.items()}
    forms = [node.args for node in ast.walk(stub) if isinstance(node, ast.FunctionDef)]
    assert len(forms) > 4
    for form in forms:
        options = getattr(_hints, form.kwarg.annotation.slice.id).__annotations__
        declared = {x.arg for x in form.args + form.kwonlyargs} | options.keys()
        assert declared - {"self", "wrt"} == ours.keys() - {"wrt"}


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_an_adapter_s_hints_have_its_options(framework):
    pytest.importorskip(framework)
    function = pytest.importorskip(f"fmha_native.{framework}").attention
    hints = getattr(_hints, f"{framework.title()}Attention").__annotations__
    assert {*"qkv", "return_lse", *hints} == inspect.signature(function).parameters.keys()


@each_operation
def test_it_crosses_processes(name):
    function = getattr(fm, name)
    for sent in function, function.explain, function.plan:
        assert pickle.loads(pickle.dumps(sent)) is sent


@pytest.mark.parametrize("name", ["attention", "matmul", "plan", "explain", "to_device", "kernels"])
def test_a_function_that_the_first_release_pickled_still_loads(name):
    assert pickle.loads(f"cfmha_native._core\n{name}\n.".encode()) is getattr(fm, name)
