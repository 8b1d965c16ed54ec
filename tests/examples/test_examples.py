"""The examples run, and the two models agree with `transformers`."""

import json
from importlib import import_module

import numpy as np
import pytest


def load(name):
    """The example's module, and the folder of its model."""
    for package in ("huggingface_hub", "safetensors", "tokenizers"):
        pytest.importorskip(package)
    from huggingface_hub.errors import LocalEntryNotFoundError

    example = import_module(name)
    try:
        return example, import_module("checkpoint").locate(example.MODEL)
    except LocalEntryNotFoundError:
        pytest.skip(f"{example.MODEL} is not cached, and the hub cannot be reached")


@pytest.fixture
def transformers():
    torch = pytest.importorskip("torch")
    with torch.no_grad():
        yield pytest.importorskip("transformers")


def test_embeddings_agree_with_transformers(transformers):
    example, folder = load("embed_sentences")
    sentences = [*example.SENTENCES, "", "so many words " * 60]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    batch = tokenizer(sentences, padding=True, return_tensors="pt")
    states = transformers.AutoModel.from_pretrained(folder)(**batch).last_hidden_state
    sums = (states * batch["attention_mask"][..., None]).sum(1)
    expected = (sums / sums.norm(dim=1, keepdim=True)).numpy()
    actual = example.embed(example.Checkpoint(folder), sentences)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)


def test_greedy_tokens_agree_with_transformers(transformers):
    example, folder = load("generate_text")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    expected = [
        model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=16, do_sample=False)
        for prompt in example.PROMPTS
    ]
    actual = example.generate(example.Checkpoint(folder), example.PROMPTS, 16)
    assert actual == [ids[0, -16:].tolist() for ids in expected]


def test_known_embeddings():
    """Their first channels, from transformers. The longest sentence is cut at 512 tokens."""
    example, folder = load("embed_sentences")
    known = {
        "The cat sleeps.": [0.09299, 0.01354, -0.02473, 0.09489],
        "Interest rates rose again in March.": [0.04247, -0.08686, 0.00280, 0.01959],
        "": [-0.11884, 0.04830, -0.00255, -0.01101],
        "so many words " * 60: [0.00706, -0.07120, -0.02642, -0.05988],
        "so many words " * 200: [-0.04040, -0.07292, -0.01938, -0.05478],
    }
    actual = example.embed(example.Checkpoint(folder), list(known))
    np.testing.assert_allclose(actual[:, :4], list(known.values()), rtol=0, atol=1e-4)


def test_known_text(capsys):
    """From transformers' greedy search."""
    load("generate_text")[0].main(["--tokens", "16"])
    known = [
        "The best way to learn a language is to learn it from the language itself." + "\n" * 8,
        "In 1969, the United States Supreme Court ruled that the government's use of force "
        "against the people",
    ]
    assert capsys.readouterr().out.splitlines() == [repr(text) for text in known]


def test_embedding_script_pairs_like_sentences(capsys):
    load("embed_sentences")[0].main([])
    lines = capsys.readouterr().out.splitlines()
    similarities = np.array([line.split()[:4] for line in lines], float)
    assert similarities.argsort(axis=1)[:, -2].tolist() == [1, 0, 3, 2]


def test_generation_script_reads_a_folder(capsys):
    example, folder = load("generate_text")
    example.main(["The United States of", "--tokens", "1", "--model", str(folder)])
    assert capsys.readouterr().out == "'The United States of America'\n"


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("embed_sentences", {"model_type": "gpt2"}, "its model_type is 'gpt2'; expected 'bert'"),
        ("embed_sentences", {"hidden_act": "relu"}, "its hidden_act is 'relu'"),
        ("generate_text", {"model_type": "llama"}, "its model_type is 'llama'; expected 'gpt2'"),
        ("generate_text", {"scale_attn_weights": False}, "its scale_attn_weights is False"),
        ("generate_text", {}, "model.safetensors"),
        ("serve_llama", {"model_type": "bert"}, "its model_type is 'bert'; expected 'llama'"),
    ],
)
def test_a_model_that_cannot_run_is_refused_by_name(tmp_path, name, settings, words):
    """The folder has no weights, so they are not needed for that."""
    pytest.importorskip("safetensors")
    (tmp_path / "config.json").write_text(json.dumps(settings))
    with pytest.raises(SystemExit, match=f"^error: cannot run {tmp_path}: .*{words}"):
        import_module(name).main(["--model", str(tmp_path)])


def test_a_weight_that_is_missing_is_named(tmp_path):
    example, folder = load("embed_sentences")
    for name in "config.json", "tokenizer.json":
        (tmp_path / name).symlink_to(folder / name)
    import_module("safetensors.numpy").save_file({}, tmp_path / "model.safetensors")
    with pytest.raises(SystemExit, match=r"it has no weight named embeddings\.word_embeddings"):
        example.main(["--model", str(tmp_path)])


def test_masks_and_modes(capsys):
    import_module("masks_and_modes").main([])
    printed = capsys.readouterr().out
    assert printed.count("error") == 8
    assert "    . . # # # . . .\n    . . . # # # . .\n" in printed
    assert printed.endswith("All three modes agree.\n")
