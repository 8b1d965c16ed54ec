"""A Hugging Face checkpoint as NumPy arrays, and the two layers that the model examples share."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import ml_dtypes  # noqa: F401 (NumPy knows bfloat16 only once this is imported)
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file
from tokenizers import Tokenizer

FILES = ["config.json", "model.safetensors", "model-*.safetensors", "tokenizer.json"]
# The values of each setting that an example has code for. The first is the default.
Implemented = dict[str, list[object]]


def locate(model: str | Path, files: list[str] = FILES) -> Path:
    """The folder of `model`, which is a folder or a name on the Hugging Face hub."""
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(str(model), allow_patterns=files))


def read_config(model: str | Path, implemented: Implemented) -> dict[str, Any]:
    """Refuses a model before its weights are fetched. Rotary's settings come to the top level,
    since transformers 4 and 5 nest them differently."""
    config = json.loads((locate(model, FILES[:1]) / FILES[0]).read_bytes())
    if not isinstance(config, dict):
        raise ValueError("its config.json holds no settings")
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    config = {"rope_theta": 10000.0, "rope_type": rope.get("type", "default")} | config | rope
    for name, values in implemented.items():
        if config.get(name, values[0]) not in values:
            expected = " or ".join(map(repr, values))
            raise ValueError(f"its {name} is {config[name]!r}; expected {expected}")
    return config


@contextmanager
def refusing(model: str) -> Iterator[None]:
    """Ends the program with one line if the model cannot be loaded."""
    try:
        yield
    except (ValueError, OSError, SafetensorError) as error:
        cause = "its weights cannot be read: " * isinstance(error, SafetensorError) + str(error)
        raise SystemExit(f"error: cannot run {model}: {' '.join(cause.split())}") from None


class Weights(dict[str, Any]):
    def __missing__(self, name: str) -> NoReturn:
        raise ValueError(f"it has no weight named {name}")


def load_tokenizer(folder: Path, limit: int | None) -> Tokenizer:
    """One that never pads, and cuts a text at `limit` tokens unless that is None."""
    # These two settings are alike in every release's file, but not in its methods.
    cut = {"max_length": limit, "stride": 0, "strategy": "LongestFirst", "direction": "Right"}
    settings = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    settings |= {"padding": None, "truncation": limit and cut}
    tokenizer = Tokenizer.from_str(json.dumps(settings))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from 1.0 on


class Checkpoint:
    def __init__(self, model, implemented=None):
        self.config = read_config(model, implemented or {})
        folder = locate(model)
        self.weights = Weights(
            (name.removeprefix("transformer."), array.astype(np.float32, copy=False))
            for name, array in load_file(folder / "model.safetensors").items()
        )
        self.tokenizer = load_tokenizer(folder, self.config.get("max_position_embeddings"))

    def linear(self, name, x, transposed=False):
        weight = self.weights[f"{name}.weight"]
        rows = x.reshape(-1, x.shape[-1]) @ (weight.T if transposed else weight)
        return rows.reshape(*x.shape[:-1], -1) + self.weights[f"{name}.bias"]

    def layer_norm(self, name, x):
        epsilon = self.config.get("layer_norm_eps") or self.config["layer_norm_epsilon"]
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]
