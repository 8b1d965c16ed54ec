"""The ring's example starts with torchrun."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest


def test_it_agrees_with_one_process():
    pytest.importorskip("torch")
    example = Path(__file__).parents[2] / "examples/ring_attention.py"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    printed = subprocess.check_output(
        [*torchrun, "--local-addr=127.0.0.1", "--nproc-per-node=2", example, "--tokens=1024"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        text=True,
    )
    assert float(re.search(r"within (\S+) of", printed)[1]) < 2**-7
