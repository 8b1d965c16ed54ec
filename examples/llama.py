"""A Llama model in NumPy, over packed tokens. It leaves rotary and attention to its caller."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from checkpoint import Implemented, Weights, read_config
from numpy.typing import NDArray
from safetensors.numpy import load_file

Floats = NDArray[np.float32]
# Takes the layer's number, then q, k and v before rotary, each [tokens, heads, channels].
Attend = Callable[[int, Floats, Floats, Floats], Floats]

IMPLEMENTED: Implemented = {
    "model_type": ["llama"],
    "hidden_act": ["silu"],
    "attention_bias": [False],
    "mlp_bias": [False],
    "quantization_config": [None],
    "rope_type": ["default", "llama3"],
    "rope_interleaved": [False],
    "partial_rotary_factor": [1],
}


def read_weights(folder: Path) -> dict[str, Floats]:
    """Widened once, which is exact, since NumPy has no fast product in bfloat16."""
    files = sorted(folder.glob("model-*.safetensors")) or [folder / "model.safetensors"]
    return Weights(
        (name.removeprefix("model.").removesuffix(".weight"), array.astype(np.float32))
        for file in files
        for name, array in load_file(file).items()
    )


def silu(x: Floats) -> Floats:
    sigmoid: Floats = (1 + np.tanh(x / 2)) / 2  # The form with exp overflows.
    return x * sigmoid


class Llama:
    def __init__(self, folder: Path) -> None:
        self.config = config = read_config(folder, IMPLEMENTED)
        self.weights = read_weights(folder)
        if config.get("tie_word_embeddings"):
            self.weights.setdefault("lm_head", self.weights["embed_tokens"])
        heads = config["num_attention_heads"]
        self.kv_heads: int = config.get("num_key_value_heads") or heads
        self.head_dim: int = config.get("head_dim") or config["hidden_size"] // heads
        self.layers: int = config["num_hidden_layers"]
        self.max_length: int = config["max_position_embeddings"]
        self.end_tokens = set(np.ravel(config.get("eos_token_id", [])).tolist())

    def rotary_tables(self) -> tuple[Floats, Floats]:
        """cos and sin, each [positions, channels / 2]."""
        config = self.config
        frequencies = config["rope_theta"] ** -(np.arange(0, self.head_dim, 2) / self.head_dim)
        if config["rope_type"] == "llama3":
            # Channels that turn only a few times in the original context are slowed down.
            turns = frequencies * config["original_max_position_embeddings"] / (2 * np.pi)
            band = config["low_freq_factor"], config["high_freq_factor"]
            frequencies *= np.interp(turns, band, (1 / config["factor"], 1))
        angles = np.outer(np.arange(self.max_length), frequencies)
        return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)

    def states(self, tokens: list[int], attend: Attend) -> Floats:
        """The last layer's output for each token."""
        x = self.weights["embed_tokens"][tokens]
        by_head = len(tokens), -1, self.head_dim
        for layer in range(self.layers):
            name = f"layers.{layer}"
            normed = self.rms_norm(f"{name}.input_layernorm", x)
            q, k, v = (
                self.linear(f"{name}.self_attn.{part}_proj", normed).reshape(by_head)
                for part in "qkv"
            )
            attended = attend(layer, q, k, v).reshape(len(tokens), -1)
            x += self.linear(f"{name}.self_attn.o_proj", attended)

            normed = self.rms_norm(f"{name}.post_attention_layernorm", x)
            gate, up = (self.linear(f"{name}.mlp.{part}_proj", normed) for part in ("gate", "up"))
            x += self.linear(f"{name}.mlp.down_proj", silu(gate) * up)
        return x

    def logits(self, states: Floats) -> Floats:
        return self.linear("lm_head", self.rms_norm("norm", states))

    def linear(self, name: str, x: Floats) -> Floats:
        return x @ self.weights[name].T

    def rms_norm(self, name: str, x: Floats) -> Floats:
        size: Floats = np.sqrt((x * x).mean(-1, keepdims=True) + self.config["rms_norm_eps"])
        return x / size * self.weights[name]
