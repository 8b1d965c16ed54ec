"""The forms that key ranges, scales and `out_dtype` may take. Conformance has the values."""

import re

import ml_dtypes
import numpy as np
import pytest

import fmha_native as fm

from .helpers import backward_operands, normal, operands

RANGES = np.random.default_rng(0).integers(0, 9, (2, 4, 5, 3, 2)).astype(np.int32)
FP8 = ml_dtypes.float8_e4m3fn
OF_SEQUENCES = np.array([1, np.nan], np.float32).reshape(2, 1, 1, 1)


def cached_in(dtype):
    return {name: (4 * operands()[name]).astype(dtype) for name in "kv"}


BAD_CALLS = [
    (TypeError, {"key_ranges": [0.0, 2.0]}, "key_ranges is float64; expected integers"),
    (ValueError, {"key_ranges": 3}, "expected [B, Hq, Sq, R, 2] = (2, 4, 5, 1 to 16, 2)"),
    (ValueError, {"key_ranges": RANGES[..., :1]}, "key_ranges has shape (2, 4, 5, 3, 1)"),
    (ValueError, {"key_ranges": RANGES[:, :, :4]}, "key_ranges has shape (2, 4, 4, 3, 2)"),
    (ValueError, {"key_ranges": RANGES[..., :0, :]}, "key_ranges has shape (2, 4, 5, 0, 2)"),
    (ValueError, {"key_ranges": RANGES[None]}, "key_ranges has 6 axes; expected at most 5"),
    (ValueError, {"key_ranges": np.ones((17, 2), int)}, "write key_ranges[..., None, :]"),
    (TypeError, {"k": normal(2, 2, 8, 16, dtype="f2")}, "v is float32 but k is float16"),
    (TypeError, cached_in("f8"), "k is float64 but q is float32; expected float16, bfloat16"),
    (TypeError, cached_in("i1") | {"q": normal(2, 4, 5, 16, dtype="f8")}, "q is float64"),
    (TypeError, cached_in("i1") | {"q": normal(2, 4, 5, 16, dtype=FP8)}, "expected float8_e4m3fn"),
    (TypeError, {"out_dtype": "float16"}, "out_dtype is float16 but q is float32"),
    (TypeError, {"out_dtype": "real"}, "out_dtype is 'real'; expected a dtype"),
    (ValueError, {"q_scale": 2}, "q_scale was given, but q is float32; only an 8-bit array"),
    (ValueError, cached_in("f2") | {"v_scale": 2}, "v_scale was given, but v is float16"),
    (ValueError, cached_in("i1") | {"k_scale": np.nan}, "k_scale is nan; expected a positive"),
    (ValueError, cached_in("i1") | {"k_scale": [0.0]}, "an entry of k_scale is 0; expected a"),
    (ValueError, cached_in("i1") | {"v_scale": [[[1]], [[-2]]]}, "an entry of v_scale is -2"),
    (ValueError, cached_in("i1") | {"v_scale": OF_SEQUENCES}, "an entry of v_scale is nan"),
    (
        ValueError,
        cached_in(FP8) | {"q": normal(2, 4, 5, 16, dtype=FP8), "q_scale": [np.inf]},
        "an entry of q_scale is inf",
    ),
    (ValueError, cached_in("i1") | {"k_scale": 1e30, "scale": 1e30}, "scale * q_scale * k_scale"),
    (ValueError, cached_in("i1") | {"k_scale": [1, 2]}, "does not broadcast to (2, 2, 8, 1)"),
]


@pytest.mark.parametrize(("error", "changes", "words"), BAD_CALLS, ids=[x[2] for x in BAD_CALLS])
def test_bad_argument_is_named(error, changes, words):
    with pytest.raises(error, match=re.escape(words)):
        fm.attention(**operands() | changes)


def test_scales_that_no_key_uses_may_hold_anything():
    call = operands() | cached_in("i1") | {"v_scale": OF_SEQUENCES}
    assert np.isfinite(fm.attention(**call, kv_eff_lens=[8, 0])).all()
    assert np.isfinite(fm.attention(**call, kv_eff_lens=[8, 8], page_table=[[0], [0]])).all()


