"""Command-line options that choose the kernels under test and how hard they are tested."""

import gc
import os
from pathlib import Path

import pytest

# The oracle's products are small, and spinning BLAS threads would starve the kernels' own.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# The default choice is under test, whatever its user has tuned.
os.environ["FMHA_NATIVE_TUNING"] = os.devnull
pytest.register_assert_rewrite("support")


def pytest_addoption(parser):
    add = parser.getgroup("fmha_native").addoption
    add("--platform", action="append", help="test only this platform's kernels: cpu, cuda, rocm")
    add("--kernel", action="append", help="test only kernels whose name matches this glob")
    add("--load-plugin", action="append", default=[], help="a GPU library to load first")
    add("--held", action="append", help="where arrays lie: host, gpu (q, k, v, out), all_gpu")
    add("--small", action="store_true", help="a few small shapes, for interpreted kernels")
    add("--long", action="store_true", help="larger shapes and many more random cases")
    add("--cases", type=int, help="how many random cases the property tests share")
    add("--seed", type=int, default=0, help="the seed of the random cases")
    add("--passed-before", help="a file of tests to leave out, which gains those that pass now")


def pytest_configure(config):
    if record := config.getoption("passed_before"):
        from support.passed_before import PassedBefore

        config.pluginmanager.register(PassedBefore(record))
    config.addinivalue_line("markers", "large: too much work for --small")
    for path in config.getoption("load_plugin"):
        from fmha_native import _core

        _core.load_plugin(path)


@pytest.fixture(autouse=True)
def _no_interpreted_kernel_faulted():
    """Also catches a fault in work whose status the library had no reason to ask for."""
    yield
    if "HIP_STAND_IN_LIBRARY" in os.environ:
        from hip_stand_in import StandIn

        assert not StandIn().take_faults()


@pytest.fixture
def slow_on_each_cpu_kernel(target, request, pytestconfig):
    """Without --long, the large form of such a test runs on the CPU's own choice alone."""
    is_large = request.node.get_closest_marker("large")
    if (
        is_large
        and target.platform == "cpu"
        and target.kernel
        and not pytestconfig.getoption("long")
    ):
        pytest.skip("needs --long, or the library's own choice")


@pytest.fixture
def restored_threads():
    import fmha_native as fm

    threads = fm.get_num_threads()
    yield
    fm.set_num_threads(threads)


@pytest.fixture
def tuning_file(tmp_path, monkeypatch):
    """Where `tune` writes. What it teaches this process is forgotten afterwards."""
    from fmha_native import _tuning, _tuning_file

    monkeypatch.setenv("FMHA_NATIVE_TUNING", str(tmp_path / "tuning.json"))
    monkeypatch.setattr(_tuning_file, "_rankings", {})
    monkeypatch.setattr(_tuning, "_SECONDS", 0)
    yield tmp_path / "tuning.json"
    _tuning.forget_rankings()


@pytest.fixture(scope="session")
def fake_gpu_library(tmp_path_factory):
    from support.compiling import compile_plugin

    sources = Path(__file__).parent.glob("gpu/fake/*.cpp")
    return compile_plugin(sources, tmp_path_factory.mktemp("fake") / "libfake_gpu.so")


def pytest_generate_tests(metafunc):
    """`OP_target` is each kernel whose `op` is OP in turn, and `target` each attention kernel."""
    for fixture in metafunc.fixturenames:
        if fixture == "target" or fixture.endswith("_target"):
            from support.targets import selected_targets

            op = fixture.rpartition("_")[0] or "attention"
            targets = [t for t in selected_targets(metafunc.config, op) if not t.unavailable]
            metafunc.parametrize(fixture, targets, ids=str)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The garbage collector would otherwise walk tens of thousands of tests again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(config, items):
    if config.getoption("small"):
        from support.selection import deselect

        deselect(config, items, lambda item: item.get_closest_marker("large"))
