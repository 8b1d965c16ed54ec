"""Host arrays on a GPU that has no room: `device=None` turns to the CPU, and a name raises."""

import time

import numpy as np
import pytest
from support.checks import assert_same_bits

import fmha_native as fm

from ..helpers import check, normal, qkv

NEEDS = ["context", "module", "buffer"]


@pytest.fixture
def arrays(fake):
    """A call that goes to the GPU while it has room, in several chunks."""
    threads, arrays = fm.get_num_threads(), qkv(2, 2, 700, 512)
    fm.set_num_threads(1)
    fm.devices()
    assert fm.explain(*arrays).device == fake.device
    yield arrays
    wait_for_the_gpu(fake, arrays)
    fm.set_num_threads(threads)


def wait_for_the_gpu(fake, arrays):
    while fm.explain(*arrays).device != fake.device:
        time.sleep(0.01)


@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize("need", NEEDS)
def test_attention_turns_to_the_cpu_and_back(fake, arrays, need, planned):
    call = fm.plan(*arrays, return_lse=True) if planned else fm.attention
    options = {} if planned else {"return_lse": True}
    expected = fm.attention(*arrays, return_lse=True, device="cpu")
    out = np.full_like(arrays[0], np.nan)
    fake[f"no_room_for_{need}"] = 1
    with fake.counting("refusals") as moved:
        _, lse = call(*arrays, out=out, **options)
    fake[f"no_room_for_{need}"] = 0
    fake.settle()
    assert moved["refusals"] > 0
    assert_same_bits(out, expected[0], "out")
    assert_same_bits(lse, expected[1], "lse")

    wait_for_the_gpu(fake, arrays)
    with fake.counting("launch") as moved:
        check(call(*arrays, **options)[0], *arrays)
    assert moved["launch"] > 0


@pytest.mark.parametrize("need", NEEDS)
def test_matmul_turns_to_the_cpu(fake, arrays, need):
    a, b = (normal(1024, 1024, dtype=np.float32, seed=seed) for seed in (0, 1))
    fake[f"no_room_for_{need}"] = 1
    with fake.counting("refusals") as moved:
        out = fm.matmul(a, b)
    assert moved["refusals"] > 0
    assert_same_bits(out, fm.matmul(a, b, device="cpu"), "the product")


def test_chunks_that_were_on_their_way_do_not_reach_out(fake, arrays):
    out = fm.pinned_empty(arrays[0].shape, arrays[0].dtype)
    fake["fills_after_launch"] = fake["launch"] + 1
    fake["no_room_for_buffer"] = 0  # so that it is restored
    with fake.counting("launch") as moved:
        fm.attention(*arrays, out=out)
    fake.settle()
    assert moved["launch"] == 1
    assert_same_bits(out, fm.attention(*arrays, device="cpu"), "out")


@pytest.mark.parametrize("need", NEEDS)
def test_a_gpu_that_was_asked_for_raises(fake, arrays, need, monkeypatch):
    plan, on_gpu = fm.plan(*arrays), fm.to_device(arrays[0], fake.device)
    fake[f"no_room_for_{need}"] = 1
    for call in (
        lambda: fm.attention(*arrays, device=fake.device),
        lambda: fm.attention(*arrays, kernel="fake_f16"),
        lambda: fm.plan(*arrays, device=fake.device)(*arrays),
        lambda: plan(*arrays, out=on_gpu),
    ):
        with pytest.raises(MemoryError, match="no room"):
            call()
    monkeypatch.setenv("FMHA_NATIVE_DEVICE", fake.device)
    with pytest.raises(MemoryError, match="no room"):
        fm.attention(*arrays)
    fake[f"no_room_for_{need}"] = 0


def test_a_gpu_that_is_slow_to_refuse_is_left_alone_for_a_while(fake, arrays):
    plan = fm.plan(*arrays)
    fake["no_room_for_context"], fake["refusal_milliseconds"] = 1, 300
    with fake.counting("refusals") as moved:
        fm.attention(*arrays)
        assert "out of memory" in fm.explain(*arrays).reason
        assert fm.plan(*arrays).device == fake.device
        fm.attention(*arrays)
        plan(*arrays)
    assert moved["refusals"] == 1


def test_pinned_empty_needs_no_room(fake):
    fake["no_room_for_context"] = 1
    assert fm.pinned_empty((3, 4), np.float16).flags.owndata
