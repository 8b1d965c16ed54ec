"""Saving and comparing, through pytest itself, on a benchmark with a scripted clock."""

import json

import pytest

from fmha_native.tracking._saved import records_of

# TIMES has the benchmark's and the yardstick's seconds, in turns. A pause takes three.
SCRIPTED = """
import itertools, json, operator, os
from fmha_native.tracking import _comparison, _measuring, _yardsticks

pytest_plugins = ["fmha_native.tracking"]

def test_dense(benchmark):
    times = json.loads(os.environ["TIMES"])
    turns = itertools.chain(times, itertools.repeat(times[-1]))
    _measuring.race = lambda *_, **__: dict(zip(["ours", "ceiling", "peer"], [*next(turns), 2.5]))
    _measuring.time_ratio = lambda *_: operator.truediv(*reversed(next(turns)))
    _comparison.sleep = lambda _: [next(turns) for _ in range(3)]
    rivals = lambda: ({"peer": int}, [_yardsticks.Yardstick("ceiling", int)])
    _measuring.measure(benchmark, int, kernel="scripted", flops=2e12, rivals=rivals)

test_b = test_c = test_d = test_e = test_dense

def test_not_ours(benchmark):
    benchmark.extra_info["version"] = 7
    benchmark.pedantic(int)
    assert "BREAK" not in os.environ
"""


@pytest.fixture(scope="module")
def suite(suite_of):
    # The first measurements are lucky ones, which must not become the baseline.
    return suite_of(SCRIPTED).save(TIMES="[[1, 1], [1, 1], [1, 0.5]]")


def compare(suite, times, *flags, cases="test_dense", baseline="0001"):
    flags = f"--benchmark-compare={baseline}", "-k", cases, *flags
    return suite.run(*flags, TIMES=json.dumps(times))


def test_a_saved_case_has_its_kernel_speed_and_ratios(suite):
    expected = {"version": 1, "kernel": "scripted", "tflops": 2, "yardstick_ratio": 0.5}
    assert suite.records["test_dense"].items() >= (expected | {"peer_ratio": 2.5}).items()


@pytest.mark.parametrize(
    ("times", "status", "verdict"),
    [
        ([(1.2, 0.5)], 1, "FAILED: 1 of 1 over 12% slower than before (median +20.0%"),
        ([(2, 1)], 0, "PASSED: 1 of 1 at most 12% slower (median +0.0%, worst +0.0%)"),
        ([(3, 0.5)] * 9 + [(1, 0.5)], 0, "worst +0.0%"),
        (
            [(1.5, 0.5), (1, 0.5), (1.2, 0.5)] * 10,
            0,
            "INCONCLUSIVE: 0 of 1 at most 12% slower, and 1 too noisy",
        ),
    ],
    ids=["slower kernel", "slower machine", "burst of noise", "constant noise"],
)
def test_the_verdict_comes_last(suite, times, status, verdict):
    actual, output = compare(suite, times)
    assert actual == status, output
    assert verdict in output.splitlines()[-1]


def test_noise_does_not_excuse_lost_threads(suite, tmp_path):
    edited, threads = tmp_path / "edited.json", suite.records["test_dense"]["threads"]
    counts = (f'"yardstick_threads": {n}' for n in (threads, threads + 1))
    edited.write_text(suite.saved.read_text().replace(*counts))
    status, output = compare(suite, [(1.5, 0.5), (1, 0.5), (1.2, 0.5)] * 10, baseline=edited)
    assert status == 1, output
    assert "FAILED: 1 of 1 over 12% slower" in output


def test_another_limit(suite):
    status, output = compare(suite, [(1.2, 0.5)], "-p", "fmha_native.tracking", "--slowdown=25%")
    assert status == 0, output


@pytest.mark.parametrize(("typical", "status"), [(1.2, 1), (1.05, 0)])
def test_many_noisy_cases_judge_their_kernel_together(suite, typical, status):
    actual, output = compare(suite, [(1.5, 0.5), (1, 0.5), (typical, 0.5)] * 10, cases="")
    assert actual == status, output
    assert ("FAILED scripted: 20% slower" in output) == bool(status)


def test_other_benchmarks_alone_are_no_comparison(suite):
    status, output = compare(suite, [], cases="not_ours")
    assert status == 1, output
    assert output.endswith("FAILED: no case could be compared with the baseline\n")


def test_the_verdict_counts_other_failures(suite):
    flags = "--benchmark-compare", "-k", "dense or not_ours"
    _, output = suite.run(*flags, TIMES="[[1, 0.5]]", BREAK="")
    assert "FAILED: 1 for another reason than speed; 1 of 1" in output.splitlines()[-1]


@pytest.mark.parametrize(
    "damage",
    [{"yardstick_ratio": x} for x in (None, float("nan"), 0, "1")]
    + [{"yardstick_ratios": x} for x in ([], 1, [1, -1])]
    + [{"yardstick_threads": x} for x in ("2", 10**6)],
    ids=str,
)
def test_a_damaged_record_is_refused(suite, damage):
    entry = {"fullname": "case", "extra_info": suite.records["test_dense"] | damage}
    with pytest.raises(ValueError, match="case has a damaged"):
        records_of({"benchmarks": [entry]})


@pytest.mark.parametrize(
    ("baseline", "flags", "message"),
    [("0009", [], "no such baseline"), ("0001", ["--benchmark-disable"], "to be timed")],
)
def test_a_run_that_can_compare_nothing_is_an_error(suite, baseline, flags, message):
    status, output = compare(suite, [(1, 0.5)], *flags, baseline=baseline)
    assert status == pytest.ExitCode.USAGE_ERROR
    assert message in output


@pytest.mark.parametrize(
    ("edit", "status", "message"),
    [
        (('"ceiling"', '"another"'), pytest.ExitCode.TESTS_FAILED, "no case could be compared"),
        (
            ('"version": 1,', '"version": 2,'),
            pytest.ExitCode.USAGE_ERROR,
            "record version 2, and this release reads version 1",
        ),
    ],
    ids=["other yardsticks", "later format"],
)
def test_an_unusable_baseline_is_an_error(suite, tmp_path, edit, status, message):
    edited = tmp_path / "edited.json"
    edited.write_text(suite.saved.read_text().replace(*edit))
    actual, output = compare(suite, [(1, 0.5)], baseline=edited)
    assert actual == status, output
    assert message in output
