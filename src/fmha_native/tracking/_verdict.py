"""A comparison in words."""

import statistics
from collections.abc import Iterable

import pytest

from fmha_native._bench.table import table

from ._comparison import Comparison, Judged

_LISTED = 10  # of the cases that passed, the slowest


def failure(case: Judged) -> str:
    before, record = case.before, case.record
    return (
        f"{case.slowdown:.0%} slower than the baseline: its ratio to '{record['yardstick']}' fell "
        f"from {before['yardstick_ratio']:.3g} to {record['yardstick_ratio']:.3g}{_changes(case)}"
    )


def _changes(case: Judged) -> str:
    pairs = {
        key: (case.before.get(key), case.record[key]) for key in ("kernel", "threads", "hardware")
    }
    return "".join(f"; {key}: {a}, now {b}" for key, (a, b) in pairs.items() if a and a != b)


def details(comparison: Comparison, selected: Iterable[pytest.Item]) -> list[str]:
    """The worst case comes last, beside the verdict."""
    cases = sorted(comparison.judged, key=lambda case: case.slowdown)
    left_out = [case for case in cases if case.outcome == "ok"][:-_LISTED]
    rows = [
        (x.name, f"{x.slowdown:+.0%}", x.record["yardstick"], x.outcome + _changes(x))
        for x in cases[len(left_out) :]
    ]
    lines = []
    if comparison.baseline is not None and comparison.uncompared:
        names = ", ".join(comparison.uncompared)
        lines.append(f"not in the baseline, or with another yardstick: {names}")
    timed = {*comparison.uncompared, *(case.name for case in cases)}
    known = (item.name for item in selected if item.nodeid in (comparison.baseline or {}))
    if missed := [name for name in known if name not in timed]:
        lines.append(f"in the baseline, but skipped or broken: {', '.join(missed)}")
    if rows:
        lines += table([("case", "time", "by yardstick", ""), *rows], "<><<")
    return lines


def verdict(comparison: Comparison, failed_tests: int) -> tuple[bool, str]:
    """Whether the run has passed, and one line."""
    cases, limit = comparison.judged, f"{100 * comparison.tolerance:g}%"
    if comparison.baseline is None:
        count = f"{len(comparison.uncompared)} timed"
        if comparison.saving:
            return True, f"{count} for a baseline. Compare with it by --benchmark-compare."
        return True, f"{count}, and none compared. Save a baseline by --benchmark-save=NAME."
    if not cases:
        return False, "FAILED: no case could be compared with the baseline"
    slowdowns = [case.slowdown for case in cases]
    figures = f"(median {statistics.median(slowdowns):+.1%}, worst {max(slowdowns):+.1%})"
    if slower := sum(case.outcome == "SLOWER" for case in cases):
        return False, f"FAILED: {slower} of {len(cases)} over {limit} slower than before {figures}"
    if kernels := comparison.slower_kernels():
        return False, "FAILED " + "; ".join(
            f"{kernel}: {statistics.median(x):.0%} slower in the median of its {len(x)} cases"
            for kernel, x in kernels.items()
        )
    within = sum(case.outcome == "ok" for case in cases)
    noisy = f", and {len(cases) - within} too noisy to judge" * (within < len(cases))
    counts = f"{within} of {len(cases)} at most {limit} slower{noisy} {figures}"
    if failed_tests:
        return False, f"FAILED: {failed_tests} for another reason than speed; {counts}"
    return True, f"{'INCONCLUSIVE' if noisy else 'PASSED'}: {counts}"
