"""The choice of device follows this machine's rates. They are kept, so each test has a process."""

import pytest

from ..helpers import run_script

SET_UP = """
        import ctypes, re, threading
        fake = ctypes.CDLL({path!r})
        def change(**settings):
            for name, value in settings.items():
                fake.fake_set(name.encode(), ctypes.c_int64(value))
        def arrays(rows, keys):
            return [np.zeros((1, 8, n, 64), np.float16) for n in (rows, keys, keys)]
        def milliseconds(*arrays):
            pairs = re.findall(r"(\\d+) ([um])s on", fm.explain(*arrays).reason)
            return [int(n) / (1000 if unit == "u" else 1) for n, unit in pairs]
        def gpu_milliseconds(*arrays):
            return milliseconds(*arrays)[1]
        change(only_pretends=1, kernel_microseconds=1)
        fm.set_num_threads(1)
        fm.devices()
        close = arrays(32, 512)  # by the typical rates, the GPU is a little ahead
"""
SLOW_BUS = "picoseconds_a_byte=20_000"


def run(fake, script):
    run_script(SET_UP.format(path=fake.path) + script, [fake.path])


@pytest.mark.parametrize("setting", [SLOW_BUS, "kernel_microseconds=250_000"])
def test_a_slow_bus_or_gpu_keeps_the_call_on_the_cpu(fake, setting):
    run(
        fake,
        f"""
        change({setting})
        assert fm.explain(*close).device == "cpu", fm.explain(*close).reason
        """,
    )


def test_the_estimate_is_the_bus_s_own_time(fake):
    """The call moves 1.06 MiB, which takes 22 ms at that rate, and a sleep can only overrun."""
    run(
        fake,
        f"""
        change({SLOW_BUS})
        assert gpu_milliseconds(*close) >= 15
        """,
    )


def test_idle_multiprocessors_are_not_counted(fake):
    """Both calls have the same arithmetic and bytes, but one is a single task."""
    run(
        fake,
        """
        change(kernel_microseconds=20_000)
        few, many = (np.zeros((n, 1024), np.float32) for n in (64, 256))
        assert gpu_milliseconds(few, many, many) > 3 * gpu_milliseconds(many, few, few)
        """,
    )


def test_threads_that_share_a_core_are_not_counted_as_cores(fake):
    """By the typical rates, eight threads would be seven times as fast as one."""
    run(
        fake,
        """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        alone = milliseconds(*arrays(32, 1024))[0]
        fm.set_num_threads(8)
        assert milliseconds(*arrays(32, 1024))[0] > alone / 3
        """,
    )


def test_other_threads_run_meanwhile(fake):
    run(
        fake,
        """
        change(picoseconds_a_byte=2000)
        measuring, counts = threading.Thread(target=fm.explain, args=close), set()
        measuring.start()
        while measuring.is_alive():
            counts.add(fake.fake_get(b"launch"))
        assert len(counts) > 3
        """,
    )


def test_rates_are_measured_once_for_each_thread_count(fake):
    run(
        fake,
        f"""
        reason = fm.explain(*close).reason
        launches = fake.fake_get(b"launch")
        change({SLOW_BUS})
        assert (fm.explain(*close).reason, fake.fake_get(b"launch")) == (reason, launches)
        fm.set_num_threads(2)
        assert fm.explain(*close).device == "cpu"
        assert fake.fake_get(b"launch") > launches > 0
        """,
    )


def test_nothing_is_measured_for_a_plain_case(fake):
    run(
        fake,
        """
        assert fm.explain(*arrays(1, 1)).device == "cpu"
        assert fm.explain(*arrays(4096, 4096)).device != "cpu"
        fm.explain(*close, device="cpu")
        assert fake.fake_get(b"launch") == 0
        """,
    )


def test_a_full_gpu_is_measured_once_it_has_room(fake):
    run(
        fake,
        """
        change(no_room_for_buffer=1)
        assert not fm.attention(*close).any()
        assert fake.fake_get(b"launch") == 0
        change(no_room_for_buffer=0)
        while "out of memory" in fm.explain(*close).reason:
            pass
        assert fake.fake_get(b"launch") > 0
        """,
    )


def test_a_gpu_that_fails_while_it_is_measured_says_so(fake):
    run(
        fake,
        """
        change(fail_launch=3)
        try:
            fm.attention(*close)
        except RuntimeError as error:
            assert "injected fault" in str(error)
        else:
            raise AssertionError("no error")
        assert "estimated" in fm.explain(*close).reason
        """,
    )
