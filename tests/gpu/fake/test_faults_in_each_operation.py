"""Whichever call of the runtime fails in whichever operation, the error is the documented one,
nothing leaks, and the next call is right."""

from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from support.checks import assert_same_bits

import fmha_native as fm

from ..helpers import normal, qkv


def attention(device):
    return partial(fm.attention, *qkv(6, 2, 400, 8), return_lse=True, device=device)


def attention_backward(device):
    arrays = qkv(6, 2, 200, 8, dtype=np.float32)
    out, lse = fm.attention(*arrays, return_lse=True, device="cpu")
    return lambda: fm.attention_backward(out, *arrays, out, lse, device=device)[:3]


def append(device):
    q, k, v = qkv(rows=400, keys=400)
    caches = [fm.to_device(np.zeros((2, 4, 403, 64), np.float16), device) for _ in "kv"]
    return lambda: (fm.append(*caches, k, v, at=[3, 0], q=q), *caches)


def merge(device):
    lses = list(normal(3, 6, 2, 400, dtype=np.float32))
    return partial(fm.merge, qkv(6, 2, 400, 400), lses, device=device)


def matmul(device):
    a, b = normal(4000, 64, dtype=np.float32), normal(64, 40, dtype=np.float32)
    return lambda: [fm.matmul(a, b, device=device)]


OPERATIONS = [attention, attention_backward, append, merge, matmul]
CALLS = ["copy", "launch", "allocate_on", "record_event", "finish_event", "finish_stream"]


def test_every_operation_is_tried_here():
    assert {x.__name__ for x in OPERATIONS} == {kernel.op for kernel in fm.kernels("cpu")}


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_fault_at_any_step(fake, operation):
    run = operation(fake.device)

    def assert_right(results):
        for result, wanted in zip(results, expected, strict=True):
            assert_same_bits(np.asarray(result), wanted, "a result")

    expected = [np.asarray(result) for result in run()]
    with fake.counting(*CALLS) as moved:
        run()
    assert moved["launch"]
    assert moved["copy"]
    held = fake["memory"]
    for call, count in moved.items():
        for nth in range(1, count + 1):
            fake.fail(call, nth)
            if call == "allocate_on":  # which is tried again if the pool has memory to give up
                with suppress(MemoryError):
                    assert_right(run())
            else:
                with pytest.raises(fm.DeviceError, match=f"injected fault in {call}"):
                    run()
            fake.settle()
        assert_right(run())
    assert fake["memory"] <= held
    print(f"{sum(moved.values())} faults")
