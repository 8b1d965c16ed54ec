"""Runs a backward case, and compares its gradients with the oracle."""

from functools import lru_cache

import pytest

import fmha_native as fm
from fmha_native._bench.gradient_accuracy import GradientOracle
from fmha_native._check.cases.fitting import with_fewer_gradients

from ..attention import fitting
from ..attention.checks import AXES, describe_verdict
from ..placement import assert_surroundings_untouched
from .cases import BackwardCase, arguments, cached_arguments, outline, with_results

OF_KEYS = ("batch", "KV head", "key", "channel")
AXES_OF = {"q": AXES, "k": OF_KEYS, "v": OF_KEYS, "bias": (*AXES[:3], "key"), "sinks": AXES[:2]}
# What changes neither the gradients nor their bound.
IMMATERIAL = ("wrt", "deterministic", "strides", "more_strides")


def cached_oracle(case):
    return _oracle(case.but(**{name: getattr(BackwardCase, name) for name in IMMATERIAL}))


@lru_cache(maxsize=16)
def _oracle(case):
    return GradientOracle(**cached_arguments(case))


def fittings(target, case):
    return with_fewer_gradients(fitting.fittings(target, case))


def accepted_form(target, case):
    *nearer, last = fittings(target, case)
    return next((form for form in nearer if fitting.accepts(target, form)), last)


def accepted_or_skip(target, case):
    """Spares the oracle's work where the kernel declines."""
    case = accepted_form(target, case)
    target.run(fm.attention_backward.explain, **outline(case))
    return case


def forward_options(call):
    return {x: call[x] for x in call if x not in ("dout", "dlse", "wrt", "deterministic")}


def forward_results(target, call):
    """From the forward kernel that the library chooses in the target's place."""
    forward = target.choice_for("attention")
    return forward.run(fm.attention, **forward_options(call), return_lse=True)


def run(target, case, call, out, lse):
    """Into arrays full of NaN. A decline raises."""
    call = with_results(case, call, out, lse)
    gradients = target.call(fm.attention_backward, **call)
    for name, gradient in gradients._asdict().items():
        assert gradient is call["into"].get(name), f"d{name} is not the array in `into`"
        if gradient is not None:
            assert_surroundings_untouched(gradient)
    return gradients


def check_case(target, case):
    """A decline raises."""
    oracle = cached_oracle(case)
    gradients = run(target, case, cached_arguments(case), oracle.out, oracle.lse)
    assert_matches(oracle, gradients, case.layout, f"{target} on {case}")
    return gradients


def check_changed(target, case, change):
    """Checks a case once `change` has altered its arguments, and returns the gradients."""
    case = accepted_or_skip(target, case)
    call = arguments(case)
    change(call)
    oracle = GradientOracle(**call)
    try:
        gradients = run(target, case, call, oracle.out, oracle.lse)
    except fm.UnsupportedError as error:
        target.declined(error)
    assert_matches(oracle, gradients, case.layout, f"{target} on {case}, altered")
    return gradients


def assert_matches(oracle, gradients, layout="bhsd", context=""):
    """The accuracy promise, for each gradient that is there."""
    __tracebackhide__ = True
    faults = []
    for name, actual in gradients._asdict().items():
        if actual is not None and not (verdict := oracle.judge(name, actual)).passed:
            own_layout = layout if name in ("q", "k", "v") else "bhsd"
            expected = getattr(oracle.gradients, name)
            faults.append(
                describe_verdict(f"d{name}", verdict, actual, expected, own_layout, AXES_OF[name])
            )
    if faults:
        pytest.fail("\n".join([context, *faults]), pytrace=False)
