"""A Hugging Face checkpoint as NumPy arrays, and the two layers that the model examples share."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from tokenizers import Tokenizer


def locate(model: str | Path) -> Path:
    """The folder of `model`, which is a folder or a name on the Hugging Face hub."""
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import snapshot_download

    files = ["config.json", "model.safetensors", "model-*.safetensors", "tokenizer.json"]
    return Path(snapshot_download(str(model), allow_patterns=files))


def load_tokenizer(folder: Path, limit: int | None) -> Tokenizer:
    """One that never pads, and cuts a text at `limit` tokens unless that is None."""
    # These two settings are alike in every release's file, but not in its methods.
    cut = {"max_length": limit, "stride": 0, "strategy": "LongestFirst", "direction": "Right"}
    settings = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    settings |= {"padding": None, "truncation": limit and cut}
    tokenizer = Tokenizer.from_str(json.dumps(settings))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from 1.0 on


class Checkpoint:
    def __init__(self, model):
        folder = locate(model)
        self.config = json.loads((folder / "config.json").read_text())
        self.weights = {
            name.removeprefix("transformer."): array
            for name, array in load_file(folder / "model.safetensors").items()
        }
        self.tokenizer = load_tokenizer(folder, self.config.get("max_position_embeddings"))

    def linear(self, name, x, transposed=False):
        weight = self.weights[f"{name}.weight"]
        rows = x.reshape(-1, x.shape[-1]) @ (weight.T if transposed else weight)
        return rows.reshape(*x.shape[:-1], -1) + self.weights[f"{name}.bias"]

    def layer_norm(self, name, x):
        epsilon = self.config.get("layer_norm_eps") or self.config["layer_norm_epsilon"]
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]
