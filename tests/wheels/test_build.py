"""The mistakes that stop a build before it compiles."""

import subprocess
import sys

import pytest

from .conftest import BUILD_WHEELS

GOOD = 'format = 1\n[[cpu]]\ndtype = "fp16"\ntile = "64x128x32"\n'


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--archs=sm90", "--manifest=bad.toml"], 1, "[[ck]] entry 1, field 'dtype'"),
        (["--archs=sm90", "--manifest=absent.toml"], 2, "there is no file absent.toml"),
        (["--archs=sm90,sm70"], 2, "unknown arch 'sm70'; expected all, or any of sm80, sm90"),
        ([], 2, "nothing to build"),
    ],
)
def test_a_build_that_cannot_work_leaves_no_wheel(tmp_path, options, status, message):
    (tmp_path / "bad.toml").write_text(GOOD + '[[ck]]\ndtype = "int8"')
    command = [sys.executable, BUILD_WHEELS, "--no-base", "--build-dir=build", *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == status
    assert message in done.stderr
    assert not (tmp_path / "dist").exists()
