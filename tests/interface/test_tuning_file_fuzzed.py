"""Whatever the tuning file holds, a call works, warns at most once, and can tune again."""

import json
import random
import warnings

import numpy as np
import pytest

import fmha_native as fm
from fmha_native import _tuning, _tuning_file

from .helpers import operands

ODD_VALUES = [None, True, 0, 1, 1.0, -1, 10**400, float("nan"), "", "\ud800", "\0", [], {}, [[]]]
ODD_BYTES = [
    b"\0",
    b"\xff",
    b"\xef\xbb\xbf",
    b"\xff\xfe",
    b'"',
    b"\\u",
    b"[",
    b"}",
    b",",
    b"9" * 5000,
]


def with_other_bytes(rng, text):
    start = rng.choice([0, rng.randrange(len(text) + 1)])
    stop = start + rng.choice([0, 1, rng.randrange(len(text) + 1)])
    return text[:start] + rng.choice([b"", rng.randbytes(2), *ODD_BYTES]) + text[stop:]


def with_another_value(rng, value):
    """Somewhere within it, an item is replaced, repeated, dropped or moved."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice([*ODD_VALUES, *rng.choices(fm.kernels(), k=5)])
    if isinstance(value, dict):
        key = rng.choice([*value, *value.keys() & {"entries", "kernels"}])
        others = {name: x for name, x in value.items() if name != key}
        return others if rng.random() < 0.1 else others | {key: with_another_value(rng, value[key])}
    if rng.random() < 0.3:
        return rng.choices(value, k=rng.randrange(2 * len(value) + 1))
    place = rng.randrange(len(value))
    return [*value[:place], with_another_value(rng, value[place]), *value[place + 1 :]]


@pytest.mark.parametrize("level", ["bytes", "values"])
def test_the_reader(tuning_file, monkeypatch, pytestconfig, level):
    call = operands() | {"device": "cpu"}
    accepting = sorted(timing.kernel for timing in fm.tune(**call))
    good, expected = tuning_file.read_bytes(), fm.reference.attention(**call)
    rng, outcomes = random.Random(f"{level} {pytestconfig.getoption('seed')}"), set()
    for _ in range(50_000 if pytestconfig.getoption("long") else 1_000):
        spoil, text = (
            (with_other_bytes, good) if level == "bytes" else (with_another_value, json.loads(good))
        )
        for _ in range(rng.randint(1, 3)):
            text = spoil(rng, text)
        tuning_file.write_bytes(text if level == "bytes" else json.dumps(text).encode())
        monkeypatch.setattr(_tuning_file, "_rankings", None)
        _tuning_file._warned_of.clear()
        _tuning.forget_rankings()
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always")
            choice, out = fm.explain(**call), fm.attention(**call)
        assert sorted([choice.kernel, *choice.alternatives]) == accepting, text
        assert np.allclose(out, expected, atol=1e-5), text
        assert [warning.category for warning in heard] in ([], [RuntimeWarning]), text
        outcomes.add((choice.tuned, bool(heard)))
        _tuning_file.store(tuning_file, ("a", "b"), ["c"])
        assert _tuning_file._read(str(tuning_file))["a", "b"] == ["c"], text
    assert outcomes == {(True, False), (False, True), (False, False)}
