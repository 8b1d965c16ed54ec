"""Models train through the adapter as they do through transformers' own attention."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import fmha_native as fm  # noqa: E402
from fmha_native.torch import register_transformers  # noqa: E402

from .helpers import pretrained, tiny_model  # noqa: E402

TOKENS = torch.randint(1, 50, (2, 12), generator=torch.Generator().manual_seed(0))
REAL = torch.arange(12) >= torch.tensor([[3], [0]])
EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 1}
T5 = {"d_kv": 8, "d_ff": 16, "num_decoder_layers": 1, "dropout_rate": 0.0}
SENTENCES = [
    "The soup was hot and full of flavour.",
    "Cold, bland and late.",
    "A warm welcome!",
    "We waited an hour for the wrong dish.",
    "I would gladly eat here again.",
    "Never again.",
    "Fresh bread, and kind staff.",
    "The table was dirty, and so was the glass.",
]


@pytest.fixture(autouse=True)
def _registered():
    register_transformers()


def gradients(model, results):
    """Of each weight by name, for a loss that weighs the results unevenly."""
    loss = (results * torch.arange(results.numel()).view_as(results).sin()).sum()
    model.zero_grad()
    loss.backward()
    return {name: x.grad for name, x in model.named_parameters() if x.grad is not None}


def assert_same_gradients(actual, expected):
    assert actual.keys() == expected.keys()
    floor = 1e-6 * max(x.norm() for x in expected.values())  # a key's bias has no gradient
    for name, gradient in expected.items():
        assert (actual[name] - gradient).norm() <= 1e-4 * gradient.norm() + floor, name


@pytest.mark.parametrize(
    ("family", "options", "learned"),
    [
        ("llama", {}, "k_proj"),
        ("mistral", {"sliding_window": 4}, "k_proj"),
        ("gemma2", {"attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 8}, "k_proj"),
        ("gpt_oss", EXPERTS | {"sliding_window": 4}, "sinks"),
        ("t5", T5, "relative_attention_bias"),
    ],
    ids=["grouped heads", "window", "softcap", "sinks", "position bias"],
)
def test_every_weight_gets_eagers_gradient(both, family, options, learned):
    model = tiny_model(family, **options).train()
    decoded = {"decoder_input_ids": TOKENS} if family == "t5" else {}
    actual, expected = both(
        model, lambda: gradients(model, model(TOKENS, REAL, **decoded)[0][REAL]), "eager"
    )
    assert any(learned in name and x.any() for name, x in actual.items())
    assert_same_gradients(actual, expected)


@pytest.mark.parametrize("low", [torch.finfo().min, -1e30, -1e9])
@pytest.mark.parametrize("length", [6, 130])
def test_a_row_that_an_additive_mask_hides_has_the_gradients_of_a_mean(length, low):
    attend = transformers.AttentionInterface()["fmha_native"]
    q, k, v = torch.randn(3, 2, 2, length, 8).requires_grad_().unbind()
    bias = torch.randn(1, 2, length, length, requires_grad=True)
    mask = torch.zeros(2, 1, length, length)
    mask[0] = low
    out, _ = attend(torch.nn.Identity(), q, k, v, mask, position_bias=bias)
    torch.testing.assert_close(out[0], v[0].mean(1).expand_as(out[0]))
    dq, dk, dv, dbias = torch.autograd.grad(out[0].sum(), (q, k, v, bias))
    torch.testing.assert_close(dv[0], torch.ones_like(dv[0]))
    assert not any(x.any() for x in (dq, dk, dbias))


@pytest.mark.parametrize(
    ("dtype", "low"), [(torch.float32, -1e4), (torch.float32, -1e6), (torch.float64, -1e9)]
)
def test_a_number_that_leaves_the_scores_digits_changes_no_gradient(dtype, low):
    attend = transformers.AttentionInterface()["fmha_native"]
    qkv = torch.randn(3, 1, 2, 64, 8, dtype=dtype, requires_grad=True)

    def gradient(term):
        out, _ = attend(torch.nn.Identity(), *qkv, torch.full((1, 1, 64, 64), term, dtype=dtype))
        return torch.autograd.grad(out.sum(), qkv)

    torch.testing.assert_close(gradient(low), gradient(0))


def test_dropout_applies_in_training_alone_and_shows_in_the_weights():
    attend, layer = transformers.AttentionInterface()["fmha_native"], torch.nn.Identity()
    x = torch.randn(2, 2, 64, 8)
    for training, share in (True, 0.25), (False, 0):
        out, weights = attend(layer.train(training), x, x, x, None, 0.25, output_attentions=True)
        assert (weights == 0).float().mean().item() == pytest.approx(share, abs=0.02)
        torch.testing.assert_close(out.transpose(1, 2), weights @ x)


def test_checkpointing_and_compiling_keep_the_gradients_under_dropout():
    model = tiny_model("llama", attention_dropout=0.3, use_cache=False, num_hidden_layers=1).train()

    def run(model_to_call, seed=0):
        torch.manual_seed(seed)
        return gradients(model, model_to_call(TOKENS, REAL)[0])

    expected = run(model)
    with pytest.raises(AssertionError):
        assert_same_gradients(run(model, seed=1), expected)
    assert_same_gradients(run(torch.compile(model, backend="aot_eager", fullgraph=True)), expected)
    model.gradient_checkpointing_enable()
    assert_same_gradients(run(model), expected)


@pytest.fixture(scope="module")
def fine_tune():
    """Gives the losses of twenty steps on a sentence classifier, from the same start each time."""
    register_transformers()
    torch.manual_seed(0)
    kind = transformers.AutoModelForSequenceClassification
    model, tokenizer = pretrained(kind, "sentence-transformers/all-MiniLM-L6-v2")
    # Each implementation would draw its own masks, and the embeddings are most of the work.
    model.eval().base_model.embeddings.requires_grad_(False)
    weights = [x for x in model.parameters() if x.requires_grad]
    start = [x.detach().clone() for x in weights]
    batches = [tokenizer(SENTENCES[i : i + 4], padding=True, return_tensors="pt") for i in (0, 4)]

    def run(implementation):
        model.set_attn_implementation(implementation)
        for weight, value in zip(weights, start, strict=True):
            weight.data.copy_(value)
        optimizer = torch.optim.AdamW(weights, 1e-4, fused=True)
        losses = []
        for batch in batches * 10:
            loss = model(**batch, labels=torch.tensor([1, 0, 1, 0])).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return torch.tensor(losses)

    return run, run("sdpa")


def test_fine_tuning_follows_sdpas_loss(fine_tune):
    run, expected = fine_tune
    assert expected[-1] < 0.8 * expected[0]
    torch.testing.assert_close(run("fmha_native"), expected, rtol=1e-4, atol=0)


def test_a_fault_in_the_backward_pass_shows_in_that_loss(fine_tune, monkeypatch):
    run, expected = fine_tune
    backward = fm.attention_backward
    monkeypatch.setattr(
        fm, "attention_backward", lambda *a, **k: backward(*a, **k | {"kv_eff_lens": None})
    )
    assert not torch.allclose(run("fmha_native"), expected, rtol=1e-4, atol=0)
