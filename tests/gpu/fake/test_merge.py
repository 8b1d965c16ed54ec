"""Lists of arrays on their way to a GPU, and a result that overwrites one of them."""

import random

import numpy as np
import pytest
from support.merge.cases import Case, arguments, random_case
from support.merge.checks import assert_matches, check
from support.targets import Target

import fmha_native as fm
from fmha_native._bench.merge_accuracy import MergeOracle

LARGE = Case(shape=(2, 3, 700, 40), ignored=0.2)


def test_random_cases_in_tiny_chunks(fake):
    target = Target(f"{fake.platform}:1", np.dtype("float32"), op="merge")
    rng = random.Random(0)
    with fake.counting("launch") as moved:
        for _ in range(30):
            case = random_case(rng, target).of("float32").but(out_dtype=None)
            check(target, arguments(case), case)
    assert moved["launch"] > 300


@pytest.mark.parametrize("held", [(), (0,), (1,), (0, 1, 2)], ids=str)
def test_out_may_be_a_part_wherever_the_parts_are(fake, held):
    call = arguments(LARGE)
    oracle = MergeOracle(call["outs"], call["lses"])
    for part in held:
        call["outs"][part] = fm.to_device(call["outs"][part], fake.device)
    results = fm.merge(**call | {"out": call["outs"][1]}, device=fake.device)
    assert_matches(oracle, *map(np.asarray, results))


def test_only_the_caller_sends_an_overwritten_input_to_a_gpu(fake):
    """The CPU could not take over from a GPU that had run out of memory half way."""
    call = arguments(LARGE)
    assert "overwritten" not in fm.merge.explain(**call).reason
    explanation = fm.merge.explain(**call | {"out": call["outs"][0]})
    assert (explanation.device, "overwritten" in explanation.reason) == ("cpu", True)


@pytest.mark.parametrize("in_place", [False, True])
def test_a_call_that_has_overwritten_a_part_is_not_repeated(fake, in_place, monkeypatch):
    def make_room(gpu_index):
        fake["no_room_for_buffer"] = 0
        return True

    monkeypatch.setattr(fm._kinds, "empty_pools", make_room)
    call = arguments(LARGE)
    oracle = MergeOracle(call["outs"], call["lses"])
    fake["no_room_for_buffer"] = 0
    fake["fills_after_launch"] = fake["launch"] + 2
    if in_place:
        with pytest.raises(MemoryError):
            fm.merge(**call | {"out": call["outs"][0]}, device=fake.device)
    else:
        assert_matches(oracle, *fm.merge(**call, device=fake.device))
        assert fake["launch"] > fake["fills_after_launch"]