def test_a_plan_checks_each_call_s_scales_before_it_writes():
    call = operands() | cached_in("i1")
    plan, out = fm.plan(**call, k_scale=np.ones(1, "f4")), np.ones((2, 4, 5, 12), "f4")
    with pytest.raises(ValueError, match="an entry of k_scale is -1"):
        plan(**call, k_scale=-np.ones(1, "f4"), out=out)
    assert (out == 1).all()


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_narrow_keys_have_no_backward_pass(dtype):
    with pytest.raises(TypeError, match=f"k is {dtype}"):
        fm.attention_backward(**backward_operands() | cached_in(dtype))


def test_packed_ranges_must_reach_the_longest_sequence():
    q = normal(7, 16)
    with pytest.raises(ValueError, match="expected at least 5 rows"):
        fm.attention(
            q, q, q, seqstart_q=[0, 2, 7], seqstart_k=[0, 2, 7], key_ranges=RANGES[0, 0, :4]
        )


@pytest.mark.parametrize(
    "ranges",
    [
        RANGES.tolist(),
        RANGES.astype(">u8"),
        np.asfortranarray(RANGES),
        RANGES[..., ::-1, :],
        RANGES[..., ::-1, ::-1],
        np.broadcast_to(RANGES[:1, :, :1, :1], RANGES.shape),
        np.broadcast_to(RANGES[:1, :, :1, :1].astype(int), RANGES.shape),
        np.broadcast_to(RANGES[..., :1], RANGES.shape),
    ],
    ids=["list", "swapped", "fortran", "reversed", "both", "broadcast", "broadcast_int64", "empty"],
)
def test_ranges_in_any_form_equal_their_mask(ranges):
    starts, stops = np.split(np.asarray(ranges), 2, axis=-1)
    mask = ((starts <= np.arange(8)) & (np.arange(8) < stops)).any(axis=-2)
    plan = fm.plan(**operands(), key_ranges=RANGES)
    for attend in fm.attention, plan:
        out = attend(**operands(), key_ranges=ranges)
        np.testing.assert_allclose(out, fm.attention(**operands(), mask=mask), atol=1e-6)


def test_ranges_are_copied_only_if_their_pairs_do_not_follow_on():
    assert fm.explain(**operands(), key_ranges=RANGES[..., 1:, :]).copies == []
    assert fm.explain(**operands(), key_ranges=RANGES[..., ::2, :]).copies == ["key_ranges"]


@pytest.mark.parametrize("layout", ["bhsd", "bshd"])
def test_scales_in_any_form_equal_the_scaled_arrays(layout):
    call = operands() | cached_in("int8")
    call = {x: array.swapaxes(1, 2) if layout == "bshd" else array for x, array in call.items()}
    by_head = np.float32([0.25, 0.5]).reshape((2, 1) if layout == "bshd" else (2, 1, 1))
    for scale in 0.25, np.float64(0.25), np.array(0.25, "f4"), [0.25], by_head, by_head.tolist():
        scaled = {name: call[name] * np.float32(scale) for name in "kv"}
        out = fm.attention(**call, k_scale=scale, v_scale=scale, layout=layout)
        np.testing.assert_allclose(out, fm.attention(**call | scaled, layout=layout), atol=1e-6)


@pytest.mark.parametrize(("dtype", "usual"), [("float16", "float16"), (FP8, "bfloat16")])
def test_out_dtype(dtype, usual):
    call = operands(dtype)
    assert fm.attention(**call).dtype == fm.attention(**call, out_dtype=usual).dtype == usual
    for form in np.float32, "float32", "f4", np.dtype("float32"):
        assert fm.attention(**call, out_dtype=form).dtype == np.float32
    with pytest.raises(TypeError, match=f"out is float32; expected {usual}"):
        fm.attention(**call, out=normal(2, 4, 5, 12))


def test_torch_s_dtypes():
    torch = pytest.importorskip("torch")
    x = torch.ones(3, 8, dtype=torch.float8_e5m2)
    assert fm.attention(x, x, x).dtype == torch.bfloat16
    out = fm.attention(x, x, x, v_scale=torch.tensor(3.0), out_dtype=torch.float32)
    assert torch.equal(out, torch.full((3, 8), 3.0))
