"""The serving example agrees with `transformers`, however its requests are batched and cached."""

import json
import shutil
from collections import Counter, defaultdict
from importlib import import_module

import numpy as np
import pytest

import fmha_native as fm

from .test_examples import load

pytest.importorskip("safetensors")
pytest.importorskip("tokenizers")

# Of the relative error of any token's logits: a few times what each dtype's rounding costs.
TOLERANCES = {
    "float32": 1e-4,
    "float16": 0.004,
    "bfloat16": 0.03,
    "int8": 0.05,
    "float8_e4m3fn": 0.16,
    "float8_e5m2": 0.3,
}
PLATFORMS = sorted({device.platform for device in fm.devices() if device.usable})
PROMPT_LENGTHS = [5, 150, 1, 33, 16, 70, 17, 2]
TEXT = "The tide went out before dawn.\nBy noon the boats lay on the sand,\nand nobody sailed.\n"


def save_tiny_model(folder, shard_size="1GB", **settings):
    """A random Llama in bfloat16, whose weights are large enough for attention to matter."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    sizes = {"vocab_size": 200, "hidden_size": 96, "intermediate_size": 128, "head_dim": 64}
    counts = {"num_hidden_layers": 2, "num_attention_heads": 6, "num_key_value_heads": 2}
    rest = {"max_position_embeddings": 256, "initializer_range": 0.1, "eos_token_id": None}
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**sizes | counts | rest | settings)
    )
    for name, weight in model.named_parameters():
        if "norm" in name:
            torch.nn.init.uniform_(weight, 0.5, 1.5)
    model.to(torch.bfloat16).save_pretrained(folder, max_shard_size=shard_size)
    return folder


def load_reference(folder):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model.requires_grad_(False)
    return lambda tokens: model(torch.tensor([tokens]), labels=torch.tensor([tokens]))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("llama"))


def start(folder, dtype="float32", pages=14, page_size=16, step_tokens=48, device="cpu"):
    example = import_module("serve_llama")
    model = example.Llama(folder)
    cache = example.PagedCache(model, dtype, pages, page_size, device)
    return example.Engine(model, cache, step_tokens)


def random_prompts():
    random = np.random.default_rng(0)
    return [random.integers(200, size=length).tolist() for length in PROMPT_LENGTHS]


def serve(engine, prompts, count=12):
    requests = [engine.submit(prompt, count) for prompt in prompts]
    engine.run()
    return requests


def worst_error(engine, folder, prompts):
    """Over the logits of every token that the engine reads while it serves the prompts."""
    forward, logits = engine.forward, defaultdict(list)

    def recording(chunks):
        states = forward(chunks)
        rows = iter(engine.model.logits(states))
        for request, chunk in zip(engine.running, chunks, strict=True):
            logits[id(request)] += [next(rows) for _ in chunk.tokens]
        return states

    engine.forward = recording
    reference, errors = load_reference(folder), []
    for request in serve(engine, prompts):
        expected = reference(request.prompt + request.output).logits[0, :-1].numpy()
        actual = np.array(logits[id(request)])
        assert request.output == actual[len(request.prompt) - 1 :].argmax(axis=1).tolist()
        errors += [*np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)]
    return np.max(errors)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("platform", PLATFORMS)
def test_tiny_model_agrees_with_transformers(tiny, platform, dtype, pytestconfig):
    if platform not in (pytestconfig.getoption("platform") or PLATFORMS):
        pytest.skip("another platform was asked for")
    engine = start(tiny, dtype, device=platform)
    assert {pool.dtype.name for pool in engine.cache.keys + engine.cache.values} == {dtype}
    try:
        assert worst_error(engine, tiny, random_prompts()) < TOLERANCES[dtype]
    except fm.UnsupportedError as error:
        if platform == "cpu":
            raise
        pytest.skip(f"declined: {error}")


@pytest.mark.parametrize("dtype", list(TOLERANCES)[1:])
def test_the_queries_that_a_gpu_gets_are_near_enough(tiny, dtype):
    engine = start(tiny, dtype)
    engine.cache.query_dtype = np.dtype("float16" if dtype == "float16" else "bfloat16")
    assert worst_error(engine, tiny, random_prompts()) < TOLERANCES[dtype]


def rotary_restarts_each_step(append):
    def faulty(*arrays, seqstart, **options):
        positions = np.concatenate([np.arange(count) for count in np.diff(seqstart)])
        return append(*arrays, seqstart=seqstart, positions=positions, **options)

    return faulty


def writes_to_the_first_page(append):
    def faulty(*arrays, page_table, **options):
        first = np.repeat(page_table[:, :1], page_table.shape[1], axis=1)
        return append(*arrays, page_table=first, **options)

    return faulty


@pytest.mark.parametrize("fault", [rotary_restarts_each_step, writes_to_the_first_page])
def test_the_loosest_tolerance_rejects_a_fault(tiny, fault, monkeypatch):
    monkeypatch.setattr(fm, "append", fault(fm.append))
    assert worst_error(start(tiny), tiny, random_prompts()) > 2 * max(TOLERANCES.values())


def test_scaled_rotary_tied_embeddings_and_shards(tmp_path):
    rope = {"rope_type": "llama3", "rope_theta": 500.0, "original_max_position_embeddings": 64}
    rope |= {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    save_tiny_model(tmp_path, "200KB", rope_parameters=dict(rope), tie_word_embeddings=True)
    assert not (tmp_path / "model.safetensors").exists()
    assert worst_error(start(tmp_path), tmp_path, random_prompts()) < TOLERANCES["float32"]

    tables = start(tmp_path).model.rotary_tables()
    as_in_transformers_4 = {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope}
    edit_config(tmp_path, rope_parameters=None, **as_in_transformers_4)
    np.testing.assert_array_equal(start(tmp_path).model.rotary_tables(), tables)


def edit_config(folder, **settings):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


@pytest.mark.parametrize(("page_size", "step_tokens"), [(16, 48), (1, 3), (7, 1000)])
def test_batching_changes_no_token_and_keeps_no_page(tiny, page_size, step_tokens):
    prompts, pages = random_prompts(), 200 // page_size
    assert sum(PROMPT_LENGTHS) > pages * page_size
    alone = [serve(start(tiny, step_tokens=256), [prompt])[0].output for prompt in prompts]

    engine = start(tiny, pages=pages, page_size=page_size, step_tokens=step_tokens)
    requests = []
    for prompt in prompts:
        requests.append(engine.submit(prompt, 12))
        engine.step()
    engine.run()
    assert [request.output for request in requests] == alone
    assert sorted(engine.cache.free_pages) == list(range(pages))


def test_a_mixed_step_makes_two_calls_a_layer_within_the_budget(tiny, monkeypatch):
    engine, calls = start(tiny), Counter()
    requests = [engine.submit(prompt, 12) for prompt in random_prompts()]
    engine.step()

    def counted(name, function):
        return lambda *arrays, **options: calls.update([name]) or function(*arrays, **options)

    for name in "append", "attention":
        monkeypatch.setattr(fm, name, counted(name, getattr(fm, name)))
    engine.step()
    assert calls == {"append": 2, "attention": 2}
    assert [request.cached for request in requests[:3]] == [5 + 1, 43 + 47, 0]


def test_an_end_token_stops_a_request(tiny, tmp_path):
    prompts = random_prompts()[:1]
    [whole] = serve(start(tiny), prompts)
    end = whole.output[4]
    edit_config(shutil.copytree(tiny, tmp_path / "model"), eos_token_id=[999, end])
    engine = start(tmp_path / "model")
    assert serve(engine, prompts)[0].output == whole.output[: whole.output.index(end) + 1]
    assert len(engine.cache.free_pages) == engine.cache.pages


def test_a_request_may_fill_the_cache_and_the_context(tiny):
    [request] = serve(start(tiny, pages=16), [[1] * 250], 7)
    assert (request.cached, len(request.output)) == (256, 7)


@pytest.mark.parametrize(
    ("length", "count", "message"),
    [
        (0, 1, "a prompt is empty"),
        (1, 0, "max_tokens is 0"),
        (220, 6, "220 tokens with its answer needs 15 pages; the cache has 14"),
        (250, 8, "needs 257 positions; the model has 256"),
    ],
)
def test_bad_requests(tiny, length, count, message):
    engine = start(tiny)
    with pytest.raises(ValueError, match=message):
        engine.submit([1] * length, count)
    assert not engine.waiting


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "gpt2"}, "model_type is 'gpt2'; expected 'llama'"),
        ({"hidden_act": "gelu"}, "hidden_act is 'gelu'"),
        ({"attention_bias": True}, "attention_bias is True"),
        ({"mlp_bias": True}, "mlp_bias is True"),
        ({"quantization_config": {"bits": 4}}, "quantization_config is"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "rope_type is 'yarn'"),
        ({"rope_scaling": {"type": "linear", "factor": 2}}, "rope_type is 'linear'"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor is 0.5"),
    ],
)
def test_other_architectures_are_refused(tmp_path, settings, message):
    (tmp_path / "config.json").write_text(json.dumps(settings))
    with pytest.raises(SystemExit, match=message):
        import_module("serve_llama").main(["--model", str(tmp_path)])


def test_weights_that_were_cut_short(tiny, tmp_path):
    file = shutil.copytree(tiny, tmp_path / "model") / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(SystemExit, match="cannot be read"):
        import_module("serve_llama").main(["--model", str(file.parent)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("--step-tokens 0", "a positive integer"), ("Hello --perplexity file", "not both")],
)
def test_bad_arguments(arguments, message, capsys):
    with pytest.raises(SystemExit):
        import_module("serve_llama").main(arguments.split())
    assert message in capsys.readouterr().err


def test_text_files_as_editors_save_them(tmp_path):
    example, file = import_module("serve_llama"), tmp_path / "text.txt"
    with pytest.raises(SystemExit, match="No such file"):
        example.main(["--perplexity", str(file)])
    file.write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    assert example.read_text(file) == TEXT
    for encoding in "utf-16", "utf-16-le", "latin-1":
        file.write_bytes(("café " if encoding == "latin-1" else TEXT).encode(encoding))
        with pytest.raises(SystemExit, match="is not UTF-8 text"):
            example.main(["--perplexity", str(file)])


def test_perplexity_agrees_with_transformers(tiny):
    perplexity, engine = import_module("serve_llama").perplexity, start(tiny)
    tokens = random_prompts()[1]
    expected = load_reference(tiny)(tokens).loss.exp().item()
    assert perplexity(engine, tokens) == pytest.approx(expected, rel=1e-5)
    assert len(engine.cache.free_pages) == engine.cache.pages
    with pytest.raises(ValueError, match="at least 2 tokens"):
        perplexity(engine, [1])
    with pytest.raises(ValueError, match="needs 15 pages"):
        perplexity(engine, [1] * 226)


def test_real_model_agrees_with_transformers():
    example, folder = load("serve_llama")
    tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(folder)
    prompts = [tokenizer(prompt).input_ids for prompt in example.PROMPTS]
    assert worst_error(start(folder, pages=4, step_tokens=8), folder, prompts) < 1e-4


def test_known_text(capsys):
    """From transformers' greedy search."""
    example, _ = load("serve_llama")
    example.main(["--tokens", "12", "--cache-dtype", "float32", "--pages", "4"])
    answers = [
        " Paris. Paris is the largest city in France and the capital",
        "\n    if n == 0:\n        return 0\n   ",
        " mix the flour, water, salt, and yeast together in",
    ]
    known = [prompt + answer for prompt, answer in zip(example.PROMPTS, answers, strict=True)]
    assert capsys.readouterr().out.splitlines() == [repr(text) for text in known]


def test_known_perplexity_with_each_cache_dtype(tmp_path, capsys):
    """From transformers in float32. A narrower cache moves it, so the cache is what is read."""
    example, folder = load("serve_llama")
    (tmp_path / "text.txt").write_text(TEXT)
    arguments = ["--perplexity", str(tmp_path / "text.txt"), "--model", str(folder), "--pages", "2"]
    for dtype in TOLERANCES:
        example.main([*arguments, "--cache-dtype", dtype])
    results = [float(line.split()[1]) for line in capsys.readouterr().out.splitlines()]
    assert len(set(results)) == len(TOLERANCES)
    for result, tolerance in zip(results, TOLERANCES.values(), strict=True):
        assert result == pytest.approx(53.8186, rel=tolerance)
