"""Masks reach the kernels as lengths and ranges, and are still "sdpa"'s arrays to other code."""

import copy

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from transformers import masking_utils  # noqa: E402

import fmha_native as fm  # noqa: E402
from fmha_native.torch import register_transformers  # noqa: E402

from .helpers import tiny_model  # noqa: E402

LENGTH = 23
PLACES = torch.arange(LENGTH)
TOKENS = torch.arange(2 * LENGTH).view(2, -1) % 49 + 1
PADDINGS = {
    "none": None,
    "left": torch.tensor([[0], [7]]) <= PLACES,
    "right": torch.tensor([[LENGTH], [9]]) > PLACES,
    "both": (PLACES - 10).abs() < torch.tensor([[5], [9]]),
    "holes": PLACES % torch.tensor([[99], [5]]) != 3,
}
DOCUMENTS = 9, 1, 13
POSITIONS = torch.cat([torch.arange(n) for n in DOCUMENTS])[None]
STARTS = torch.tensor([0, *DOCUMENTS]).cumsum(0).int()
FAMILIES = {
    "llama": {},
    "mistral": {"sliding_window": 4},
    "llama4_text": {"attention_chunk_size": 5, "intermediate_size_mlp": 32, "moe_layers": []},
    "modernbert": {"local_attention": 6, "cls_token_id": 1, "sep_token_id": 2},
}
DECODERS = [name for name in FAMILIES if name != "modernbert"]


@pytest.fixture(autouse=True)
def _registered():
    register_transformers()
    torch.compiler.reset()


@pytest.fixture
def masks(monkeypatch):
    """The number of rows in each mask or bias that a kernel is given."""
    rows, attention = [], fm.attention

    def watched(*arrays, **options):
        rows.extend(x.shape[-2] for n in ("mask", "bias") if (x := options.get(n)) is not None)
        return attention(*arrays, **options)

    monkeypatch.setattr(fm, "attention", watched)
    return rows


def model_of(family, device="cpu"):
    return tiny_model(family, **FAMILIES[family]).to(device)


def with_gradients(model, run):
    out = run()
    return out, torch.autograd.grad(out.sin().sum(), [*model.parameters()], materialize_grads=True)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("family", FAMILIES)
def test_padding(both, masks, device, family, padding):
    model, mask = model_of(family, device), PADDINGS[padding]
    inputs = TOKENS.to(device), None if mask is None else mask.to(device)
    real = ... if mask is None else inputs[1]
    assert_close(*both(model, lambda: with_gradients(model, lambda: model(*inputs)[0][real])))
    assert set(masks) == ({1} if padding == "holes" else set())


@pytest.mark.parametrize(
    ("cache", "padding", "compiled"),
    [(f"{x}Cache", y, False) for x in ("Dynamic", "Static") for y in ("none", "left", "holes")]
    + [("StaticCache", "left", True)],
)
@pytest.mark.parametrize("family", DECODERS)
@torch.inference_mode()
def test_caches(both, masks, device, family, cache, padding, compiled):
    """A prefix, then several tokens, then single ones, whose masks are made as `generate` does."""
    model, tokens, padded = model_of(family, device), TOKENS.to(device), PADDINGS[padding]

    def steps():
        sizes = {"max_cache_len": 40} if cache == "StaticCache" else {}
        state, results = getattr(transformers, cache)(config=model.config, **sizes), []
        for start, stop in (0, 12), (12, 20), (20, 21), (21, 22), (22, 23):
            run, mask = model, None if padded is None else padded[:, :stop].to(device)
            if compiled and stop - start == 1:
                run = torch.compile(model, backend="eager", fullgraph=True)
                outline = torch.empty(2, 1, 0, device=device)
                mask = masking_utils.create_masks_for_generate(model.config, outline, mask, state)
            results.append(run(tokens[:, start:stop], mask, past_key_values=state)[0])
        return torch.cat(results, 1)[... if padded is None else padded]

    assert_close(*both(model, steps))
    assert set(masks) == ({1} if padding == "holes" else set())


