"""The manual's sample, on a clock by which a call's time follows its threads alone."""

from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.samples import SAMPLE

import fmha_native as fm
from fmha_native.tracking import Track, _calls

PAGE = Path(__file__).parents[2] / "docs/tracking.md"
CLOCK = """
from fmha_native.tracking import _calls, _comparison, _measuring

def seconds(run):
    is_yardstick = getattr(run.func, "__name__", "") == "product_on_threads"
    return 1 if is_yardstick else 1 / fm.get_num_threads()

def time_ratio(run, yardstick, *_):
    assert yardstick.args[0] == 4, "the yardstick has lost threads too"
    return seconds(yardstick) / seconds(run)

_calls.race = _measuring.race = lambda runs, *_, **__: {x: seconds(runs[x]) for x in runs}
_measuring.time_ratio = time_ratio
_comparison.sleep = lambda _: None
"""


@pytest.fixture(scope="module")
def suite(suite_of):
    _, sample = SAMPLE.findall(PAGE.read_text())[0]
    assert len([line for line in sample.splitlines() if line]) <= 10
    return suite_of(sample + CLOCK).save(FMHA_NATIVE_NUM_THREADS="4")


def test_the_record_names_the_kernel_and_the_threads(suite):
    for record in suite.records.values():
        assert (record["kernel"][:4], record["threads"]) == ("cpu_", 4)


def test_it_passes_unchanged(suite):
    status, output = suite.run("--benchmark-compare", FMHA_NATIVE_NUM_THREADS="4")
    assert status == 0, output
    assert "PASSED: 2 of 2" in output.splitlines()[-1]


def test_it_fails_with_the_threads_halved(suite):
    status, output = suite.run("--benchmark-compare", FMHA_NATIVE_NUM_THREADS="2")
    assert status == 1, output
    assert output.splitlines()[-2].endswith("+100%  product loop  SLOWER; threads: 4, now 2")
    assert "FAILED: 2 of 2" in output.splitlines()[-1]


@pytest.mark.parametrize(
    ("seconds", "mebibytes", "yardstick"),
    [
        (5e-6, 0, "python"),
        (1e-3, 1, "product loop"),
        (0.1, 64, "read ceiling"),
        (9, 64, "product loop"),
    ],
)
def test_the_yardstick_meets_the_limit_that_the_call_does(
    monkeypatch, seconds, mebibytes, yardstick
):
    """Memory is read at 512 MiB a second."""
    chosen = []
    monkeypatch.setattr(_calls, "race", lambda *_: {"ours": seconds, "read": 1})
    monkeypatch.setattr(_calls, "measure", lambda *_, rivals, **__: chosen.extend(rivals()[1]))
    track = Track(SimpleNamespace(disabled=False))
    assert track(len, [np.broadcast_to(np.int8(0), mebibytes * 2**20)]) == 1
    assert [x.name for x in chosen] == [yardstick]


def test_a_partial_is_known_by_its_kernel_and_a_second_call_is_refused(monkeypatch):
    kernels, q = [], np.ones((4, 8), np.float32)
    monkeypatch.setattr(_calls, "measure", lambda *_, kernel, **__: kernels.append(kernel))
    track = Track(SimpleNamespace(disabled=False))
    track(partial(fm.attention, q, device="cpu"), q, q)
    assert kernels == [fm.explain(q, q, q, device="cpu").kernel]
    with pytest.raises(pytest.fail.Exception, match="one call"):
        track(fm.attention, q, q, q)
