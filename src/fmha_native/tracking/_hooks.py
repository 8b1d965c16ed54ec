"""What pytest calls."""

from collections.abc import Generator
from typing import Any

import pytest

from ._calls import Track
from ._comparison import Comparison, comparison
from ._saved import Record, records_of
from ._verdict import details, verdict


@pytest.fixture
def track(benchmark: Any) -> Track:
    """`track(function, *arguments, **options)` times that call, and compares it with a baseline."""
    return Track(benchmark)


def pytest_addoption(parser: pytest.Parser) -> None:
    comparison.reset()
    parser.getgroup("benchmark").addoption(
        "--slowdown",
        type=percent,
        default=100 * Comparison.tolerance,
        metavar="PERCENT",
        help="with --benchmark-compare, how much slower a benchmark may get (default: 12)",
    )


def percent(text: str) -> float:
    if not 0 <= (number := float(text.removesuffix("%"))) < float("inf"):
        raise ValueError(text)
    return number


@pytest.hookimpl(optionalhook=True)
def pytest_benchmark_compare_machine_info(compared_benchmark: object) -> None:
    """pytest-benchmark would crash on a file that is not its own."""
    _baseline_in(compared_benchmark)


def _baseline_in(saved: object) -> dict[str, Record]:
    try:
        return records_of(saved)
    except ValueError as error:
        raise pytest.UsageError(f"cannot use the baseline: {error}") from None


def pytest_collection_finish(session: pytest.Session) -> None:
    """By now this plug-in is loaded, even if a test module names it."""
    benchmarks: Any = session.config.pluginmanager.get_plugin("pytest-benchmark")
    if benchmarks is None:
        raise pytest.UsageError("fmha_native.tracking needs pytest-benchmark: pip install it")
    comparison.tolerance = session.config.getoption("slowdown") / 100
    comparison.saving = bool(benchmarks.save or benchmarks.autosave)
    if not benchmarks.compare:
        return
    # Each of these would otherwise pass, having compared nothing.
    if not benchmarks.compared_mapping:
        raise pytest.UsageError(
            "no such baseline, or it is not JSON; save one with --benchmark-save=NAME"
        )
    if benchmarks.disabled or benchmarks.skip:
        raise pytest.UsageError("--benchmark-compare needs the benchmarks to be timed, without -n")
    *_, entries = benchmarks.compared_mapping.values()
    comparison.baseline = _baseline_in({"benchmarks": entries.values()})
    if session.items and not any(item.nodeid in entries for item in session.items):
        raise pytest.UsageError("the baseline has none of the benchmarks selected")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_sessionfinish(session: pytest.Session) -> Generator[None]:
    """It surrounds pytest's own, so that the verdict comes last."""
    yield
    has_run = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
    if session.config.option.collectonly or not has_run:
        return
    if not (comparison.baseline or comparison.uncompared):
        return
    has_passed, line = verdict(comparison, session.testsfailed)
    if session.exitstatus == pytest.ExitCode.OK and not has_passed:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
    if reporter := session.config.pluginmanager.get_plugin("terminalreporter"):
        for detail in "", *details(comparison, session.items):
            reporter.line(detail)
        reporter.line(f"fmha_native: {line}", bold=True, red=not has_passed)
