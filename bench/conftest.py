"""Ends each timed run with a table of ratios."""

import os
import statistics

import pytest

from fmha_native._bench.table import table

# The default choice is measured, unless a tuning file is named.
os.environ.setdefault("FMHA_NATIVE_TUNING", os.devnull)
pytest.register_assert_rewrite("harness", "sparse_masks", "training")
pytest_plugins = ["fmha_native.tracking"]
RECORDS = pytest.StashKey[dict]()


@pytest.fixture(autouse=True)
def _keep_record(request):
    benchmark = "benchmark" in request.fixturenames and request.getfixturevalue("benchmark")
    yield
    if benchmark and "yardstick_ratio" in benchmark.extra_info:
        name = request.node.name.removeprefix("test_")
        request.config.stash.setdefault(RECORDS, {})[name] = benchmark.extra_info


def pytest_terminal_summary(terminalreporter, config):
    records = config.stash.get(RECORDS, {})
    if not records:
        return
    rows = [("case", "us", "TFLOPS", "best peer", "yardsticks", "peers", "kernel")]
    rows += [
        (
            name,
            f"{record['seconds'] * 1e6:.1f}",
            f"{record['tflops']:.3f}",
            f"{record['peer_ratio']:.2f}" if record["peers"] else "-",
            _listed(record["yardsticks"]),
            _listed(dict(sorted(record["peers"].items(), key=lambda item: item[1]))),
            record["kernel"],
        )
        for name, record in records.items()
    ]
    terminalreporter.section("speed ratios: above 1, fmha_native is faster")
    for line in table(rows, "<>>><<<"):
        terminalreporter.line(line)
    if ratios := [record["peer_ratio"] for record in records.values() if record["peers"]]:
        mean = statistics.geometric_mean(ratios)
        terminalreporter.line(
            f"to the best peer: geometric mean {mean:.2f}, least {min(ratios):.2f}"
        )


def _listed(ratios):
    return ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items())
