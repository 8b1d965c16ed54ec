"""Whichever call of the runtime fails, the error is the documented one and the next call works."""

import signal

import numpy as np
import pytest

import fmha_native as fm

from ..helpers import check, qkv, run_script


@pytest.mark.parametrize("call", ["copy", "launch", "finish_stream"])
def test_a_fault_leaves_no_kernel_to_write_to_the_host_later(fake, call):
    arrays = qkv(1, 1, 4, 4, dtype=np.float32)
    fake.fail(call)
    with pytest.raises(fm.DeviceError, match=f"injected fault in {call}"):
        fm.attention(*arrays, device=fake.device)
    with fake.counting("bytes_written_down") as late:
        fake.settle()
    with fake.counting("bytes_written_down") as next_call:
        check(fm.attention(*arrays, device=fake.device), *arrays)
    assert late["bytes_written_down"] == 0 < next_call["bytes_written_down"]


def test_a_full_gpu(fake):
    arrays = qkv(1, 1, 1, 9000)
    fake["capacity"] = 0
    with pytest.raises(MemoryError, match="no room"):
        fm.attention(*arrays, device=fake.device)
    fake["capacity"] = 64 << 20
    assert fm.attention(*arrays, device=fake.device).any()


@pytest.mark.parametrize("call", ["allocate", "allocate_pinned", "create_stream", "create_event"])
def test_a_fault_in_the_first_call(fake, call):
    run_script(
        f"""
        import ctypes, pytest
        ctypes.CDLL({fake.path!r}).fake_set(b"fail_{call}", ctypes.c_int64(1))
        x = np.ones((2, 8), np.float32)
        with pytest.raises({"MemoryError" if "allocate" in call else "fm.DeviceError"}):
            fm.attention(x, x, x, device={fake.device!r})
        assert (fm.attention(x, x, x, device={fake.device!r}) == 1).all()
        """,
        [fake.path],
    )


def test_two_gpus_in_one_call(fake):
    q, k, v = qkv()
    first, second = fm.to_device(k, fake.device), fm.to_device(v, f"{fake.platform}:1")
    with pytest.raises(ValueError, match="one GPU"):
        fm.attention(q, first, second)
    with pytest.raises(ValueError, match=f"the value is on {fake.platform}:1"):
        first[...] = second


def test_a_signal_ends_a_long_call_between_chunks(fake):
    def interrupt(*_):
        raise KeyboardInterrupt

    arrays = [np.broadcast_to(x, (2000, *x.shape[1:])) for x in qkv(1, 1, 64, 1000)]
    usual = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
    try:
        with fake.counting("launch") as moved, pytest.raises(KeyboardInterrupt):
            fm.attention(*arrays, device=fake.device)
    finally:
        signal.signal(signal.SIGVTALRM, usual)
    assert 0 < moved["launch"] < 1000
    check(fm.attention(*qkv(), device=fake.device), *qkv())


def test_repeated_calls_take_nothing_more(fake):
    q, k, v = qkv(1, 1, 1, 2)
    held = fm.to_device(k, fake.device)

    def calls():
        for _ in range(2500):
            held[...] = k
            fm.attention(q, held, v)
            fm.attention(held, held, held, sinks=[0.0], stream=0x7000).numpy()

    calls()
    with fake.counting("memory", "pinned_memory", "create_event", "create_stream") as moved:
        calls()
    assert not any(moved.values()), moved
