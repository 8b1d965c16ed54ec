"""Every 8-bit code, and what rounding probabilities to fp8 could lose on a long row."""

import numpy as np
import pytest
from support.attention.cases import Case
from support.attention.fitting import attend_changed, check_changed, habits
from support.attention.ramps import attend

from fmha_native._check.cases.append import EIGHT_BITS
from fmha_native._check.cases.fitting import in_eight_bits


@pytest.fixture(autouse=True)
def _takes_eight_bits(target):
    if target.dtype.itemsize > 1 and "narrow_kv" not in target.features:
        pytest.skip("its record rules this out")
    if target.reblocked:
        pytest.skip("its code is another kernel's")


@pytest.mark.parametrize("rows", [1, 20], ids=["decode", "prefill"])
@pytest.mark.parametrize("dtype", EIGHT_BITS)
def test_a_lone_value_comes_back_exactly(target, dtype, rows):
    d, dv = habits(target).dims
    if target.dtype.itemsize == 1 and dtype == "int8":
        pytest.skip("an fp8 q needs fp8 keys")
    v = np.resize(np.arange(256, dtype=np.uint8), (1, -(-256 // dv), 1, dv)).view(dtype)
    q = np.zeros((1, v.shape[1], rows, d), dtype if target.dtype.itemsize == 1 else target.dtype)
    out = attend(target, {"q": q, "k": np.zeros((*v.shape[:3], d), dtype), "v": v}, v_scale=0.5)
    np.testing.assert_array_equal(out.astype(float), np.repeat(v.astype(float) / 2, rows, axis=2))


@pytest.mark.parametrize("rows", [1, 20], ids=["decode", "prefill"])
@pytest.mark.parametrize("keys", [2000, pytest.param(131072, marks=pytest.mark.large)])
@pytest.mark.usefixtures("slow_on_each_cpu_kernel")
def test_a_needle_is_found(target, rows, keys):
    """One early key has a little more weight than all the others together."""
    case = in_eight_bits(target, Case((rows,), (keys,), (1, 1), spread=0.1), None, "float8_e4m3fn")

    def plant(call):
        q, k, v = (call[name] for name in "qkv")
        q[..., 0], k[..., 0], v[..., 0] = np.log(keys), 0, 0
        k[..., 9, 0], v[..., 9, 0] = 1.125 * q.shape[-1] ** 0.5, 1

    assert (check_changed(target, case, plant)[..., 0] > 0.5).all()


@pytest.mark.parametrize("lengths", [(19, 45), (3, 600)], ids=["prefill", "split_decode"])
def test_scales_for_each_query_and_for_each_sequence_s_heads(target, lengths):
    def vary(call):
        rng = np.random.default_rng(0)
        for name in sorted(call.keys() & {"q_scale", "k_scale", "v_scale"}):
            shape = (*call[name[0]].shape[: 3 if name == "q_scale" else 2], 1, 1)[:4]
            call[name] = call[name] * rng.uniform(0.5, 2, shape).astype(np.float32)

    rows, keys = lengths
    check_changed(target, in_eight_bits(target, Case((rows,) * 2, (keys,) * 2), "head"), vary)


@pytest.mark.parametrize("scales", ["head", "token"])
def test_a_scale_of_nan_is_refused_or_shows_in_its_head_alone(target, scales):
    def spoil(call):
        call["v_scale"][:, 1] = np.nan

    case = in_eight_bits(target, Case((9,), (70,)), scales)
    if scales == "head" and target.held != "all_gpu":
        with pytest.raises(ValueError, match="an entry of v_scale is nan"):
            attend_changed(target, case, spoil)
        return
    out = attend_changed(target, case, spoil)[1]
    assert np.isnan(out[:, 2:]).all()
    assert np.isfinite(out[:, :2]).all()


@pytest.mark.parametrize("lengths", [(40, 300), (1, 2500)], ids=["prefill", "split_decode"])
@pytest.mark.parametrize("pattern", ["tiny", "huge", "rising", "falling", "some zero"])
def test_scales_of_values_far_from_one(target, pattern, lengths):
    """Times the weights, they would leave float16's range."""
    rows, keys = lengths
    factors = {
        "tiny": np.full(keys, 1e-25),
        "huge": np.full(keys, 1e25),
        "rising": np.logspace(-12, 12, keys),
        "falling": np.logspace(12, -12, keys),
        "some zero": np.arange(keys) // 70 % 2,
    }[pattern]
    if target.out_dtype == "float16" and pattern != "some zero":
        pytest.skip("its output has no such range")

    def rescale(call):
        call["v_scale"][0, :, :keys, 0] *= factors.astype(np.float32)

    check_changed(target, in_eight_bits(target, Case((rows,), (keys,), (2, 1)), "token"), rescale)


@pytest.mark.parametrize("size", [2.0**-60, 2.0**60])
def test_queries_beyond_float16_s_range(target, size):
    if target.dtype.name not in ("bfloat16", "float32"):
        pytest.skip("its dtype has no such range")

    def rescale(call):
        call["q"] *= call["q"].dtype.type(size)
        call["k_scale"] /= np.float32(size)

    check_changed(target, in_eight_bits(target, Case((9,), (70,)), "head"), rescale)
