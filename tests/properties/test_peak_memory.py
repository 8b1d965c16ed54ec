"""Memory grows with the sequence length, not with its square."""

import subprocess
import sys

import pytest

# In a process of its own, where no earlier call has left memory to reuse.
MEASURE = """
import re, sys, numpy as np, fmha_native as fm

def bytes_of(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])

q, k, v = np.full((3, int(sys.argv[1]), 64), 0.5, sys.argv[2])
before = bytes_of("VmRSS")
out = fm.attention(q, k, v, device="cpu")
print(bytes_of("VmHWM") - before - out.nbytes)
assert abs(out - 0.5).max() < 1e-3
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def extra_bytes(length, dtype):
    command = [sys.executable, "-c", MEASURE, str(length), dtype]
    return int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_long_sequence_needs_little_beyond_its_output(dtype):
    extra = extra_bytes(32768, dtype)
    assert extra < 32 * 2**20
    # One MiB allows for the kernel's coarse count of resident pages.
    assert extra <= 10 * max(extra_bytes(3277, dtype), 2**20)
