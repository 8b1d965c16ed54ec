"""Kinds of fault that users of other backward passes have met, with answers known in advance."""

import ml_dtypes
import numpy as np
import pytest
from support.attention.fitting import habits
from support.attention_backward.cases import BackwardCase, arguments
from support.attention_backward.checks import (
    accepted_or_skip,
    check_changed,
    forward_options,
    forward_results,
    run,
)
from support.placement import blank

import fmha_native as fm
from fmha_native._bench.accuracy import epsilon

large = pytest.mark.large
pytestmark = pytest.mark.usefixtures("_not_reblocked")


def one_head(rows, keys, **options):
    return BackwardCase((rows,), (keys,), **{"heads": (1, 1), "scale": 1.0} | options)


def known(target, case, **values):
    """The gradients when channel 0 holds `values` along the sequence, and `dout` holds 1."""
    if habits(target).features:
        pytest.skip("it demands an option that changes the answer")

    def fill(call):
        for name, x in ({"dout": 1} | values).items():
            if callable(x):
                call[name] = x(call[name])
            elif name == "bias":
                call[name][...] = x
            else:
                call[name][...], call[name][..., 0] = 0, x

    return check_changed(target, case, fill)


def assert_near(gradient, expected, target):
    tolerance = max(8 * epsilon(target.dtype), 1e-6) * max(np.abs(expected).max(), 1)
    np.testing.assert_allclose(gradient.astype(float).ravel(), expected, rtol=0, atol=tolerance)


def test_very_negative_scores(backward):
    """For a padded key, exp(0 - lse) would overflow."""
    dq, dk, dv, *_ = known(backward, one_head(1, 3), q=16, k=-16, v=[1, 2, 3])
    assert np.abs(dq.astype(float)).max() < 16 * 8 * epsilon(backward.dtype)
    # An LSE of -255 has few digits left for the weights.
    np.testing.assert_allclose(dk[..., 0].astype(float), [[[-16 / 3, 0, 16 / 3]]], 0.01, 0.01)
    np.testing.assert_allclose(dv[..., 0].astype(float), 1 / 3, 0.01)


def test_rows_with_no_key(backward):
    dq, dk, dv, *_ = known(backward, one_head(3, 2, causal=True), q=1, k=0, v=[1, 2])
    assert not dq.any()
    assert_near(dk[..., 0], [-0.25, 0.25], backward)
    assert_near(dv[..., 0], [1.5, 0.5], backward)


def test_a_broadcast_dout(backward):
    """The gradient of out.sum()."""

    def ones(dout):
        return np.broadcast_to(np.ones((), dout.dtype), dout.shape)

    _, dk, dv, *_ = known(backward, one_head(2, 2), q=1, k=0, v=[1, 2], dout=ones)
    assert_near(dk[..., 0], [-0.5, 0.5], backward)
    assert_near(dv, np.ones(dv.size), backward)


def test_dbias_is_summed_and_not_scaled(backward):
    case = BackwardCase((1, 1), (2, 2), (3, 3), scale=1 / 8, bias="k", wrt=("bias",))
    if "batch" not in backward.features:
        pytest.skip("needs a batch")
    assert_near(known(backward, case, q=0, k=0, v=[1, 2], bias=0).bias, [-1.5, 1.5], backward)


def test_softcap(backward):
    dq, dk, *_ = known(backward, one_head(1, 2, softcap=1.0), q=1, k=[0, 1], v=[0, 1])
    assert_near(dq[..., 0], [0.091128], backward)
    assert_near(dk[..., 0], [-0.216985, 0.091128], backward)


@pytest.mark.parametrize("seed_form", ["integer", "array"])
def test_both_passes_drop_the_same_weights(backward, seed_form):
    """With even weights and the identity for v and dout, dv is the output transposed."""
    size = min(habits(backward).dims[1], 64)
    if set(habits(backward).features) - {"dropout"} or "batch" not in backward.features:
        pytest.skip("needs a plain batch")
    case = BackwardCase((size, size), (size, size), (4, 4), dropout=0.1, seed_form=seed_form)
    case = accepted_or_skip(backward, case)
    call = arguments(case)
    call["q"][...] = call["k"][...] = 0
    call["v"][...] = call["dout"][...] = np.eye(size, case.dims[1])
    out, lse = forward_results(backward, call)
    dv = run(backward, case, call, out, lse).v[..., :size].astype(float)
    expected = out[..., :size].swapaxes(2, 3).astype(float)
    assert (expected != 0).mean() == pytest.approx(230 / 256, abs=0.02)
    # In 16 bits, the rounding of the LSE is too small to show.
    np.testing.assert_allclose(
        dv, expected, rtol=0 if out.itemsize == 2 else 8 * epsilon(out.dtype)
    )


