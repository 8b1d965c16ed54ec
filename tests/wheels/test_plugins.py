"""Arch wheels as installed: found, listed, and refused one by one when they are damaged."""

import json
import re
from importlib.metadata import distributions

import pytest

import fmha_native as fm

from .conftest import ROOT

ABI = re.search(r"define FMHA_ABI_VERSION (\d+)", (ROOT / "cpp/include/fmha/plugin.h").read_text())


def errors(report):
    return {plugin["arch"]: plugin["error"] for plugin in report["plugins"]}


def gpu_kernels(report):
    return {kernel["name"] for kernel in report["kernels"] if kernel["platform"] != "cpu"}


def test_an_arch_wheel_serves_every_python_and_pins_its_base(machine, stub_wheel):
    wheel = stub_wheel("gfx942")
    assert wheel.name.startswith(f"fmha_native_gfx942-{fm.__version__}-py3-none-linux_")
    machine.install(wheel)
    (installed,) = distributions(path=[str(machine.site)])
    assert installed.requires == [f"fmha-native=={fm.__version__}"]
    assert installed.metadata.get_all("License-File") == ["LICENSE", "LICENSE.other"]
    assert installed.read_text("licenses/LICENSE.other") == "Another licence"


def test_arch_wheels_install_side_by_side(machine, stub_wheel):
    machine.install(*map(stub_wheel, ["sm80", "sm90", "gfx942"]))
    files = [file for wheel in distributions(path=[str(machine.site)]) for file in wheel.files]
    assert len(files) == len(set(files))
    report = json.loads(machine.run("info", "--json"))
    assert errors(report) == {"gfx942": None, "sm80": None, "sm90": None}
    assert gpu_kernels(report) == {"stub_gfx942", "stub_sm80", "stub_sm90"}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("older ABI", f"ABI version 2, but this fmha_native has version {ABI[1]};"),
        ("newer ABI", f"ABI version 999, but this fmha_native has version {ABI[1]};"),
        ("truncated", "is truncated; reinstall it"),
        ("empty", "cannot load"),
        ("missing", "No such file"),
    ],
)
def test_a_bad_library_is_refused_and_the_rest_keep_working(machine, stub_wheel, damage, message):
    other_abi = {"older ABI": [2], "newer ABI": [999]}.get(damage, [])
    machine.install(stub_wheel("sm80"), stub_wheel("sm90", *other_abi))
    machine.add_nvidia_gpu("NVIDIA H100", "9.0")
    library = machine.library("sm90")
    if damage == "missing":
        library.unlink()
    elif not other_abi:
        library.write_bytes(library.read_bytes()[: 2000 * (damage == "truncated")])

    report = json.loads(machine.run("info", "--json"))
    assert message in errors(report)["sm90"]
    assert gpu_kernels(report) == {"stub_sm80"}
    assert [d["name"] for d in report["devices"] if d["usable"]] == ["cpu", "cuda:0"]
    assert message in machine.run("info")
    assert "default" in machine.run("bench", "--device=cpu", "--seqlen=8", "--no-peers")
