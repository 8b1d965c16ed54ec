"""Adapts a case to a kernel's record, so that specialised kernels are exercised, not skipped."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations, product

import fmha_native as fm
from fmha_native._bench.accuracy import Oracle

from ..attention_backward.cases import BackwardCase, outline
from .cases import Case, arguments, output_for
from .checks import assert_matches, cached_arguments, check_case

# What turns each feature on.
SWITCHES = {
    "causal": {"causal": True},
    "window": {"window": (40, 9)},
    "mask": {"mask": "bhqk"},
    "bias": {"bias": "bhqk"},
    "alibi": {"alibi": "h"},
    "softcap": {"softcap": 5.0},
    "sinks": {"sinks": True},
    "paged": {"page_size": 128},
    "eff_lens": {"padding": (3, 5)},
    "dropout": {"dropout": 0.1},
}
PROBE = Case((70, 70), (200, 200))
# For each pass: the case that kernels are first asked about, and the arguments to ask with.
QUESTIONS = {
    "attention": (PROBE, cached_arguments),
    "attention_backward": (BackwardCase.of(PROBE, wrt=("q", "k", "v")), outline),
}


def with_features(case, features):
    for feature in SWITCHES:
        if feature in features and feature not in case.features:
            case = case.but(**SWITCHES[feature])
    return case


def in_mode_of(target, case):
    """The same sequences in the target's dtype and mode, less the extras that it does not offer."""
    group = "group" in target.features if case.group else "batch" not in target.features
    lacking = (case.features & {"lse", "deterministic"}) - target.features
    return case.but(dtype=target.dtype.name, group=group, **dict.fromkeys(lacking, False))


def within_record(target, case):
    """Whether the kernel's record leaves it a chance of accepting the case."""
    fits = all(n <= most for n, most in zip(case.dims or (1, 1), target.dims, strict=True))
    return fits and in_mode_of(target, case).features <= target.features


@dataclass(frozen=True)
class Habits:
    """What a kernel demands that its record does not say."""

    dims: tuple
    features: tuple = ()
    rows: int | None = None  # the most that it is given

    def applied_to(self, case):
        if self.rows:
            case = case.but(q_lens=tuple(min(n, self.rows) for n in case.q_lens))
        return with_features(case.but(dims=case.dims or self.dims), self.features)


def accepts(target, case):
    try:
        target.call(getattr(fm, target.op).explain, **QUESTIONS[target.op][1](case))
    except fm.UnsupportedError:
        return False
    return True


def habits(target):
    return _habits(replace(target, held="host"))


@cache
def _habits(target):
    """Found by asking the kernel about ever narrower problems."""
    dims = [target.dims] if max(target.dims) <= 256 else [(64, 64), target.dims]
    offered = [feature for feature in SWITCHES if feature in target.features]
    demands = [demand for n in range(4) for demand in combinations(offered, n)]
    probe = in_mode_of(target, QUESTIONS[target.op][0])
    for features, rows, d in product(demands, (None, 4, 1), dims):
        if accepts(target, (found := Habits(d, features, rows)).applied_to(probe)):
            return found
    return Habits(dims[0])


def fittings(target, case):
    """Forms of `case` for the target to try, nearest first."""
    found = habits(target)
    case = in_mode_of(target, case)
    ladder = [replace(found, rows=None), found, replace(found, rows=found.rows and 1)]
    return list(dict.fromkeys(step.applied_to(case) for step in ladder))


def check_fitted(target, case):
    """Checks the nearest form that is accepted, and returns it with its output and LSE."""
    *nearer, last = fittings(target, case)
    fitted = next((form for form in nearer if accepts(target, form)), last)
    return fitted, *check_case(target, fitted)


def check_or_skip(target, case):
    try:
        return check_fitted(target, case)
    except fm.UnsupportedError as error:
        target.declined(error)


def accepted_form(target, case):
    forms = fittings(target, case)
    return next((form for form in forms if accepts(target, form)), forms[-1])


def attend_changed(target, case, change):
    """Runs a case once `change` has altered its arguments. Returns them, the output and the LSE."""
    case = accepted_form(target, case)
    call = arguments(case)
    change(call)
    result = target.run(fm.attention, **call, out=output_for(case, call))
    return call, *(result if case.lse else (result, None))


def check_changed(target, case, change):
    """Also compares them with the oracle, and returns the output."""
    call, out, lse = attend_changed(target, case, change)
    assert_matches(Oracle(**call), out, lse, context=f"{target} on {case}, altered")
    return out
