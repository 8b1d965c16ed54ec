"""Sentence embeddings from MiniLM in NumPy. Group mode packs the sentences, so none is padded.

python examples/embed_sentences.py "A first sentence." "And another." [--model NAME_OR_FOLDER]
"""

import argparse
import math

import numpy as np
from checkpoint import Checkpoint, refusing

import fmha_native as fm

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
IMPLEMENTED = {
    "model_type": ["bert"],
    "hidden_act": ["gelu"],
    "position_embedding_type": ["absolute"],
    "is_decoder": [False],
    "quantization_config": [None],
}
SENTENCES = [
    "The cat sleeps.",
    "A kitten is taking a long nap on the windowsill, in the afternoon sun.",
    "Interest rates rose again in March.",
    "The central bank made borrowing more expensive for the third time this year.",
]


def gelu(x):
    erf = np.frompyfunc(math.erf, 1, 1)  # NumPy has none.
    return x / 2 * (1 + erf(x / math.sqrt(2)).astype(x.dtype))


def encoder_layer(model, name, x, starts):
    def dense(part, x):
        return model.linear(f"{name}.{part}", x, transposed=True)

    shape = (len(x), model.config["num_attention_heads"], -1)  # [tokens, heads, channels]
    q, k, v = (dense(f"attention.self.{p}", x).reshape(shape) for p in ("query", "key", "value"))
    attended = fm.attention(q, k, v, layout="bshd", seqstart_q=starts, seqstart_k=starts)

    x = x + dense("attention.output.dense", attended.reshape(x.shape))
    x = model.layer_norm(f"{name}.attention.output.LayerNorm", x)
    x = x + dense("output.dense", gelu(dense("intermediate.dense", x)))
    return model.layer_norm(f"{name}.output.LayerNorm", x)


def embed(model, sentences):
    """One unit vector for each sentence."""
    tokens = [encoding.ids for encoding in model.tokenizer.encode_batch(sentences)]
    starts = np.cumsum([0, *map(len, tokens)], dtype=np.int32)
    positions = np.concatenate([np.arange(len(ids)) for ids in tokens])

    x = model.weights["embeddings.word_embeddings.weight"][np.concatenate(tokens)]
    x += model.weights["embeddings.position_embeddings.weight"][positions]
    x += model.weights["embeddings.token_type_embeddings.weight"][0]
    x = model.layer_norm("embeddings.LayerNorm", x)
    for layer in range(model.config["num_hidden_layers"]):
        x = encoder_layer(model, f"encoder.layer.{layer}", x, starts)

    sums = np.add.reduceat(x, starts[:-1])
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main(argv=None):
    parser = argparse.ArgumentParser(description="Prints the cosine similarities of sentences.")
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    args = parser.parse_args(argv)
    with refusing(args.model):
        embeddings = embed(Checkpoint(args.model, IMPLEMENTED), args.sentences)
    for sentence, similarities in zip(args.sentences, embeddings @ embeddings.T, strict=True):
        print(*(f"{similarity:5.2f}" for similarity in similarities), sentence)


if __name__ == "__main__":
    main()
