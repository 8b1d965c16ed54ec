"""Trains a small transformer to reverse strings of digits, in NumPy, with no autograd.

python examples/train_transformer.py [--steps 200] [--dropout 0.1]

Each layer returns its result and a function that takes the result's gradient to the input's.
Attention's keeps only its inputs, its output and the LSE, so memory is linear in the length.
"""

import argparse
from functools import partial

import numpy as np

import fmha_native as fm

DIGITS, SEPARATOR = 8, 10  # a sample is that many digits, the separator, and the digits reversed
LAYERS, WIDTH, HEADS, BATCH = 2, 64, 4, 32
LEARNING_RATE = 3e-3


def initial_weights(random):
    shapes = {"tokens": (SEPARATOR + 1, WIDTH), "places": (2 * DIGITS, WIDTH)}
    for layer in range(LAYERS):
        shapes |= {f"{layer}.qkv": (WIDTH, 3 * WIDTH), f"{layer}.mix": (WIDTH, WIDTH)}
        shapes |= {f"{layer}.up": (WIDTH, 2 * WIDTH), f"{layer}.down": (2 * WIDTH, WIDTH)}
    shapes["logits"] = WIDTH, SEPARATOR + 1
    return {
        name: random.standard_normal(shape, np.float32) * shape[0] ** -0.5
        for name, shape in shapes.items()
    }


def samples(random, count):
    digits = random.integers(10, size=(count, DIGITS))
    return np.hstack([digits, np.full((count, 1), SEPARATOR), digits[:, ::-1]])


def attention(qkv, dropout, seed):
    def heads(x):
        return np.split(x.reshape(*x.shape[:2], 3 * HEADS, -1), 3, axis=2)

    q, k, v = heads(qkv)
    # The same seed gives the backward pass the same mask, which is never stored.
    options = {"layout": "bshd", "causal": True, "dropout": dropout, "seed": seed}
    out, lse = fm.attention(q, k, v, return_lse=True, **options)

    def backward(dout):
        dqkv = np.empty_like(qkv)
        into = dict(zip("qkv", heads(dqkv), strict=True))
        fm.attention_backward(dout.reshape(out.shape), q, k, v, out, lse, into=into, **options)
        return dqkv

    return out.reshape(*qkv.shape[:2], WIDTH), backward


def normalize(x):
    size = np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)
    y = x / size
    return y, lambda dy: (dy - y * (dy * y).mean(-1, keepdims=True)) / size


def silu(x):
    gate = (1 + np.tanh(x / 2)) / 2
    return x * gate, lambda dy: dy * gate * (1 + x * (1 - gate))


def chain(*layers):
    def forward(x):
        backwards = []
        for layer in layers:
            x, layer_backward = layer(x)
            backwards.append(layer_backward)

        def backward(dy):
            for layer_backward in reversed(backwards):
                dy = layer_backward(dy)
            return dy

        return x, backward

    return forward


def residual(*layers):
    def forward(x):
        y, backward = chain(normalize, *layers)(x)
        return x + y, lambda dy: dy + backward(dy)

    return forward


class Model:
    """A call returns the logits, and a function that fills in `gradients` from theirs."""

    def __init__(self, weights):
        self.weights, self.gradients = weights, {}

    def __call__(self, tokens, dropout=0.0, step=0):
        layers = [self.embed]
        for layer in range(LAYERS):
            qkv, mix, up, down = (self.linear(f"{layer}.{x}") for x in ("qkv", "mix", "up", "down"))
            attend = partial(attention, dropout=dropout, seed=step * LAYERS + layer)
            layers += [residual(qkv, attend, mix), residual(up, silu, down)]
        return chain(*layers, normalize, self.linear("logits"))(tokens)

    def embed(self, tokens):
        def backward(dx):
            self.gradients["places"] = dx.sum(0)
            self.gradients["tokens"] = np.zeros_like(self.weights["tokens"])
            np.add.at(self.gradients["tokens"], tokens, dx)

        return self.weights["tokens"][tokens] + self.weights["places"], backward

    def linear(self, name):
        def forward(x):
            def backward(dy):
                self.gradients[name] = np.tensordot(x, dy, ((0, 1), (0, 1)))
                return np.tensordot(dy, self.weights[name].T, 1)

            return np.tensordot(x, self.weights[name], 1), backward

        return forward


def cross_entropy(logits, tokens):
    """The mean loss over the reversed digits, and its gradient."""
    scores = logits - logits.max(-1, keepdims=True)
    log_odds = scores - np.log(np.exp(scores).sum(-1, keepdims=True))
    truth = tokens[:, 1:, None] == np.arange(SEPARATOR + 1)
    gradient = (np.exp(log_odds) - truth) / (len(tokens) * DIGITS)
    gradient[:, :DIGITS] = 0
    return float(-log_odds[:, DIGITS:][truth[:, DIGITS:]].mean()), gradient


def train(model, batches, dropout):
    """Takes a step of Adam for each batch, and yields the loss before it."""
    moments = dict.fromkeys(model.weights, (0, 0))
    for step, tokens in enumerate(batches, 1):
        logits, backward = model(tokens[:, :-1], dropout, step)
        loss, dlogits = cross_entropy(logits, tokens)
        backward(dlogits)
        for name, gradient in model.gradients.items():
            mean, square = moments[name]
            mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
            moments[name] = mean, square
            size = np.sqrt(square / (1 - 0.999**step)) + 1e-8
            model.weights[name] -= LEARNING_RATE * mean / (1 - 0.9**step) / size
        yield loss


def reverse(model, prompts):
    """Greedy search. The causal mask hides the places that are not yet filled."""
    tokens = np.pad(prompts, ((0, 0), (0, DIGITS)))
    for place in range(DIGITS, 2 * DIGITS):
        tokens[:, place + 1] = model(tokens[:, :-1])[0][:, place].argmax(-1)
    return tokens[:, -DIGITS:]


def main(argv=None):
    parser = argparse.ArgumentParser(description="Trains a transformer to reverse digits.")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--dropout", type=float, default=0.1, help="of the attention weights")
    args = parser.parse_args(argv)
    random = np.random.default_rng(0)
    model = Model(initial_weights(random))
    batches = (samples(random, BATCH) for _ in range(args.steps))
    for step, loss in enumerate(train(model, batches, args.dropout)):
        if step % 20 == 0:
            print(f"step {step:4}  loss {loss:.4f}")
    unseen = samples(random, 100)
    right = (reverse(model, unseen[:, :-DIGITS]) == unseen[:, -DIGITS:]).all(axis=1)
    print(f"{right.sum()} of {len(right)} new strings reversed")


if __name__ == "__main__":
    main()
