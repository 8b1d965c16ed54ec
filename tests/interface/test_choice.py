"""`kernels`, `devices`, `explain`, and that a named kernel or device runs or raises."""

import pickle

import numpy as np
import pytest

import fmha_native as fm

from .helpers import normal, operands, run_python


def attention_kernels():
    return [k for k in fm.kernels() if (k.platform, k.op) == ("cpu", "attention")]


def test_explain_accounts_for_every_kernel_and_writes_nothing():
    out = np.full((2, 4, 5, 12), 7, np.float32)
    explanation = fm.explain(**operands(), out=out)
    assert (out == 7).all()
    accepting, rejected = (
        [explanation.kernel, *explanation.alternatives],
        dict(explanation.rejected),
    )
    assert sorted([*accepting, *rejected]) == sorted(attention_kernels())
    assert explanation.kernel in str(explanation)
    for kernel in accepting:
        assert fm.explain(**operands(), kernel=kernel).kernel == kernel
    for name, reason in rejected.items():
        with pytest.raises(fm.UnsupportedError) as raised:
            fm.attention(**operands(), kernel=name)
        assert raised.value.rejected == [(name, reason)]
        assert f"{name}: {reason}" in str(raised.value)
    assert "it takes float16, not float32" in rejected.values()


def test_the_remembered_choice_follows_the_arguments():
    for dtype in ["f4", "f2", "f2", "f8", "f4"]:
        arrays = operands(dtype)
        kernel = fm.explain(**arrays).kernel
        assert kernel.dtype == dtype
        np.testing.assert_array_equal(fm.attention(**arrays), fm.attention(**arrays, kernel=kernel))


def test_a_kernel_serves_only_its_operation():
    with pytest.raises(fm.UnsupportedError, match="it computes attention"):
        fm.matmul(normal(2, 2), normal(2, 2), kernel=fm.explain(**operands()).kernel)


def test_kernel_records():
    kernels = fm.kernels()
    assert len({kernel.name for kernel in kernels}) == len(kernels)
    runnable = [k for k in kernels if k.platform == "cpu" and k.unavailable is None]
    assert fm.kernels("cpu") == runnable
    copy = pickle.loads(pickle.dumps(kernels[0]))
    assert (copy, vars(copy)) == (kernels[0].name, vars(kernels[0]))


def test_every_back_end_is_listed_and_an_unusable_one_never_falls_back():
    devices = fm.devices()
    assert (devices[0].name, devices[0].usable) == ("cpu", True)
    assert {device.platform for device in devices} == {"cpu", "cuda", "rocm"}
    assert all(device.usable == (device.reason is None) for device in devices)
    for name in ("cuda:99", "rocm:99"):
        with pytest.raises(fm.DeviceError, match=f"device '{name}' is not usable: ."):
            fm.attention(**operands(), device=name)


def test_the_environment_pins_the_default(monkeypatch):
    assert "FMHA_NATIVE_DEVICE" in fm.explain(**operands()).reason
    monkeypatch.setenv("FMHA_NATIVE_DEVICE", "rocm:99")
    with pytest.raises(fm.DeviceError, match="rocm:99"):
        fm.attention(**operands())
    assert fm.explain(**operands(), device="cpu").device == "cpu"
    monkeypatch.setenv("FMHA_NATIVE_DEVICE", "gpu")
    with pytest.raises(ValueError, match="FMHA_NATIVE_DEVICE is 'gpu'"):
        fm.attention(**operands())


def test_kernel_and_device_must_agree():
    with pytest.raises(ValueError, match="runs on 'cpu' but device is 'cuda'"):
        fm.attention(**operands(), kernel=attention_kernels()[0], device="cuda")


def test_small_work_loads_no_gpu_library():
    code = """
    fm.attention(*[normal(2, 4, 64, 64)] * 3)
    print("libfmha_" in open("/proc/self/maps").read(), "importlib.metadata" in sys.modules)
    """
    assert run_python(code, FMHA_NATIVE_DEVICE="") == "False False"
