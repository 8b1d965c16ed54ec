"""The binding declares DLPack's and XLA's structures itself. torch and JAX ship their headers."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
OURS = HERE.parents[1] / "src/fmha_native/_binding/cpp"


def their_folder(library):
    if library == "xla":
        return pytest.importorskip("jax").ffi.include_dir()
    folder = Path(pytest.importorskip("torch").__file__).parent / "include/ATen"
    if "DLPackExchangeAPIHeader" not in (folder / "dlpack.h").read_text():
        pytest.skip("this torch has a DLPack older than the binding's")
    return folder


def complaints(folder, library, right="", wrong=""):
    """What the compiler says of our declarations, with one text put for another."""
    name = f"{library}_abi.hpp"
    (folder / name).write_text((OURS / name).read_text().replace(right, wrong))
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = ["-std=c++20", "-fsyntax-only", f"-I{folder}", "-isystem", their_folder(library)]
    command = [*compiler, *flags, HERE / f"{library}_matches.cpp"]
    return subprocess.run(command, capture_output=True, text=True).stderr


@pytest.mark.parametrize("library", ["dlpack", "xla"])
def test_our_declarations_match(tmp_path, library):
    assert complaints(tmp_path, library) == ""


@pytest.mark.parametrize(
    ("library", "right", "wrong", "named"),
    [
        ("dlpack", "float8_e4m3fn = 10", "float8_e4m3fn = 8", "float8_e4m3fn"),
        ("dlpack", "code, bits", "bits, code", "code"),
        ("dlpack", "uint64_t flags", "uint32_t flags", "flags"),
        ("dlpack", "unused_here[3]", "unused_here[2]", "current_stream"),
        ("xla", "E4M3FNUZ = 25", "E4M3FNUZ = 24", "E4M3FNUZ"),
        ("xla", "bytes, alignment", "alignment, bytes", "alignment"),
        ("xla", "for_threads[6]", "for_threads[5]", "get_device"),
    ],
)
def test_a_wrong_declaration_is_noticed(tmp_path, library, right, wrong, named):
    lines = complaints(tmp_path, library, right, wrong).splitlines()
    assert any("static assertion failed" in line and named in line for line in lines)
