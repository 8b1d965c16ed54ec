"""Where `device=None` sends host arrays."""

import numpy as np
import pytest

import fmha_native as fm

from ..helpers import qkv, run_script


def unread(*shape, dtype=np.float16):
    return [np.broadcast_to(np.zeros((), dtype), shape)] * 3


def test_the_quicker_device_is_chosen_and_explained(fake):
    fm.devices()
    assert fm.explain(*qkv(1, 1, 1, 1)).device == "cpu"
    large = fm.explain(*unread(4, 16, 2048, 128))
    assert large.device == fake.device
    assert "transfers counted" in large.reason


def test_batch_invariant_host_arrays_move_only_when_told_to(fake, monkeypatch):
    fm.devices()
    large, option = unread(4, 16, 2048, 128), {"batch_invariant": True}
    assert fm.explain(*large).device == fake.device
    assert fm.explain(*large, **option).device == fm.plan(*large, **option).device == "cpu"
    assert "batch_invariant" in fm.explain(*large, **option).reason
    assert fm.explain(*large, **option, device=fake.device).device == fake.device
    monkeypatch.setenv("FMHA_NATIVE_DEVICE", fake.device)
    assert fm.explain(*large, **option).device == fake.device


def test_a_host_cache_is_not_sent_for_one_token(fake):
    fm.devices()
    _, k, v = unread(1, 8, 8192, 128)
    assert fm.explain(k[:, :, :1], k, v).device == "cpu"


def test_threads_with_nothing_to_do_are_not_counted(fake):
    fm.devices()
    threads, reasons = fm.get_num_threads(), []
    # So much arithmetic for each byte that the typical rates decide.
    q, k = unread(1, 1, 256, 1024)[0], unread(1, 1, 1024, 1024, dtype=np.int8)[0]
    try:
        for count in (4, 8, 16):
            fm.set_num_threads(count)
            reasons.append(fm.explain(q, k, k).reason.partition("on the CPU")[0])
    finally:
        fm.set_num_threads(threads)
    assert reasons[0] != reasons[1] == reasons[2]


def test_padding_is_not_counted_as_work(fake):
    fm.devices()
    lengths = {"q_eff_lens": [1] * 4, "kv_eff_lens": [2] * 4}
    assert fm.explain(*unread(4, 1, 2048, 128), **lengths).device == "cpu"


def test_a_kernel_that_rates_the_lengths_is_asked_at_each_call(fake):
    arrays, lengths = qkv(), np.array([5, 24], np.int32)
    fake["min_first_length"] = 4
    fm.attention(*arrays, kv_eff_lens=lengths, device=fake.device)
    lengths[0] = 3
    with pytest.raises(fm.UnsupportedError, match="too few keys"):
        fm.attention(*arrays, kv_eff_lens=lengths, device=fake.device)


def test_other_kernels_are_asked_again_only_for_a_new_shape(fake, monkeypatch):
    monkeypatch.setenv("FMHA_FAKE_RATES_NO_CONTENTS", "1")
    run_script(
        f"""
        import ctypes
        count = ctypes.CDLL({fake.path!r}).fake_get
        lengths = fm.to_device(np.array([3], np.int32), {fake.device!r})
        asked = []
        for heads in (2, 2, 4, 4):
            x = fm.to_device(np.ones((1, heads, 8, 64), np.float16), {fake.device!r})
            before = count(b"ratings")
            fm.attention(x, x, x, kv_eff_lens=lengths)
            asked.append(count(b"ratings") > before)
        assert asked == [True, False, True, False], asked
        """,
        [fake.path],
    )


def test_a_gpu_is_started_by_repeated_work_that_it_would_win(fake):
    run_script(
        f"""
        import ctypes
        count = ctypes.CDLL({fake.path!r}).fake_get
        fm.set_num_threads(1)
        tiny, medium = np.ones((4, 64), np.float16), np.ones((1, 8, 1024, 64), np.float16)
        for _ in range(20_000):
            fm.attention(tiny, tiny, tiny)
        for _ in range(1000):
            assert fm.explain(medium, medium, medium).device == "cpu"
        assert count(b"started") == 0
        for _ in range(500):
            if fm.explain(medium, medium, medium).device != "cpu":
                break
            fm.attention(medium, medium, medium)
        assert (count(b"started"), count(b"launch")) == (1, 0)
        """,
        [fake.path],
    )


def test_a_plan_counts_as_repeated_work(fake):
    run_script(
        f"""
        fm.set_num_threads(1)
        x = np.ones((1, 8, 1024, 64), np.float16)
        assert (fm.explain(x, x, x).device, fm.plan(x, x, x).device) == ("cpu", {fake.device!r})
        """,
        [fake.path],
    )
