"""Layers from outside transformers that use its attention interface."""

from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS  # noqa: E402

from fmha_native.torch import register_transformers  # noqa: E402

X = torch.randn(2, 2, 6, 8, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def _registered():
    register_transformers()


def weighted(scores, value):
    return (scores.softmax(-1) @ value).transpose(1, 2), None


def standard(module, q, k, v, mask, scaling, **kwargs):
    return weighted(q @ k.mT * scaling + (0 if mask is None else mask), v)


def always_causal(module, q, k, v, mask, scaling, **kwargs):
    return weighted(q @ k.mT * scaling + torch.full((k.shape[2],) * 2, -torch.inf).triu(1), v)


def clamped(module, q, k, v, mask, scaling, **kwargs):
    return weighted((q @ k.mT * scaling).clamp(-30, 30), v)


def reads_its_layer(module, q, k, v, mask, scaling, **kwargs):
    return weighted(q @ k.mT * scaling * getattr(module, "temperature", 1), v)


def reads_an_option(module, q, k, v, mask, scaling, **kwargs):
    return weighted(q @ k.mT * scaling * kwargs.get("temperature", 1), v)


def applies_a_window(module, q, k, v, mask, scaling, sliding_window=99, **kwargs):
    return weighted(q @ k[:, :, -sliding_window:].mT * scaling, v[:, :, -sliding_window:])


eager_attention_forward = standard


@pytest.fixture
def run(monkeypatch):
    """Runs a layer of a new class, as verdicts are kept for each class."""

    def run(eager, implementation="fmha_native", **options):
        class OwnAttention(torch.nn.Module):
            is_causal = True
            config = SimpleNamespace(_attn_implementation=implementation)

            def forward(self, x, **kwargs):
                name = self.config._attn_implementation
                attend = ALL_ATTENTION_FUNCTIONS.get_interface(name, eager_attention_forward)
                return attend(self, x, x, x, None, scaling=0.3, **kwargs)[0]

        monkeypatch.setitem(globals(), "eager_attention_forward", eager)
        return OwnAttention()(X, **options)

    return run


@pytest.mark.parametrize("eager", [standard, always_causal])
def test_a_layer_is_as_causal_as_its_eager_function(run, eager):
    torch.testing.assert_close(run(eager), run(eager, "eager"))


def test_an_input_that_is_only_passed_down_to_be_dropped_is_let_through(run):
    torch.testing.assert_close(run(standard, token_type_ids=X), run(standard, "eager"))


@pytest.mark.parametrize(
    ("eager", "options", "reason"),
    [
        (clamped, {}, "does something in clamped"),
        (reads_its_layer, {}, "does something in reads_its_layer"),
        (standard, {"softcap": 2.0}, "does something in standard"),
        (reads_an_option, {"temperature": 2}, "passes temperature="),
        (applies_a_window, {"sliding_window": 3}, "passes sliding_window="),
    ],
)
def test_what_we_cannot_reproduce_is_refused(run, eager, options, reason):
    with pytest.raises(NotImplementedError, match=f"OwnAttention {reason}"):
        run(eager, **options)


def test_the_first_call_may_come_under_autocast_and_fake_tensors(run):
    with torch.autocast("cpu"), torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        assert run(standard).shape == (2, 6, 2, 8)


def test_a_layer_with_no_eager_function_is_taken_at_its_word():
    attend, layer = ALL_ATTENTION_FUNCTIONS["fmha_native"], torch.nn.Identity()
    out, _ = attend(layer, X, X, X, None, scaling=0.3, is_causal=True, sliding_window=6)
    torch.testing.assert_close(out, always_causal(layer, X, X, X, None, 0.3)[0])
    for options in {"alibi": X}, {"sliding_window": 3}:
        with pytest.raises(NotImplementedError, match=f"Identity passes {next(iter(options))}="):
            attend(layer, X, X, X, None, **options)
