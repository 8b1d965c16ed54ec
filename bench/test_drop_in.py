"""The host's time for `scaled_dot_product_attention`, in calls with next to no work."""

from functools import partial

import pytest

import fmha_native as fm
from fmha_native.tracking._measuring import measure
from fmha_native.tracking._yardsticks import Yardstick

torch = pytest.importorskip("torch")

from fmha_native.torch import scaled_dot_product_attention  # noqa: E402


@pytest.mark.parametrize("form", ["plain", "transposed_and_causal", "masked", "recorded"])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_host_time(benchmark, device, form):
    if device == "cuda" and not (torch.cuda.is_available() and fm.kernels("cuda")):
        pytest.skip("needs an NVIDIA GPU")
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    arrays = [torch.randn(1, 2, 2, 64, dtype=dtype, device=device) for _ in "qkv"]
    kernel, options = fm.explain(*arrays).kernel.name, {}
    if form == "transposed_and_causal":
        arrays, options = [x.transpose(1, 2) for x in arrays], {"is_causal": True}
    if form == "masked":
        arrays.append(torch.ones(2, 2, dtype=torch.bool, device=device))
    arrays[0].requires_grad_(form == "recorded")
    functions = scaled_dot_product_attention, torch.nn.functional.scaled_dot_product_attention
    ours, theirs = (partial(function, *arrays, **options) for function in functions)
    torch.testing.assert_close(ours(), theirs(), rtol=0.02, atol=0.02)
    rivals = {"SDPA": theirs}, [Yardstick("SDPA", theirs)]
    wait = torch.cuda.synchronize if device == "cuda" else None
    measure(benchmark, ours, kernel=kernel, flops=0, rivals=lambda: rivals, synchronize=wait)
