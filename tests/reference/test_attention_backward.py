"""The gradients' oracle against finite differences, torch's autograd and values worked by hand."""

import numpy as np
import pytest
from support.attention.cases import Case, arguments

import fmha_native as fm

SMALL = Case((5, 5), (7, 7), dims=(3, 2), dtype="float64", spread=1.0)
RAGGED = SMALL.but(q_lens=(5, 0, 3, 2), kv_lens=(7, 2, 0, 1))
ALL_TERMS = {"bias": "hqk", "alibi": "bh", "softcap": 2.0, "sinks": True, "mask": "bqk"}
CASES = {
    "plain": SMALL,
    "negative_scale": SMALL.but(scale=-0.7, causal=True, layout="bshd"),
    "two_axes": SMALL.but(q_lens=(7,), kv_lens=(4,), heads=(1, 1), rank=2, causal=True, bias="k"),
    "window": SMALL.but(window=(1, 1), q_offset=(-2, 4), heads=(3, 1)),
    "hiding_bias": SMALL.but(bias="bhqk", bias_hides=True, align="top_left", causal=True),
    **{f"bias_{axes}": RAGGED.but(bias=axes, sinks=True) for axes in ("bk", "hq", "qk", "b")},
    "eff_lens": RAGGED.but(padding=(1, 2), **ALL_TERMS),
    "group": RAGGED.but(group=True, padding=(1, 2), margins=(2, 1), layout="bshd", **ALL_TERMS),
}


def gradients_of(call, dout, dlse):
    wrt = [name for name in fm.Gradients._fields if name in call]
    out, lse = fm.reference.attention(**call, return_lse=True)
    result = fm.reference.attention_backward(dout, out=out, lse=lse, dlse=dlse, wrt=wrt, **call)
    return {name: getattr(result, name) for name in wrt}


def posed(case, **options):
    """The forward call, and a `dout` and a `dlse` for it."""
    call, random = arguments(case) | options, np.random.default_rng(0)
    dout, dlse = (random.standard_normal(x.shape) for x in fm.reference.attention(**call))
    del call["return_lse"]
    return call, dout, dlse


@pytest.mark.parametrize("dropout", [0, 0.4])
@pytest.mark.parametrize("name", CASES)
def test_finite_differences(name, dropout):
    call, dout, dlse = posed(CASES[name], dropout=dropout, seed=3)
    random, step = np.random.default_rng(1), 1e-6

    def loss(**changed):
        out, lse = fm.reference.attention(**call | changed, return_lse=True)
        return (dout * out).sum() + (dlse * lse)[lse > -np.inf].sum()

    for argument, gradient in gradients_of(call, dout, dlse).items():
        assert gradient.shape == call[argument].shape
        assert gradient.any()
        for direction in random.standard_normal((2, *gradient.shape)):
            up, down = (loss(**{argument: call[argument] + h * direction}) for h in (step, -step))
            assert (gradient * direction).sum() == pytest.approx((up - down) / 2 / step, abs=1e-6)


def test_torch_autograd():
    torch = pytest.importorskip("torch")
    call, dout, dlse = posed(SMALL.but(bias="hk", softcap=2.0, sinks=True, causal=True))
    ours = gradients_of(call, dout, dlse)
    q, k, v, bias, sinks = leaves = [torch.tensor(call[x]).double().requires_grad_() for x in ours]
    scores = 2 * torch.tanh(q @ k.repeat_interleave(2, 1).mT / 3**0.5 / 2) + bias
    scores = scores.masked_fill(~torch.ones(5, 7, dtype=bool).tril(2), -torch.inf)
    logits = torch.cat([scores, sinks[:, None, None].expand(2, 4, 5, 1)], -1)
    results = logits.softmax(-1)[..., :-1] @ v.repeat_interleave(2, 1), logits.logsumexp(-1)
    theirs = torch.autograd.grad(results, leaves, (torch.tensor(dout), torch.tensor(dlse)))
    for actual, expected in zip(ours.values(), theirs, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-13)


def test_nan_in_padding_changes_nothing():
    call, dout, dlse = posed(CASES["eff_lens"])
    clean = gradients_of(call, dout, dlse)
    padding = np.isnan(call["q"][..., 0])
    dout[padding] = dlse[padding] = np.nan
    for name, gradient in gradients_of(call, dout, dlse).items():
        np.testing.assert_array_equal(gradient, clean[name])
        assert not gradient[np.isnan(call[name])].any()


def test_a_shard_of_the_keys_takes_the_whole_call_s_results():
    q, k, v = np.ones((1, 1)), np.zeros((4, 1)), np.arange(1.0, 5)[:, None]
    out, lse = fm.reference.attention(q, k, v, return_lse=True)
    into = {"k": np.empty((3, 1), np.float32)}
    gradients = fm.reference.attention_backward(q, q, k[1:], v[1:], out, lse, wrt="k", into=into)
    assert gradients.k is into["k"]
    assert gradients._replace(k=None) == fm.Gradients()
    assert gradients.k.ravel().tolist() == [-1 / 8, 1 / 8, 3 / 8]


@pytest.mark.parametrize(("sink", "expected"), [(np.inf, 1), (-np.inf, 0)])
def test_an_infinite_sink_has_all_of_the_lse_or_none(sink, expected):
    x = np.ones((1, 1))
    gradients = gradients_of({"q": x, "k": x, "v": x, "sinks": [sink]}, x, [1.0])
    assert (gradients["sinks"].item(), gradients["q"].item()) == (expected, 1 - expected)


@pytest.mark.parametrize(
    "options", [{"wrt": "bias"}, {"wrt": ["mask"]}, {"page_table": [[0]]}], ids=str
)
def test_what_has_no_gradient_is_refused(options):
    x = np.ones((1, 1))
    with pytest.raises(ValueError, match=next(iter(options))):
        fm.reference.attention_backward(x, x, x, x, x, x[0], **options)
