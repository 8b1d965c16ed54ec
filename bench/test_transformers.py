"""Whole models on padded batches, through the adapter and through torch's own attention."""

import re

import pytest

from fmha_native.tracking._measuring import measure
from fmha_native.tracking._yardsticks import Yardstick

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from twin_models import assert_alike, twins  # noqa: E402

BATCHES = {"short": (128, 96, 64, 32), "long": (512, 256)}


def with_both_attentions(benchmark, config, pretrained=None):
    """An untimed run has one layer, and downloads nothing."""
    if benchmark.disabled:
        config.num_hidden_layers = 1
    if pretrained and not benchmark.disabled:
        return twins(transformers.AutoModel.from_pretrained(pretrained, dtype=torch.float32))
    return twins(transformers.AutoModel.from_config(config).eval())


def race_models(benchmark, model, run, peer, tokens):
    assert_alike(run(), peer(), 1e-4)
    layers = re.compile(r"(^|\.)(h|layers?)\.")
    weights = sum(w.numel() for name, w in model.named_parameters() if layers.search(name))
    rivals = {"torch sdpa": peer}, [Yardstick("torch sdpa", peer)]
    flops = 2 * tokens * weights  # less attention's own
    measure(benchmark, run, kernel="the CPU's choice", flops=flops, rivals=lambda: rivals)


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("name", ["distilgpt2", "bert"])
@torch.no_grad()
def test_model(benchmark, name, batch):
    """The weights are random, in the shapes of distilgpt2 and bert-base-uncased."""
    config = transformers.BertConfig() if name == "bert" else transformers.GPT2Config(n_layer=6)
    ours, theirs = with_both_attentions(benchmark, config)
    lengths = torch.tensor(BATCHES[batch])
    mask = torch.arange(lengths.max()) < lengths[:, None]
    tokens = torch.randint(config.vocab_size, mask.shape)

    def runner(model):
        return lambda: model(tokens, attention_mask=mask).last_hidden_state

    race_models(benchmark, ours, runner(ours), runner(theirs), mask.numel())


@pytest.mark.parametrize("step", ["prefill", "decode"])
@torch.no_grad()
def test_llama(benchmark, step):
    """SmolLM2-135M, on two rows of 2,048 tokens, of which one is padded."""
    sizes = {"hidden_size": 576, "intermediate_size": 1536}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=9, num_key_value_heads=3)
    ours, theirs = with_both_attentions(benchmark, config, "HuggingFaceTB/SmolLM2-135M-Instruct")
    mask = torch.arange(2048) >= torch.tensor([0, 700])[:, None]
    tokens = torch.randint(config.vocab_size, mask.shape)

    def prefill(model):
        return lambda: model(tokens, attention_mask=mask, use_cache=False).last_hidden_state[mask]

    def decode(model):
        def run():
            out = model(tokens[:, -1:], attention_mask=mask, past_key_values=cache)
            cache.crop(-1)
            return out.last_hidden_state

        return run

    if step == "prefill":
        return race_models(benchmark, ours, prefill(ours), prefill(theirs), mask.numel())
    cache = ours(tokens[:, :-1], attention_mask=mask[:, :-1]).past_key_values
    race_models(benchmark, ours, decode(ours), decode(theirs), len(mask))
