"""Which instance a problem gets, and the reasons for which the others decline it."""

import ml_dtypes
import numpy as np
import pytest

import fmha_native as fm

BF16 = ml_dtypes.bfloat16


def problem(batch=1, heads=1, rows=8, keys=8, dim=64, dtype=BF16):
    """Arrays that take no memory: `explain` does not read them."""
    q, k = (np.broadcast_to(np.zeros(dim, dtype), (batch, heads, n, dim)) for n in (rows, keys))
    return {"q": q, "k": k, "v": k}


def chosen(**call):
    return fm.explain(**call, device="rocm").kernel


@pytest.mark.parametrize(
    ("shape", "rows"),
    [
        ({"batch": 8, "heads": 32, "rows": 2048}, 128),
        ({"batch": 64, "heads": 32, "rows": 1}, 64),
        ({"rows": 2048}, 64),
    ],
    ids=["prefill", "decode", "too_few_tiles"],
)
def test_the_tile_follows_the_shape(instance, shape, rows):
    for tile in ("128x128x32", "64x128x64"):
        instance(f"fp16_d128_qr_async_{tile}")
    kernel = chosen(**problem(**shape, keys=2048, dim=128, dtype=np.float16))
    assert (kernel.pipeline, kernel.head_dim, kernel.tile[:2]) == ("qr_async", 128, (rows, 128))


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (problem(dim=40), "bf16_d64_qr_128x64x32"),
        (problem() | {"mask": np.ones(8, bool)}, "bf16_d64_qr_128x64x32_bias"),
        (problem(dim=100, dtype=np.float16), "fp16_d128_qr_64x64x32_bias_unaligned"),
    ],
    ids=["padded_head", "mask", "odd_head"],
)
def test_the_narrowest_instance_that_serves(instance, call, name):
    expected = instance(name)
    assert chosen(**call) == expected


@pytest.mark.parametrize(
    ("name", "call", "reason"),
    [
        ("qr_async_128x64x32", problem(dim=40), "qr_async reads all 64 channels"),
        ("qr_128x64x32", problem(dim=36), "36 elements, not a multiple of 8"),
        ("qr_128x64x32", problem(keys=2**24), "32-bit offsets"),
        ("qr_128x64x32", problem(batch=65536), "65536 sequences"),
        ("qr_128x64x32", problem() | {"sinks": np.zeros(1)}, "sinks"),
        ("qr_128x64x32_softcap", problem() | {"softcap": 1e6}, "softcap is 1e\\+06"),
        ("qr_128x64x32_bias", problem() | {"mask": np.ones((8, 1), bool)}, "takes 64 elements"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_declines_name_their_cause(instance, name, call, reason):
    with pytest.raises(fm.UnsupportedError, match=reason):
        fm.explain(**call, kernel=instance(f"bf16_d64_{name}"))
