import re

import pytest

import fmha_native as fm
from fmha_native._bench import demo


def test_reports_kernel_error_and_speed_for_both_modes(capsys):
    assert demo.run() == 0
    pattern = r"(\w+) mode.*\n  kernel  (\S+)\n  error .*: ok\n  time .* as plain NumPy"
    modes, kernels = zip(*re.findall(pattern, capsys.readouterr().out), strict=True)
    assert modes == ("Batch", "Group")
    assert set(kernels) <= {kernel.name for kernel in fm.kernels()}


def test_fails_on_a_wrong_result(capsys, monkeypatch):
    attention = fm.attention
    monkeypatch.setattr(fm, "attention", lambda *a, **k: attention(*a, **k | {"causal": False}))
    assert demo.run() == 1
    assert capsys.readouterr().out.count("WRONG") == 2


def test_obeys_the_environment(monkeypatch):
    monkeypatch.setenv("FMHA_NATIVE_DEVICE", "cuda:99")
    with pytest.raises(ValueError, match=r"FMHA_NATIVE_DEVICE.*cuda:99"):
        demo.run()
