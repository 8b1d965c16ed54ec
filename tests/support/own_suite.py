"""Runs a suite of benchmarks as its user would."""

import json
import os
import subprocess
import sys

# Describing the processor takes pytest-benchmark over a second.
NO_CPU_SURVEY = """
import pytest_benchmark.plugin
pytest_benchmark.plugin.get_cpu_info = dict
"""


class Suite:
    """A user's folder of benchmarks."""

    def __init__(self, folder, text):
        self.folder = folder
        (folder / "pytest.ini").touch()
        (folder / "conftest.py").write_text(NO_CPU_SURVEY)
        (folder / "test_mine.py").write_text(text)

    def run(self, *options, **variables):
        plugins = {
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_PLUGINS": "pytest_benchmark.plugin",
        }
        paths = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        done = subprocess.run(
            [sys.executable, "-m", "pytest", *options],
            cwd=self.folder,
            env=os.environ | plugins | paths | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return done.returncode, done.stdout

    def save(self, **variables):
        status, output = self.run("--benchmark-save=base", **variables)
        assert status == 0, output
        self.saved = next(self.folder.glob(".benchmarks/*/0001_base.json"))
        entries = json.loads(self.saved.read_text())["benchmarks"]
        self.records = {entry["name"]: entry["extra_info"] for entry in entries}
        return self
