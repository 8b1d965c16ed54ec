"""The first release's documented samples and command lines, and a baseline that it saved.

`pages` has the samples of its manual. Its own benchmarks wrote baseline.json, less most facts about
the machine. These files never change.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.samples import run_samples

from fmha_native._cli import main

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
BASELINE = HERE / "baseline.json"
SCRIPTS = {
    "bench/charts.py": "--output",
    "examples/embed_sentences.py": "--model",
    "examples/generate_text.py": "--model --tokens",
    "examples/masks_and_modes.py": "--device",
    "tools/amd_toolchain.py": "--runtime --where",
    "tools/build_wheels.py": "--archs --build-dir --manifest --no-base --no-isolation --output",
}


def python(*arguments):
    command = [sys.executable, *arguments]
    done = subprocess.run(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    return done.returncode, done.stdout


@pytest.mark.parametrize("page", sorted(HERE.glob("pages/*.txt")), ids=lambda page: page.stem)
def test_samples(page):
    run_samples(page)


@pytest.mark.parametrize("line", ["", "demo", "info"])
def test_commands(capsys, monkeypatch, line):
    monkeypatch.setenv("FMHA_NATIVE_DEVICE", "cpu")
    assert main(line.split()) == 0
    assert "cpu" in capsys.readouterr().out


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out.startswith("fmha-native ")


def test_info_as_json(capsys):
    assert main(["info", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["format"] == 1
    assert {"version", "python", "numpy", "threads", "plugins", "devices", "gpus"} < report.keys()
    assert {"name", "op", "arch", "dtype", "features", "unavailable"} < report["kernels"][0].keys()


def test_every_flag_of_bench(capsys):
    sizes = {"batch": 3, "heads": 4, "kv_heads": 2, "seqlen": 9, "kv_seqlen": 20, "head_dim": 16}
    sizes["head_dim_v"] = 8
    flags = [f"--{name.replace('_', '-')}={size}" for name, size in sizes.items()]
    others = "--dtype bf16 --causal --window 5,none --device cpu --kernel *base* --rounds 1"
    assert main(["bench", *flags, *others.split(), "--no-peers", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    expected = {"format": 1, "dtype": "bfloat16", "causal": True, "window": [5, None]}
    assert report.items() >= (sizes | expected).items()
    for result in report["results"]:
        assert (result["kind"], result["accurate"], result["tflops"] > 0) == ("kernel", True, True)


@pytest.mark.parametrize("script", SCRIPTS)
def test_flags_of_a_script(script):
    status, text = python(script, "--help")
    assert status == 0, text
    assert set(SCRIPTS[script].split()) <= set(text.split())


def test_each_case_of_the_baseline_keeps_its_name():
    saved = {entry["fullname"] for entry in json.loads(BASELINE.read_text())["benchmarks"]}
    _, listing = python("-m", "pytest", "bench/test_cpu.py", "--collect-only", "-q")
    assert len(saved) == 14
    assert saved <= set(listing.split())


def test_the_baseline_is_compared():
    """A case for each of its yardsticks. It is from another machine, so any speed passes."""
    cases = ["test_overhead[call-float32]", "test_dense[small-float32]", "test_decode[float32]"]
    flags = f"--benchmark-compare={BASELINE}", "--slowdown", "1e6", "-p", "no:cacheprovider"
    status, text = python("-m", "pytest", *(f"bench/test_cpu.py::{x}" for x in cases), *flags)
    assert status == 0, text
    assert text.splitlines()[-1].startswith("fmha_native: PASSED: 3 of 3 ")


def test_the_baseline_is_charted(tmp_path):
    status, text = python("bench/charts.py", BASELINE, "--output", tmp_path)
    assert status == 0, text
    assert ">dense encoder<" in (tmp_path / "cpu.svg").read_text()
