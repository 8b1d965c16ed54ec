"""Tracking on a GPU, beside each of its yardsticks."""

from support.own_suite import Suite

OWN_SUITE = """
import pytest, torch
import fmha_native as fm, fmha_native.torch as ft

pytest_plugins = ["fmha_native.tracking"]

def normal(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)

def test_decode(track):
    track(fm.attention, normal(32, 32, 1, 128), *normal(2, 32, 8, 4096, 128))

def test_step(track):
    step = lambda q: torch.autograd.grad(ft.attention(q, q, q, causal=True), q, q)
    track(step, normal(4, 16, 4096, 128).requires_grad_())
"""


def test_a_user_s_suite(torch, tmp_path):
    suite = Suite(tmp_path, OWN_SUITE).save()
    yardsticks = {name: record["yardstick"] for name, record in suite.records.items()}
    assert yardsticks == {"test_decode": "read", "test_step": "matmul"}
    status, output = suite.run(
        "--benchmark-compare", "-p", "fmha_native.tracking", "--slowdown=1e6"
    )
    assert status == 0, output
    assert "PASSED: 2 of 2" in output
    print(output.splitlines()[-1])
