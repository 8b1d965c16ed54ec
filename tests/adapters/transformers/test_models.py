"""Models give the same outputs through the adapter as through transformers' own attention."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import fmha_native as fm  # noqa: E402
from fmha_native.torch import register_transformers  # noqa: E402

from .helpers import TINY, pretrained, tiny_model  # noqa: E402

TEXTS = ["Attention is a weighted mean of the values, one for each of the queries.", "Tiles", "A b"]
each_side = pytest.mark.parametrize("side", ["left", "right"])


@pytest.fixture(autouse=True)
def _inference():
    register_transformers()
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def gpt2():
    register_transformers()
    model, tokenizer = pretrained(transformers.AutoModelForCausalLM, "distilbert/distilgpt2")
    tokenizer.pad_token = tokenizer.eos_token
    return model, tokenizer


@pytest.fixture(scope="module")
def bert():
    register_transformers()
    return pretrained(transformers.AutoModel, "google-bert/bert-base-uncased")


@each_side
@pytest.mark.parametrize("name", ["gpt2", "bert"])
def test_padded_batches(request, both, name, side):
    model, tokenizer = request.getfixturevalue(name)
    batch = tokenizer(TEXTS, padding=True, padding_side=side, return_tensors="pt")
    assert not batch.attention_mask.all()
    actual, expected = both(model, lambda: model.base_model(**batch).last_hidden_state)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("texts", [TEXTS, TEXTS[:1]], ids=["padded", "unpadded"])
def test_generation_with_a_cache(both, gpt2, texts, cache):
    model, tokenizer = gpt2
    batch = tokenizer(texts, padding=True, padding_side="left", return_tensors="pt")
    options = {"max_new_tokens": 4, "do_sample": False, "cache_implementation": cache}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    actual, expected = both(model, lambda: model.generate(**batch, **options))
    assert torch.equal(actual.sequences, expected.sequences)
    torch.testing.assert_close(actual.logits, expected.logits, rtol=1e-4, atol=1e-4)


def test_several_new_tokens_after_a_cached_prefix(both, gpt2):
    model, tokenizer = gpt2
    tokens = tokenizer(TEXTS[0], return_tensors="pt").input_ids

    def continued():
        cache = model.base_model(tokens[:, :5], use_cache=True).past_key_values
        return model.base_model(tokens[:, 5:], past_key_values=cache).last_hidden_state

    torch.testing.assert_close(*both(model, continued), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {}),
        ("mistral", {"sliding_window": 4}),
        ("gemma2", {"attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 8}),
        ("gpt_oss", {"num_local_experts": 2, "num_experts_per_tok": 1, "sliding_window": 4}),
    ],
    ids=["grouped heads", "window", "softcap", "sinks"],
)
def test_attention_variants(both, family, options, padding):
    model = tiny_model(family, **options)
    tokens, mask = torch.randint(1, 50, (2, 12)), torch.ones(2, 12, dtype=torch.bool)
    mask[0, :padding] = False
    actual, expected = both(model, lambda: model(tokens, mask).last_hidden_state[mask], "eager")
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_a_long_additive_mask_is_also_given_as_booleans(both, monkeypatch):
    """Kernels skip hidden tiles only by booleans. Padded rows still get eager's result."""
    model = tiny_model("splinter", max_position_embeddings=160)
    masks, attention = [], fm.attention
    monkeypatch.setattr(
        fm, "attention", lambda *a, **k: (masks.append(k["mask"]), attention(*a, **k))
    )
    tokens, mask = torch.randint(1, 50, (2, 160)), torch.arange(160) < torch.tensor([[30], [0]])
    actual, expected = both(model, lambda: model(tokens, mask)[0], "eager")
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    assert masks[0][:, 0, 0].sum(-1).tolist() == [30, 160]


def test_position_bias_and_cross_attention(both):
    sizes = {"vocab_size": 50, "d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1}
    model = transformers.T5Model(transformers.T5Config(**sizes, num_heads=2)).eval()
    tokens, mask = torch.randint(1, 50, (2, 9)), torch.arange(9) < torch.tensor([[9], [4]])
    actual, expected = both(model, lambda: model(tokens, mask, tokens[:, :5])[0], "eager")
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_an_encoder_whose_layers_do_not_say_that_they_see_everything(both):
    model, tokens = tiny_model("splinter"), torch.randint(1, 50, (2, 12))
    actual, expected = both(model, lambda: model(tokens)[0], "eager")
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_a_decoder_whose_layers_count_on_their_mask(both):
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "d_model": 32, "encoder_layers": 1, "decoder_layers": 1}
    config = transformers.PegasusXConfig(**sizes, block_size=8, init_std=0.3)
    model, tokens = transformers.PegasusXModel(config).eval(), torch.randint(3, 50, (2, 16))
    actual, expected = both(model, lambda: model(tokens, decoder_input_ids=tokens)[0], "eager")
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_a_model_that_keeps_only_its_last_queries(both):
    torch.manual_seed(0)
    layers = {"layer_types": ["sliding_attention", "full_attention"] * 2, "num_hidden_layers": 4}
    sizes = {"global_head_dim": 8, "vocab_size_per_layer_input": 50, "num_kv_shared_layers": 2}
    config = transformers.AutoConfig.for_model("gemma4_text", **TINY | layers | sizes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    tokens = torch.randint(1, 50, (2, 12))
    actual, expected = both(model, lambda: model(tokens, logits_to_keep=4).logits, "eager")
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_a_plain_causal_batch_needs_no_mask(monkeypatch):
    calls, attention = [], fm.attention
    monkeypatch.setattr(fm, "attention", lambda *a, **k: (calls.append(k), attention(*a, **k)))
    tiny_model("llama")(torch.ones(1, 5, dtype=torch.long))
    assert [(call["causal"], call["mask"]) for call in calls] == [(True, None)] * 2


@pytest.mark.parametrize("name", ["sinks", "block_indices"])
def test_options_that_would_be_ignored_are_refused(name):
    x, attend = torch.ones(1, 1, 3, 8), transformers.AttentionInterface()["fmha_native"]
    with pytest.raises(NotImplementedError, match=f"passes {name}="):
        attend(torch.nn.Identity(), x, x, x, None, **{name: x})


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_a_model_compiles_into_one_graph(family):
    model = tiny_model(family, num_hidden_layers=1, use_cache=False)
    tokens, mask = torch.randint(1, 50, (2, 6)), torch.arange(6) >= torch.tensor([[0], [2]])
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    torch.testing.assert_close(compiled(tokens, mask)[0], model(tokens, mask)[0])


def test_a_model_with_its_own_attention_is_refused():
    with pytest.raises(NotImplementedError, match="modeling_bloom does not use"):
        tiny_model("bloom")(torch.ones(1, 3, dtype=torch.long))