@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_generate_compiles_its_steps_into_a_cuda_graph(both, cuda, family):
    config = model_of(family).config
    model = transformers.AutoModelForCausalLM.from_config(config).to(cuda).eval()
    options = {"max_new_tokens": 8, "cache_implementation": "static", "eos_token_id": None}
    options |= {"attention_mask": PADDINGS["left"].to(cuda), "do_sample": False}
    assert_close(*both(model, lambda: model.generate(TOKENS.to(cuda), **options)))


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("family", "given"),
    [(family, "positions") for family in DECODERS]
    + [("llama", x) for x in ("starts", "both", "starts in two rows", "starts and a dense mask")]
    + [("mistral", "starts")],
)
def test_packed_documents_do_not_see_each_other(masks, device, family, given, compiled):
    model, rows = model_of(family, device), 2 if "two" in given else 1
    tokens, options = TOKENS[:rows].to(device), {"position_ids": POSITIONS.to(device)}
    if given != "positions":
        starts = torch.cat([STARTS, STARTS[1:] + LENGTH]) if rows == 2 else STARTS
        options |= dict.fromkeys(["cu_seq_lens_q", "cu_seq_lens_k"], starts.to(device))
    if "dense" in given:
        options["attention_mask"] = (PLACES[:, None] >= PLACES)[None, None].to(device)
    # With a cache, transformers does not look for documents in the positions.
    options["use_cache"] = given.startswith("starts")

    def one_by_one():
        return torch.cat([model(part)[0] for part in tokens.split(DOCUMENTS, 1)], 1)

    expected = with_gradients(model, one_by_one)
    run = torch.compile(model, backend="aot_eager", fullgraph=True) if compiled else model
    assert_close(with_gradients(model, lambda: run(tokens, **options)[0]), expected)
    assert bool(masks) == ("dense" in given)


@pytest.mark.parametrize("how", ["whole", "by layer", "checkpointed layers", "reentrant", "export"])
def test_compilers_and_checkpoints_keep_the_ranges(masks, how):
    model, mask = tiny_model("opt", dropout=0.0, ffn_dim=32).train(), PADDINGS["both"]

    def step(run):
        model.zero_grad()
        run(TOKENS, mask, use_cache=False)[0][mask].sin().sum().backward()
        return model.get_input_embeddings().weight.grad

    expected, run = step(model), model
    if how != "by layer" and how != "export":
        model.gradient_checkpointing_enable({"use_reentrant": how == "reentrant"})
    if how == "whole":
        run = torch.compile(model, backend="aot_eager", fullgraph=True)
    elif how == "export":
        run = torch.export.export(model, (TOKENS, mask), {"use_cache": False}).module()
    elif how != "reentrant":
        for index, layer in enumerate(layers := model.decoder.layers):
            layers[index] = torch.compile(layer, backend="aot_eager", fullgraph=True)
    assert_close(step(run), expected)
    assert set(masks) <= {1}


def made(model, implementation, padding, maker=masking_utils.create_sliding_window_causal_mask):
    model.set_attn_implementation(implementation)
    return maker(model.config, torch.empty(2, LENGTH, 0), PADDINGS[padding], None)


@pytest.mark.parametrize("padding", PADDINGS)
def test_other_code_reads_sdpas_array(padding):
    model = model_of("mistral")
    theirs = made(model, "sdpa", padding)
    for use in (
        lambda x: torch.zeros(x.shape, dtype=x.dtype),
        lambda x: x[:, :, 3:],
        lambda x: torch.cat([x, x]),
        lambda x: torch.ones(()).masked_fill(mask=x[0, 0, 5, 5], value=3),
        lambda x: torch.from_numpy(x.numpy()),
        lambda x: x.to(torch.float32),
        lambda x: copy.deepcopy(x),
        lambda x: torch.as_tensor(x, dtype=torch.float32),
        torch.vmap(torch.logical_not),
        torch.compile(lambda x: ~x & x[:1], backend="aot_eager", fullgraph=True),
    ):
        torch.testing.assert_close(use(made(model, "fmha_native", padding)), use(theirs))


