"""Memory grows with the sequence length, not with its square."""

import subprocess
import sys

import pytest

# In a process of its own, where no earlier call has left memory to reuse.
SET_UP = """
import re, sys, numpy as np, fmha_native as fm

def bytes_of(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])

length = int(sys.argv[1])
q, k, v = np.full((3, length, 64), 0.5, sys.argv[2])
"""
FORWARD = """
before = bytes_of("VmRSS")
out = fm.attention(q, k, v, device="cpu")
print(bytes_of("VmHWM") - before - out.nbytes)
assert abs(out - 0.5).max() < 1e-3
"""
# The scores are all 2, and the output is v. Every option that could tempt to a matrix is on.
BACKWARD = """
lse, bias = np.full(length, 2 + np.log(length), "f4"), np.zeros(length, "f4")
options = {"bias": bias, "wrt": ("q", "k", "v", "bias"), "dropout": 0.1, "seed": 0}
before = bytes_of("VmRSS")
gradients = fm.attention_backward(q, q, k, v, v, lse, **options, device="cpu")
print(bytes_of("VmHWM") - before - sum(x.nbytes for x in gradients[:4]))
assert abs(gradients.v.mean(dtype="f4") - 0.5) < 0.01
"""
# A band of 256 keys, as ranges or as blocks, which are a view of one row.
BAND = """
count = length // 128
diagonals = np.isin(np.arange(1 - count, count), (-1, 0))
options = {{
    "key_ranges": {{"key_ranges": fm.masks.window(length, left=255)}},
    "mask_block": {{
        "mask": np.lib.stride_tricks.sliding_window_view(diagonals, count)[::-1],
        "mask_block": (128, 128),
    }},
}}["{}"]
before = bytes_of("VmRSS")
out = fm.attention(q, k, v, **options, device="cpu")
print(bytes_of("VmHWM") - before - out.nbytes)
assert out.min() > 0.499 and out.max() < 0.501
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def extra_bytes(length, dtype, call=FORWARD):
    command = [sys.executable, "-c", SET_UP + call, str(length), dtype]
    return int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_long_sequence_needs_little_beyond_its_output(dtype):
    extra = extra_bytes(32768, dtype)
    assert extra < 32 * 2**20
    # One MiB allows for the kernel's coarse count of resident pages.
    assert extra <= 10 * max(extra_bytes(3277, dtype), 2**20)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_backward_pass_needs_little_beyond_its_gradients(dtype):
    """One bit for each score would be 32 MiB."""
    extra = extra_bytes(16384, dtype, BACKWARD)
    assert extra < 32 * 2**20
    assert extra <= 8 * max(extra_bytes(2048, dtype, BACKWARD), 2**20)


@pytest.mark.parametrize("option", ["key_ranges", "mask_block"])
def test_a_band_of_512k_tokens_needs_little_beyond_its_output(option):
    """A mask has a byte for each block, 16 MiB. One for each tile of scores would be 256 MiB."""
    assert extra_bytes(2**19, "float16", BAND.format(option)) < 32 * 2**20
