"""An eighth of Llama 3 8B's layers and vocabulary, at its full width, with random weights."""

import pytest

import fmha_native as fm
from fmha_native.tracking._measuring import measure
from fmha_native.tracking._yardsticks import Yardstick

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
if not (torch.cuda.is_available() and any(d.usable and d.platform == "cuda" for d in fm.devices())):
    pytest.skip("needs an NVIDIA GPU", allow_module_level=True)

from transformers.masking_utils import create_masks_for_generate  # noqa: E402
from twin_models import assert_alike, twin_with, twins  # noqa: E402

SIZES = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8}
VOCABULARY = 16032


@pytest.fixture
def models():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**SIZES, num_hidden_layers=4, vocab_size=VOCABULARY)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    yield twins(model)
    torch.compiler.reset()
    torch.cuda.empty_cache()


def race_steps(benchmark, models, make_step, tokens, passes):
    ours, *steps = map(make_step, models)
    peers = dict(zip(("sdpa", "FA4"), steps, strict=False))
    for theirs in steps:
        assert_alike(ours().clone(), theirs(), 0.05)
    flops = 2 * passes * tokens * models[0].num_parameters(exclude_embeddings=True)
    rivals = peers, [Yardstick("sdpa", peers["sdpa"])]
    measure(
        benchmark,
        ours,
        kernel="the GPU's choice",
        flops=flops,
        rivals=lambda: rivals,
        synchronize=torch.cuda.synchronize,
    )


@pytest.mark.parametrize("capacity", [1024, 4096])
@torch.no_grad()
def test_decode(benchmark, models, capacity):
    """As in `generate`: prompts are padded on the left, and the mask is made outside the step."""
    used = capacity - 128
    mask = (torch.arange(used + 1) >= torch.linspace(0, used - 64, 32)[:, None]).cuda()
    tokens, outline = torch.randint(VOCABULARY, mask.shape).cuda(), torch.empty(32, 1, 0).cuda()
    last, positions = tokens[:, -1:].clone(), mask.sum(1, keepdim=True) - 1

    def make_step(model):
        cache = transformers.StaticCache(config=model.config, max_cache_len=capacity)
        models[0].eval().model(tokens[:, :-1], mask[:, :-1], past_key_values=cache)
        compiled = torch.compile(model.eval(), mode="reduce-overhead", fullgraph=True)
        lengths = [layer.cumulative_length for layer in cache.layers]

        def step():
            torch.compiler.cudagraph_mark_step_begin()
            made = create_masks_for_generate(model.config, outline, mask, cache)
            logits = compiled(last, made, positions, past_key_values=cache).logits
            torch._foreach_sub_(lengths, 1)
            return logits

        return step

    race_steps(benchmark, models, make_step, len(mask), 1)


def packed(longest):
    lengths = torch.randint(64, longest, (512,)).tolist()
    return {"position_ids": torch.cat([torch.arange(n) for n in lengths])[None, :32768]}


BATCHES = {
    "packed_to_4k": lambda: packed(4096),
    "packed_to_16k": lambda: packed(16384),
    "padded": lambda: {
        "attention_mask": torch.arange(4096) < torch.linspace(1024, 4096, 8)[:, None]
    },
}


@pytest.mark.parametrize("batch", BATCHES)
def test_training(benchmark, models, batch):
    """Both passes over 32k tokens, and AdamW at a rate of 0, so that the steps stay alike."""
    inputs = {name: x.cuda() for name, x in BATCHES[batch]().items()}
    tokens = torch.randint(VOCABULARY, next(iter(inputs.values())).shape).cuda()
    labels = tokens.where(inputs.get("attention_mask", tokens >= 0), -100)
    if transformers.utils.is_flash_attn_4_available():
        models = *models, twin_with("flash_attention_4", models[1])
    optimizer = torch.optim.AdamW(models[0].parameters(), lr=0, fused=True)

    def make_step(model):
        def step():
            optimizer.zero_grad()
            model.train()(tokens, **inputs, labels=labels, use_cache=False).loss.backward()
            optimizer.step()
            return model.model.layers[0].self_attn.k_proj.weight.grad

        return step

    race_steps(benchmark, models, make_step, tokens.numel(), 3)
