"""The first release's manifests expand to the kernels that they gave then, and later operations'.

`manifests` holds its defaults and the manifests of its manual and tests. Its own generators
gave the names in `kernels.txt`, whose paragraphs start with a manifest, a back end and an arch.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

CPP = Path(__file__).parents[2] / "cpp"
STORED = Path(__file__).with_name("manifests")
PARAGRAPHS = [text.split() for text in (STORED / "kernels.txt").read_text().split("\n\n")]
EXPECTED = {tuple(words[:3]): set(words[3:]) for words in PARAGRAPHS}
# A word of each one's kernels' names, and the back ends that have them.
LATER_OPERATIONS = {
    "merge": ("cpu", "cuda", "ck"),
    "backward": ("cpu", "cuda"),
    "append": ("cpu", "cuda", "ck"),
    "fp8": ("cpu",),  # a later dtype, of which the CPU always has a kernel
}
# A kernel's record starts with its name and its arch.
RECORD = re.compile(r'\{\s*(?:\.name = )?"(\w+)",\s*(?:\.arch = )?"\w+"')


def kernel_names(manifest, backend, arch, folder):
    command = [sys.executable, "-B", CPP / "backends" / backend / "generate.py"]
    command += ["--manifest", manifest, "--arch", arch, "--output", folder]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(CPP / "build_support")})
    return {name for path in folder.iterdir() for name in RECORD.findall(path.read_text())}


@pytest.mark.parametrize(("manifest", "backend", "arch"), EXPECTED)
def test_the_same_kernels(manifest, backend, arch, tmp_path):
    names = kernel_names(STORED / manifest, backend, arch, tmp_path)
    words = [word for word, backends in LATER_OPERATIONS.items() if backend in backends]
    later = [{name for name in names if word in name} for word in words]
    assert all(later)
    assert names.difference(*later) == EXPECTED[manifest, backend, arch]


def test_every_stored_manifest_is_tried():
    assert {manifest for manifest, _, _ in EXPECTED} == {x.name for x in STORED.glob("*.toml")}
