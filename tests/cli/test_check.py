"""`fmha-native check`, on the CPU and on the kernels of planted_plugin.cpp."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.compiling import compile_plugin

import fmha_native as fm
from fmha_native._cli import check, hardware, main

PROGRAM = "import sys, fmha_native._cli as cli; {}; sys.exit(cli.main())"
LATENT = """
import sys
from fmha_native import _core
from fmha_native._check import subject
from fmha_native._check.cases.attention import Case, arguments

_core.load_plugin(sys.argv[1])
call = subject._Mirror("cuda").there(arguments(Case((1,), (9,), dims=(576, 512), v_in_k=True)))
call["k"][...] = 7
assert (call["v"].numpy() == 7).all()
"""
NOT_ALL = "But a GPU was not checked: see above."


@pytest.fixture(scope="module")
def planted(fake_gpu_library, tmp_path_factory):
    """Runs the command on the kernels of one kind, and returns its status and output."""
    site = tmp_path_factory.mktemp("some one")
    for folder in "planted", "planted-1.dist-info":
        (site / folder).mkdir()
    (site / "planted-1.dist-info/METADATA").write_text("Name: planted\n")
    (site / "planted-1.dist-info/entry_points.txt").write_text("[fmha_native.plugins]\nx=planted")
    compile_plugin([Path(__file__).with_name("planted_plugin.cpp")], site / "planted/libfmha_x.so")
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(site), str(Path(fm.__file__).parents[1])]),
        "HOME": str(site),
        "FAKE_GPU_LIBRARY": str(fake_gpu_library),
        "FMHA_FAKE_GPU": "cuda",
        "CUDA_VISIBLE_DEVICES": "",
    }

    def run(kind, *flags, first="pass"):
        command = [sys.executable, "-c", PROGRAM.format(first), "check", "--device=cuda", *flags]
        done = subprocess.run(
            command, env=environment | {"PLANTED": kind}, capture_output=True, text=True, cwd=site
        )
        assert done.stderr == ""
        return done.returncode, done.stdout

    return run


def kernels_of(output):
    return {kernel["name"]: kernel for kernel in json.loads(output)["devices"][0]["kernels"]}


def test_the_cpu_passes_and_an_unused_gpu_is_mentioned(capsys, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("FMHA_NATIVE_DEVICE", "cpu")
    monkeypatch.setattr(check.info, "present_gpus", lambda: [hardware.Gpu("rocm", "Old", "gfx803")])
    assert main(["check"]) == 0
    report, count = capsys.readouterr().out, len(fm.kernels("cpu"))
    assert report.startswith(f"fmha-native {fm.__version__}, Python")
    assert report.endswith(f"PASSED: all {count} kernels on cpu. {NOT_ALL}\n")
    assert "Old is present but was not checked: there are no kernels for gfx803" in report
    assert f"] {count - 1}/{count}" in terminal.getvalue()


def test_a_gpu_that_only_its_runtime_lists_is_mentioned(capsys, monkeypatch):
    seen = [fm.devices()[0], fm.Device("rocm:0", "rocm", "gfx90a", "MI210", False, "no kernels")]
    monkeypatch.setattr(fm, "devices", lambda: seen)
    monkeypatch.setattr(check.info, "present_gpus", list)
    monkeypatch.setattr(check.supervisor, "outcomes", lambda *_: [])
    assert main(["check"]) == 0
    report = capsys.readouterr().out
    assert "MI210 is present but was not checked: " in report
    assert report.endswith(f"{NOT_ALL}\n")


def test_narrow_kernels_get_cases_that_they_accept(planted):
    status, output = planted("narrow", "--json")
    kernels = kernels_of(output)
    assert [kernel["status"] for kernel in kernels.values()] == ["passed"] * 6
    assert status == 0
    assert {"decode", "padded"} < set(kernels["narrow_decode"]["cases"])
    assert {"tiles", "decode", "grouped_heads"} < set(kernels["narrow_pages"]["cases"])


@pytest.mark.parametrize("hash_seed", "0123")
def test_a_latent_v_is_a_view_of_k_on_the_gpu_in_every_process(fake_gpu_library, hash_seed):
    environment = {"PYTHONHASHSEED": hash_seed, "FMHA_FAKE_GPU": "cuda", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", LATENT, fake_gpu_library]
    subprocess.run(command, env=os.environ | environment, check=True)


def test_a_kernel_that_declines_has_not_passed(planted):
    status, report = planted("idle")
    assert status == 1
    assert "NOT CHECKED idle_always: it declined every case: it is not my kind\n" in report
    assert "NOT CHECKED idle_with_sinks: it accepted no case with sinks\n" in report
    assert report.endswith("INCOMPLETE on cuda:0: 2 not checked.\n")


def test_each_planted_fault_is_found(planted):
    expected = {
        "wrong_scale": ("tiles", "host", "out is off by"),
        "wrong_key_in_third_tile": ("tiles", "host", "out is off by"),
        "wrong_key_in_decode": ("decode_even_weights", "host", "out is off by"),
        "wrong_kv_head": ("grouped_heads", "host", "out is off by"),
        "wrong_window": ("tiles_window", "host", "out is off by"),
        "wrong_dropout": ("dropout", "host", "out is off by"),
        "wrong_with_slopes_on_gpu": ("alibi", "gpu", "out is off by"),
        "wrong_lse": ("strided", "host", "lse is off by"),
        "wrong_stray_write": ("strided", "gpu", "outside the results were written"),
        "wrong_bits": ("tiles", "host", "a second run gave other bits"),
        "wrong_dlse": ("tiles_every_option", "host", "dq is off by"),
        "wrong_merge": ("many_parts", "host", "out is off by"),
        "wrong_matmul": ("one_row", "host", "out is off by"),
    }
    status, output = planted("wrong", "--json")
    kernels = kernels_of(output)
    assert (status, json.loads(output)["passed"]) == (1, False)
    assert kernels.keys() == expected.keys()
    for name, (case, held, words) in expected.items():
        assert kernels[name]["status"] == "failed", name
        first = kernels[name]["failures"][0]
        assert (name, first["case"], first["held"]) == (name, case, held)
        assert words in first["error"], name


def test_the_check_goes_on_after_a_crash_and_a_device_error(planted):
    status, report = planted("fatal")
    assert status == 1
    assert (
        "fatal_abort\n    grouped_heads, host arrays: the process was ended by signal 6" in report
    )
    assert "fatal_error\n    tiles, host arrays: DeviceError: " in report
    assert "cannot read .../code.bin\n" in report
    assert not any(word in report for word in ("some", "secret", "Traceback"))
    assert report.endswith("FAILED on cuda:0: 1 passed, 2 failed.\n")


def test_it_gives_up_on_a_device_that_keeps_failing(planted):
    _, report = planted("fatal", first="cli.check.supervisor.FAULTS_TO_GIVE_UP = 2")
    assert "NOT CHECKED fatal_neither: the device had failed on 2 kernels in a row" in report


def test_a_kernel_that_hangs_fails(planted):
    status, report = planted("hangs", first="cli.check.supervisor.PATIENCE = 1")
    assert status == 1
    assert "no answer in 1 s" in report


def test_the_driver_is_named_by_its_file_and_versions(tmp_path):
    source = tmp_path / "hip.cpp"
    source.write_text('extern "C" int hipRuntimeGetVersion(int* v) { return *v = 60342134, 0; }')
    library = compile_plugin([source], tmp_path / "libamdhip64.so.6.3.42134-9a63ab0")
    (tmp_path / "module/amdgpu").mkdir(parents=True)
    (tmp_path / "module/amdgpu/version").write_text("6.10.5\n")
    script = f"""import ctypes, pathlib, fmha_native._cli.hardware as hardware
ctypes.CDLL("{library}")
hardware.SYSFS = pathlib.Path("{tmp_path}")
print(hardware.driver_of("rocm"))"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == f"{library.name} (version 60342134), amdgpu 6.10.5\n"


@pytest.mark.parametrize("device", ["rocm:99", "tpu", ""])
def test_an_absent_device_gets_one_line(device, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["check", "--device", device])
    output, error = capsys.readouterr()
    assert output == ""
    assert error.startswith("fmha-native: --device: ")
    assert error.count("\n") == 1
