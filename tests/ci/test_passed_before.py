"""CI's second run takes every test that the first could not pass."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
from importlib.util import find_spec
import pytest

def test_plain():
    pass

def test_skipped():
    pytest.importorskip("later")

@pytest.mark.parametrize("name", ["now", "later"] if find_spec("later") else ["now"])
def test_made_on_demand(name):
    pass
"""


@pytest.mark.parametrize("workers", [0, 2])
def test_two_runs_pass_each_test_once(tmp_path, workers):
    tests = Path(__file__).parents[1]
    shutil.copy(tests / "conftest.py", tmp_path)
    shutil.copytree(tests / "support", tmp_path / "support")
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_module.py").write_text(
        "import pytest\npytest.importorskip('later')\ndef test_in_skipped_module(): pass\n"
    )

    def passed():
        command = [sys.executable, "-m", "pytest", "-rp", "--passed-before=passed", f"-n{workers}"]
        printed = subprocess.check_output(command, cwd=tmp_path, text=True)
        return set(re.findall(r"^PASSED .*::test_(.*)", printed, re.MULTILINE))

    assert passed() == {"plain", "made_on_demand[now]"}
    (tmp_path / "later.py").touch()
    assert passed() == {"skipped", "made_on_demand[later]", "in_skipped_module"}
