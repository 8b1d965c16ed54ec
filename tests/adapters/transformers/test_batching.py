"""Continuous batching."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers", "5.27")

import fmha_native as fm  # noqa: E402
from fmha_native.torch import register_transformers  # noqa: E402

from .helpers import TINY  # noqa: E402

PROMPTS = [[(7 * n + i * i) % 49 + 1 for i in range(n)] for n in (3, 41, 1, 17, 9)]
GREEDY = transformers.GenerationConfig(max_new_tokens=12, do_sample=False, eos_token_id=-1)
FAMILIES = {
    "llama": {},
    "diffllama": {},  # it changes the values that its cache returns
    "mistral": {"sliding_window": 6},
    "gemma2": {"sliding_window": 6, "attn_logit_softcapping": 0.5},
    "gpt_oss": {"num_local_experts": 2, "num_experts_per_tok": 1, "sliding_window": 6},
}


def generated(model, **settings):
    """In steps so small that prompts are split, and are mixed with other requests' decoding."""
    sizes = {"page_size": 16, "num_blocks": 64, "max_batch_tokens": 16, "max_requests_per_batch": 4}
    results = model.generate_batch(
        PROMPTS,
        GREEDY,
        transformers.ContinuousBatchingConfig(**sizes, **settings),
        progress_bar=False,
    )
    assert [x.error for x in results.values()] == [None] * len(PROMPTS)
    return [x.generated_tokens for x in results.values()]


def one_by_one(model):
    prompts = (torch.tensor([x], device=model.device) for x in PROMPTS)
    return [model.generate(x, generation_config=GREEDY)[0, -12:].tolist() for x in prompts]


@pytest.mark.parametrize(
    ("family", "in_pages"), [("llama", True), *((name, False) for name in FAMILIES)]
)
def test_the_tokens_are_the_peers(monkeypatch, device, family, in_pages):
    register_transformers()
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **TINY | FAMILIES[family])
    config.tie_word_embeddings = False  # or it would only repeat its last token
    peer = (
        "sdpa" if family in ("llama", "diffllama", "mistral") else "eager"
    )  # "sdpa" has no softcap or sinks
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=peer)
    expected = (generated if peer == "sdpa" else one_by_one)(model.to(device).eval())
    assert len({token for tokens in expected for token in tokens}) > 10

    calls, attention = [], fm.attention
    monkeypatch.setattr(fm, "attention", lambda *a, **k: (calls.append(k), attention(*a, **k))[1])
    model.set_attn_implementation("fmha_native")
    settings = {"max_blocks_per_request": 0} if family == "llama" and not in_pages else {}
    assert generated(model, **settings) == expected
    assert {call.get("mask") for call in calls} == {None}
    assert any(call.get("page_table") is not None for call in calls) == in_pages