@pytest.mark.parametrize("bias_dtype", [None, "float32", "float64"], ids=str)
@pytest.mark.parametrize("extreme", ["min", "max"])
def test_rows_that_a_finite_bias_saturates(backward, bias_dtype, extreme):
    case = accepted_or_skip(backward, one_head(40, 70, bias="qk", bias_dtype=bias_dtype))
    call = arguments(case)
    call["bias"][..., ::3, :] = getattr(ml_dtypes.finfo(call["bias"].dtype), extreme)
    gradients = run(backward, case, call, *forward_results(backward, call))
    for name in case.wanted:
        assert np.isfinite(getattr(gradients, name)).all(), f"d{name}"


@large
def test_left_padding_as_a_finite_bias(backward):
    """Whole tiles of the lowest number come before the keys that count."""

    def pad(call):
        call["bias"][..., :300] = ml_dtypes.finfo(backward.dtype).min

    gradients = check_changed(backward, one_head(20, 350, bias="k"), pad)
    assert not gradients.v[:, :, :300].any()


@pytest.mark.parametrize("sink", [-np.inf, 1e4])
def test_a_sink_with_no_weight_or_all(backward, sink):
    case = one_head(20, 40, sinks=True, dlse=True, causal=True, q_offset=-5)
    check_changed(backward, case, lambda call: call["sinks"].fill(sink))


def zeros_for(target, q_shape, k_shape):
    (d, dv), dtype = habits(target).dims, target.dtype
    shapes = {"q": (*q_shape, d), "k": (*k_shape, d), "v": (*k_shape, dv), "out": (*q_shape, dv)}
    call = {name: np.zeros(shape, dtype) for name, shape in shapes.items()}
    lse = np.zeros(q_shape, np.float64 if dtype == np.float64 else np.float32)
    deterministic = "deterministic" in target.features
    return call | {"dout": call["out"].copy(), "lse": lse, "deterministic": deterministic}


NO_SEQUENCE = dict.fromkeys(("seqstart_q", "seqstart_k"), np.zeros(1, np.int32))


@pytest.mark.parametrize(
    ("q_shape", "k_shape", "options"),
    [
        ((0, 2, 3), (0, 1, 4), {}),
        ((2, 0, 3), (2, 0, 4), {}),
        ((2, 0, 3), (2, 1, 4), {}),
        ((2, 2, 0), (2, 1, 4), {}),
        ((2, 2, 0), (2, 1, 0), {}),
        ((1, 2, 3), (1, 1, 4), NO_SEQUENCE),
    ],
    ids=["no batch", "no heads", "no query heads", "no rows", "no rows or keys", "no sequence"],
)
@pytest.mark.parametrize("terms", [False, True], ids=["plain", "bias and sinks"])
def test_a_sum_of_nothing_is_zero(backward, q_shape, k_shape, options, terms):
    call = zeros_for(backward, q_shape, k_shape) | options
    if terms:
        call["bias"] = np.ones((1, k_shape[2]), backward.dtype)
        call["sinks"] = np.ones(q_shape[1], np.float32)
    into = {x: blank(call[x].shape, call[x].dtype) for x in fm.Gradients._fields if x in call}
    backward.run(fm.attention_backward, **call, wrt=tuple(into), into=into)
    assert [name for name, gradient in into.items() if gradient.any()] == []


@large
@pytest.mark.parametrize("shape", [(65537, 1, 1), (1, 65537, 1)], ids=["batch", "heads"])
def test_grid_limits(backward, shape):
    """With one key, dv is dout."""
    if max(backward.dims) <= 256:
        pytest.skip("its workspace has whole tiles for each head")
    q = np.zeros((*shape, 8), backward.dtype)
    dout = q + (np.arange(65537) % 251).astype(backward.dtype).reshape(*shape, 1)
    call = zeros_for(backward, (0, 0, 0), (0, 0, 0)) | dict.fromkeys(("q", "k", "v", "out"), q)
    call |= {"dout": dout, "lse": np.zeros(shape, call["lse"].dtype)}
    dq, dk, dv, *_ = backward.run(fm.attention_backward, **call)
    assert not dq.any()
    assert not dk.any()
    assert (dv == dout).all()


def test_a_shard_of_the_keys(backward):
    """Given the whole call's `out` and `lse`, as in a ring, its weights add up to less than 1."""
    if habits(backward).features:
        pytest.skip("it demands an option that changes the answer")
    case = accepted_or_skip(backward, one_head(1, 3))
    call = arguments(case)
    for name, values in {"dout": 1, "q": 1, "k": 0, "v": [2, 3, 4]}.items():
        call[name][...], call[name][..., 0] = 0, values
    out, lse = fm.reference.attention(**forward_options(call), return_lse=True)
    out[..., 0], lse[...] = 2.5, np.log(4)
    results = out.astype(backward.dtype), lse.astype(np.result_type(np.float32, backward.dtype))
    dk = run(backward, case, call, *results).k
    assert_near(dk[..., 0], [-1 / 8, 1 / 8, 3 / 8], backward)
