"""Threads, fork, signals and exit."""

import ctypes
import platform
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import fmha_native as fm

from .helpers import normal, run_python


def test_eight_callers_while_the_thread_count_changes():
    problems = [[normal(2, 4, 90 + 17 * index, 32)] * 3 for index in range(8)]
    expected = [fm.attention(*problem, causal=True).tobytes() for problem in problems]

    def distinct_results(problem):
        plan = fm.plan(*problem, causal=True)
        calls = (plan, lambda *arrays: fm.attention(*arrays, causal=True)) * 25
        return {call(*problem).tobytes() for call in calls}

    with ThreadPoolExecutor(8) as callers:
        futures = [callers.submit(distinct_results, problem) for problem in problems]
        while wait(futures, timeout=0.001).not_done:
            fm.set_num_threads(fm.get_num_threads() % 7 + 1)
    assert [future.result() for future in futures] == [{bits} for bits in expected]


def test_the_gil_is_released():
    q = normal(1, 4, 4096, 64)
    out = np.full_like(q, np.nan)
    fm.set_num_threads(1)
    with ThreadPoolExecutor(1) as caller:
        future = caller.submit(fm.attention, q, q, q, out=out)
        seen = set()
        while not future.done():
            seen.add(int(np.isnan(out[0, :, 0, 0]).sum()))
    assert seen & {1, 2, 3}, "Python never ran while the output was half written"


def test_fork_while_another_thread_is_in_a_call():
    code = """
    fm.set_num_threads(3)
    problem = [normal(2, 4, 300, 64)] * 3
    expected = fm.attention(*problem).tobytes()

    def call_for_ever():
        while True:
            fm.attention(*problem)

    threading.Thread(target=call_for_ever, daemon=True).start()
    for _ in range(8):
        if (child := os.fork()) == 0:
            same = fm.attention(*problem).tobytes() == expected
            sys.exit(0 if same and status("Threads") == 3 else 1)
        print(os.waitpid(child, 0)[1], end="")
    """
    assert run_python(code) == "0" * 8


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "call",
    [
        "fm.attention(wide(2**16), wide(2**24), wide(2**24))",
        "fm.attention(wide(16, 1), wide(16, 2**29), wide(16, 2**29))",
        "fm.attention(wide(2**16), wide(2**24), wide(2**24), bias=-np.inf)",
        "fm.matmul(np.broadcast_to(one, (512, 2**29)), np.broadcast_to(one, (2**29, 512)))",
        "fm.attention_backward(*[wide(2**18)] * 5, wide(2**18)[:, 0])",
        "fm.attention_backward(*[wide(2**18)] * 5, wide(2**18)[:, 0], bias=one, wrt='bias')",
    ],
    ids=["prefill", "decode", "all_hidden", "matmul", "backward", "only_dbias"],
)
def test_ctrl_c_ends_a_call_that_would_take_minutes(call, threads):
    code = f"""
    import signal
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs start ignoring it
    fm.set_num_threads({threads})
    one = np.float32(1)
    wide = lambda *shape: np.broadcast_to(normal(128), (*shape, 128))
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        {call}
    except KeyboardInterrupt:
        print(fm.attention([[0.0]], [[0.0], [0.0]], [[1.0], [3.0]]).item())
    """
    assert run_python(code, timeout=20) == "2.0"


def test_a_signal_handler_may_call_attention():
    code = """
    import signal
    fm.set_num_threads(2)
    small, large = [normal(4, 200, 64)] * 3, [normal(8, 8192, 64)] * 3
    expected, inner = [fm.attention(*x).tobytes() for x in (small, large)], []
    signal.signal(signal.SIGALRM, lambda *_: inner.append(fm.attention(*small).tobytes()))
    signal.setitimer(signal.ITIMER_REAL, 0.03, 0.03)
    outer = fm.attention(*large)
    signal.setitimer(signal.ITIMER_REAL, 0)
    print(outer.tobytes() == expected[1], set(inner) == {expected[0]})
    """
    assert run_python(code) == "True True"


def test_idle_threads_sleep():
    code = """
    fm.set_num_threads(4)
    fm.attention(*[normal(8, 512, 64)] * 3)
    time.sleep(0.5)
    before = time.process_time()
    time.sleep(0.5)
    print(time.process_time() - before)
    """
    assert float(run_python(code)) < 0.05


def test_exit_with_plans_pinned_arrays_and_callers_alive():
    code = """
    q = fm.pinned_empty((4, 256, 64), np.float32)
    q[...] = 1
    plan = fm.plan(q, q, q)

    def call_for_ever():
        while True:
            plan(q, q, q)

    for _ in range(3):
        threading.Thread(target=call_for_ever, daemon=True).start()
    print(plan(q, q, q).min())
    """
    assert run_python(code) == "1.0"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the constant is x86's")
def test_floating_point_mode_is_ignored_and_left_as_found():
    libm, upward = ctypes.CDLL("libm.so.6"), 0x800
    problem = [normal(2, 200, 64)] * 3
    expected = fm.attention(*problem, scale=0.125)
    libm.fesetround(upward)
    try:
        result = fm.attention(*problem, scale=0.125)
        rounds_up = np.float32(1) + np.float32(2.0**-30) > 1
    finally:
        libm.fesetround(0)
    assert rounds_up
    assert np.float32(2.0**-126) / np.float32(4) > 0, "subnormals are being flushed"
    np.testing.assert_array_equal(result, expected)
