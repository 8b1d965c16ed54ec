"""Greedy text from distilgpt2 in NumPy. Attention reads the KV cache in place, up to `kv_eff_lens`.

python examples/generate_text.py "Once upon a time" [--tokens 30] [--model NAME_OR_FOLDER]
"""

import argparse
import math

import numpy as np
from checkpoint import Checkpoint, refusing

import fmha_native as fm

MODEL = "distilbert/distilgpt2"
IMPLEMENTED = {
    "model_type": ["gpt2"],
    "activation_function": ["gelu_new", "gelu_pytorch_tanh", "gelu_fast"],
    "scale_attn_weights": [True],
    "scale_attn_by_inverse_layer_idx": [False],
    "tie_word_embeddings": [True],
    "quantization_config": [None],
}
PROMPTS = ["The best way to learn a language is", "In 1969,"]


def gelu(x):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


class Decoder:
    """A batch of sequences that grow, each at its own length."""

    def __init__(self, model, batch, capacity):
        self.model = model
        layers, heads, width = (model.config[key] for key in ("n_layer", "n_head", "n_embd"))
        # What lies past a sequence's length is never used, so the cache needs no clearing.
        self.cache = np.empty((layers, 2, batch, capacity, heads, width // heads), np.float32)
        self.lengths = np.zeros(batch, np.int32)

    def extend(self, tokens):
        """Appends a list of tokens to each sequence, and returns the logits of the next."""
        model = self.model
        counts = np.array([len(ids) for ids in tokens], np.int32)
        padded = np.array([ids + [0] * (counts.max() - len(ids)) for ids in tokens])
        sequence = np.arange(len(tokens))[:, None]
        positions = self.lengths[:, None] + np.arange(counts.max())
        self.lengths += counts

        x = model.weights["wte.weight"][padded] + model.weights["wpe.weight"][positions]
        for layer, (keys, values) in enumerate(self.cache):
            name = f"h.{layer}"
            qkv = model.linear(f"{name}.attn.c_attn", model.layer_norm(f"{name}.ln_1", x))
            q, k, v = np.split(qkv.reshape(*padded.shape, -1, keys.shape[-1]), 3, axis=2)
            keys[sequence, positions], values[sequence, positions] = k, v
            lengths = {"q_eff_lens": counts, "kv_eff_lens": self.lengths}
            attended = fm.attention(q, keys, values, layout="bshd", causal=True, **lengths)

            x += model.linear(f"{name}.attn.c_proj", attended.reshape(x.shape))
            hidden = model.linear(f"{name}.mlp.c_fc", model.layer_norm(f"{name}.ln_2", x))
            x += model.linear(f"{name}.mlp.c_proj", gelu(hidden))
        last = model.layer_norm("ln_f", x[sequence[:, 0], counts - 1])
        return last @ model.weights["wte.weight"].T


def generate(model, prompts, count):
    """The next `count` tokens of each prompt."""
    start = [model.config["bos_token_id"]]
    tokens = [model.tokenizer.encode(prompt).ids or start for prompt in prompts]
    capacity, limit = max(map(len, tokens)) + count, model.config["n_positions"]
    if capacity > limit:
        raise ValueError(f"that would be {capacity} tokens, and the model takes {limit}")
    decoder = Decoder(model, len(prompts), capacity)
    generated = np.empty((len(prompts), count), int)
    for step in range(count):
        generated[:, step] = decoder.extend(tokens).argmax(axis=1)
        tokens = generated[:, step, None].tolist()
    return generated.tolist()


def main(argv=None):
    parser = argparse.ArgumentParser(description="Continues each prompt greedily.")
    parser.add_argument("prompts", nargs="*", default=PROMPTS)
    parser.add_argument("--tokens", type=int, default=20, help="how many to add")
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    args = parser.parse_args(argv)
    with refusing(args.model):
        model = Checkpoint(args.model, IMPLEMENTED)
        generated = generate(model, args.prompts, args.tokens)
    for prompt, ids in zip(args.prompts, generated, strict=True):
        print(repr(prompt + model.tokenizer.decode(ids)))


if __name__ == "__main__":
    main()
