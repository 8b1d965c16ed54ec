"""The binding declares DLPack's structures itself. torch ships the header that defines them."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
OURS = HERE.parents[1] / "src/fmha_native/_binding/cpp/dlpack_abi.hpp"


@pytest.fixture
def complaints(tmp_path):
    """What the compiler says of our declarations, given as text."""
    theirs = Path(pytest.importorskip("torch").__file__).parent / "include/ATen"
    if "DLPackExchangeAPIHeader" not in (theirs / "dlpack.h").read_text():
        pytest.skip("this torch has a DLPack older than the binding's")

    def compile_with(declarations):
        (tmp_path / OURS.name).write_text(declarations)
        compiler = shlex.split(os.environ.get("CXX", "c++"))
        flags = ["-std=c++20", "-fsyntax-only", f"-I{tmp_path}", f"-I{theirs}"]
        command = [*compiler, *flags, HERE / "dlpack_matches.cpp"]
        return subprocess.run(command, capture_output=True, text=True).stderr

    return compile_with


def test_our_declarations_match(complaints):
    assert complaints(OURS.read_text()) == ""


@pytest.mark.parametrize(
    ("right", "wrong", "named"),
    [
        ("float8_e4m3fn = 10", "float8_e4m3fn = 8", "float8_e4m3fn"),
        ("code, bits", "bits, code", "code"),
        ("uint64_t flags", "uint32_t flags", "flags"),
        ("unused_here[3]", "unused_here[2]", "current_stream"),
    ],
)
def test_a_wrong_declaration_is_noticed(complaints, right, wrong, named):
    lines = complaints(OURS.read_text().replace(right, wrong)).splitlines()
    assert any("static assertion failed" in line and named in line for line in lines)