@pytest.mark.parametrize("mode", ["eager", "inference", "compiled", "through data"])
def test_a_change_to_a_mask_is_not_lost(both, mode):
    model = model_of("mistral")

    def run():
        outline = torch.empty(2, LENGTH, 0)
        mask = masking_utils.create_causal_mask(model.config, outline, PADDINGS["left"], None)
        (mask.data if mode == "through data" else mask)[:, 0][..., 9] = False
        return model(TOKENS, mask, use_cache=False)[0][PADDINGS["left"]]

    if mode == "compiled":
        with pytest.raises(RuntimeError, match="clone a mask"):
            torch.compile(run, backend="eager", fullgraph=True)()
        return
    with torch.inference_mode(mode == "inference"):
        assert_close(*both(model, run))


@pytest.mark.parametrize("where", ["before", "within", "within, by an operator"])
@torch.no_grad()
def test_a_change_to_a_mask_that_compiled_code_is_given(both, where):
    model, real = model_of("llama"), PADDINGS["left"]

    def step(mask):
        if where == "within":
            mask[..., 9] = False
        elif where != "before":
            mask &= PLACES != 9
        return model(TOKENS, mask, use_cache=False)[0][:, 10:]

    def run():
        mask = masking_utils.create_causal_mask(model.config, torch.empty(2, LENGTH, 0), real, None)
        if where == "before":
            mask[..., 9] = False
        return torch.compile(step, backend="aot_eager")(mask)

    assert_close(*both(model, run))


def test_a_million_tokens_take_no_square_mask():
    length, config = 2**20, model_of("llama").config
    positions = torch.arange(length)[None] % 1000
    mask = masking_utils.create_causal_mask(
        config, torch.empty(1, length, 0), None, None, positions
    )
    x, attend = torch.ones(1, 1, length, 1), transformers.AttentionInterface()["fmha_native"]
    out, _ = attend(torch.nn.Identity(), x, x, positions[None, ..., None].float(), mask)
    assert_close(out.flatten(), positions.flatten() / 2)


@torch.inference_mode()
def test_a_graph_break_in_inference_mode():
    model, mask = model_of("llama"), PADDINGS["left"]
    model.layers[0].register_forward_hook(lambda *_: torch._dynamo.graph_break())
    assert_close(torch.compile(model, backend="eager")(TOKENS, mask)[0], model(TOKENS, mask)[0])


def starts(*values):
    return dict.fromkeys(["cu_seq_lens_q", "cu_seq_lens_k"], torch.tensor(values))


def test_an_encoders_documents():
    model = tiny_model("bert", max_position_embeddings=LENGTH)
    expected = torch.cat([model(part)[0] for part in TOKENS[:1].split(DOCUMENTS, 1)], 1)
    assert_close(model(TOKENS[:1], position_ids=POSITIONS, **starts(*STARTS))[0], expected)


def test_starts_that_say_nothing_of_a_layer():
    model, mask = model_of("llama"), PADDINGS["right"]
    assert_close(model(TOKENS, mask, **starts(0, LENGTH, LENGTH + 9))[0], model(TOKENS, mask)[0])
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 56}
    config = transformers.CLIPVisionConfig(**sizes, attn_implementation="fmha_native")
    tower, images = transformers.CLIPVisionModel(config), torch.randn(2, 3, 224, 224)
    assert_close(tower(images, **starts(*STARTS))[0], tower(images)[0])


def test_starts_that_cannot_be_applied():
    model = model_of("llama")
    with pytest.raises(TypeError, match="cu_seq_lens_k is of type NoneType"):
        model(TOKENS[:1], cu_seq_lens_q=STARTS)
    with pytest.raises(ValueError, match="ends at 23; expected 46"):
        model(TOKENS, **starts(*STARTS))
    model = tiny_model("bart", encoder_layers=1, decoder_layers=1)
    with pytest.raises(NotImplementedError, match="has two sequences"):
        model(TOKENS[:1], **starts(*STARTS))
