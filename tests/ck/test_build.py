"""The manifest's generator, and what a build says when its toolchain is missing."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BACKEND = ROOT / "cpp/backends/ck"
FP8 = "dtype='fp8';head_dim=64"
BACKWARD = "op='attention_backward'"


def generate(output, arch, *options):
    command = [sys.executable, "-B", BACKEND / "generate.py", "--arch", arch, "--output", output]
    command += ["--default", BACKEND / "instances.toml", *options]
    env = os.environ | {"PYTHONPATH": str(ROOT / "cpp/build_support")}
    return subprocess.run(command, env=env, capture_output=True, text=True)


def names(output):
    return set(re.findall(r'^  \{"ck_gfx\w+?_(\w+)"', (output / "table.cpp").read_text(), re.M))


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx950", "gfx1200", "gfx1201"])
def test_default_manifest_covers_every_dtype_head_dim_and_option(tmp_path, arch):
    assert generate(tmp_path, arch).returncode == 0
    found = names(tmp_path)
    assert len(found) <= 125
    assert {re.sub(r"_\d+x\d+x\d+", "", name) for name in found} >= {
        f"{dtype}_d{dim}_qr{scores}"
        for dtype in ("fp16", "bf16")
        for dim in (64, 128, 256)
        for scores in ("", "_bias", "_alibi", "_softcap", "_bias_paged")
    } | {
        f"{dtype}_{dims}_qr" for dtype in ("fp16", "bf16") for dims in ("d32", "d96", "d192v128")
    } | {"bf16_d64_backward", "bf16_d128_backward_bias"}


@pytest.mark.parametrize("arch", ["gfx942", "gfx1201"])
def test_the_first_release_s_default_kernels_are_still_built(tmp_path, arch):
    released = ROOT / "tests/first_release/manifests/default_ck.toml"
    generate(tmp_path / "then", arch, "--manifest", released)
    generate(tmp_path / "now", arch)
    assert len(names(tmp_path / "then")) > 40
    assert names(tmp_path / "then") <= names(tmp_path / "now")


def test_the_subset_has_every_family_of_the_default_kernels(tmp_path):
    def families(*options):
        generate(tmp_path, "gfx942", *options).check_returncode()
        words = {word for name in names(tmp_path) for word in name.split("_")}
        table = (tmp_path / "table.cpp").read_text()
        loops = re.findall(r"\.(?:prefetches|pipeline) = [\w:]+", table)
        widths = re.findall(r"\w+::Spec\{\.dtype = FMHA_(?:FLOAT32|E4)", table)
        return {*loops, *widths, *(word for word in words if not re.match(r"d?\d", word))}

    assert families("--manifest", ROOT / "tests/ck/subset.toml") == families()
    assert families() > {"backward", ".prefetches = false", "backward::Spec{.dtype = FMHA_FLOAT32"}


def test_default_manifest_has_the_nine_tiles_of_the_dispatcher_example(tmp_path):
    generate(tmp_path, "gfx942")
    both = ["128x128x32", "128x64x32", "64x128x32"]
    tiles = {"qr": both, "qr_async": [*both, "64x64x32", "128x128x64", "64x128x64"]}
    assert names(tmp_path) >= {
        f"{dtype}_d128_{pipeline}_{tile}"
        for dtype in ("fp16", "bf16")
        for pipeline in tiles
        for tile in tiles[pipeline]
    }


@pytest.mark.parametrize("arch", ["gfx942", "gfx1201"])
def test_merge_and_append_are_built_whatever_the_manifest_says(tmp_path, arch):
    manifest = tmp_path / "mine.toml"
    manifest.write_text("format=1\n[[ck]]\nop='matmul'\ndtype='fp16'\ntile='64x64x32'")
    generate(tmp_path, arch, "--manifest", manifest)
    assert names(tmp_path) == {"fp16_matmul_64x64x32", "fp32_merge", "fp32_append"}


@pytest.mark.parametrize(
    ("arch", "fields", "message"),
    [
        ("gfx942", "tile='64x64x32'", "'head_dim': needs a value"),
        ("gfx942", "head_dim=64;tile='48x64x32'", "'tile': expected 64 or 128"),
        ("gfx942", "head_dim=64;tile='64x64x64'", "'tile': the depth, 64"),
        ("gfx942", "op='matmul';tile='64x64x32';scores='bias'", "'scores': does not apply"),
        ("gfx942", "head_dim=256;tile='64x64x32';pipeline='qr_async'", "'pipeline': .* 256"),
        ("gfx1201", "head_dim=64;tile='64x64x32';pipeline='qr_async'", "'pipeline': .* gfx1201"),
        ("gfx942", "head_dim=64", "'tile': needs a value"),
        (
            "gfx942",
            "head_dim=64;tile='64x64x32';pipeline='qr_async';paged=true",
            "'pipeline': .* pages",
        ),
        ("gfx942", f"{BACKWARD};head_dim=64;tile='64x64x32'", "'tile': does not apply"),
        ("gfx942", f"{BACKWARD};head_dim=64;scores='softcap'", "'scores': the backward pass has"),
        ("gfx1201", f"{BACKWARD};head_dim=96", "'head_dim': .* has 32, 64, 128, 256"),
        ("gfx90a", f"{FP8};tile='128x64x32'", "'dtype': gfx90a has no fp8"),
        ("gfx942", f"{FP8};tile='64x64x32'", "'tile': fp8 needs .* 128 rows"),
        ("gfx942", f"{FP8};tile='128x64x32';aligned=false", "'aligned': fp8 needs"),
        ("gfx942", "dtype='fp8';op='matmul';tile='64x64x32'", "'dtype': matmul is built for"),
        ("gfx942", f"{FP8};{BACKWARD}", "'dtype': only the forward pass"),
        ("gfx90a", f"{BACKWARD};head_dim=64", "'dtype': gfx90a flushes"),
        ("gfx1201", "head_dim=64;tile='64x64x32';arch='gfx9'", "'arch': no entry is for gfx1201"),
    ],
)
def test_a_bad_entry_is_named_with_its_field(tmp_path, arch, fields, message):
    manifest = tmp_path / "mine.toml"
    fields += ";dtype='fp16'" * ("dtype" not in fields)
    manifest.write_text(f"format=1;[[ck]];{fields}".replace(";", "\n"))
    done = generate(tmp_path / "out", arch, "--manifest", manifest)
    assert done.returncode == 1
    assert re.search(rf"mine.toml: \[\[ck\]\] entry 1, field {message}", done.stderr)
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
@pytest.mark.parametrize("has_ck", [False, True], ids=["no_ck", "no_compiler"])
def test_a_missing_piece_fails_at_configure_time(tmp_path, has_ck):
    ck = tmp_path / "ck"
    (ck / "include/ck_tile").mkdir(parents=True)
    for file in ["include/ck_tile/core.hpp", "LICENSE"] * has_ck:
        (ck / file).touch()
    options = ["-DFMHA_CORE=OFF", "-DFMHA_ARCHS=gfx942", f"-DPython_EXECUTABLE={sys.executable}"]
    empty = {"XDG_CACHE_HOME": str(tmp_path), "ROCM_PATH": str(tmp_path), "FMHA_CK_DIR": str(ck)}
    command = ["cmake", "-S", ROOT, "-B", tmp_path / "build", *options]
    done = subprocess.run(command, env=os.environ | empty, capture_output=True, text=True)
    said = " ".join(done.stderr.split())
    assert done.returncode != 0
    assert "python tools/amd_toolchain.py" in said
    assert ("ROCM_PATH" if has_ck else "FMHA_CK_DIR") in said
