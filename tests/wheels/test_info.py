"""`fmha-native info` says why a GPU goes unused, and what to install."""

import re

import pytest

import fmha_native as fm
from fmha_native._cli.hardware import Gpu

from .conftest import ROOT


def test_a_machine_without_gpus(machine):
    machine.add_pci_device("0000:00:14.0", "0x1002", "0x040300")  # AMD's, but a sound card
    text = machine.run("info")
    assert text.splitlines()[2] == "Devices"
    assert len(text.splitlines()) <= 24
    assert max(map(len, text.splitlines())) <= 80
    count = sum(kernel.arch == "baseline" for kernel in fm.kernels("cpu"))
    assert re.search(f"cpu baseline +{count}$", text)
    listing = machine.run("info", "--kernels")
    assert all(f" {kernel.name} " in listing for kernel in fm.kernels("cpu"))
    assert "Plug-ins\n  none installed" in text
    assert "no NVIDIA GPU was found\n  rocm  no AMD GPU was found\n" in text


def test_a_plugin_without_its_gpu(machine, stub_wheel):
    machine.install(stub_wheel("gfx942"))
    assert re.search(r"stub gfx942 +1  cannot run \(the driver finds no GPU", machine.run("info"))
    text = machine.run("info", "--kernels")
    assert "stub gfx942: cannot run (the driver finds no GPU)\n    stub_gfx942 " in text
    assert "no AMD GPU was found (the driver finds no GPU)" in text


@pytest.mark.parametrize(("capability", "wheel"), [("9.0", "sm90"), ("12.0", "sm80")])
def test_an_nvidia_gpu_without_a_plugin(machine, capability, wheel):
    machine.add_nvidia_gpu("NVIDIA Card", capability)
    text = machine.run("info")
    assert re.search(r"NVIDIA Card \(sm\d+\) is present but unused: no plug-in for it", text)
    assert f"with nvcc on PATH, run:\n  FMHA_ARCHS={wheel} pip install .\n" in text
    assert "no NVIDIA GPU" not in text


@pytest.mark.parametrize(("version", "arch"), [(90010, "gfx90a"), (120001, "gfx1201")])
def test_an_amd_gpu_with_another_archs_plugin(machine, stub_wheel, version, arch):
    machine.install(stub_wheel("gfx942"))
    machine.add_amd_gpu(version)
    text = machine.run("info")
    assert text.count("present but unused") == 1
    assert f"amd_toolchain.py`, run:\n  FMHA_ARCHS={arch} pip install .\n" in text


def test_a_gpu_that_no_wheel_serves(machine):
    machine.add_nvidia_gpu("Tesla T4", "7.5")
    text = machine.run("info")
    assert "unused: there are no kernels for sm75, only for sm80 and newer" in text
    assert "pip install" not in text


def test_a_gpu_without_a_driver(machine):
    machine.add_pci_device("0000:3b:00.0", "0x10de", "0x030200")
    assert "GPU at 0000:3b:00.0 is present but unused: its driver" in machine.run("info")


def test_a_gpu_that_the_runtime_does_not_show(machine, stub_wheel):
    machine.install(stub_wheel("sm90"))
    machine.add_nvidia_gpu("NVIDIA H100", "9.0")
    del machine.environment["STUB_GPU"]
    assert "present but unused: the driver finds no GPU.\n\n" in machine.run("info")


def test_a_gpu_whose_plugin_was_refused(machine, stub_wheel):
    machine.install(stub_wheel("sm90", 999))
    machine.add_nvidia_gpu("NVIDIA H100", "9.0")
    pattern = r"present but unused: .*ABI version 999.*\n.*\n  FMHA_ARCHS=sm90 pip install"
    assert re.search(pattern, machine.run("info"))


@pytest.mark.parametrize(("installed", "advised"), [("sm80", True), ("sm90", False)])
def test_a_gpu_in_use_is_told_of_faster_kernels(machine, stub_wheel, installed, advised):
    machine.install(stub_wheel(installed))
    machine.add_nvidia_gpu("NVIDIA H100", "9.0")
    text = machine.run("info")
    assert "cuda:0  Stub GPU (sm90), usable" in text
    assert "unused" not in text
    assert ("FMHA_ARCHS=sm90 pip install" in text) == advised


def test_every_arch_that_can_be_built_is_advised():
    cmake = (ROOT / "cpp/build_support/Archs.cmake").read_text()
    for arch in re.search(r"FMHA_KNOWN_ARCHS (.+)\)", cmake)[1].split():
        platform = "cuda" if arch.startswith("sm") else "rocm"
        assert Gpu(platform, "", arch).wheel == f"fmha-native-{arch}"
