"""`dot_product_attention` gives what `jax.nn`'s does."""

import inspect
from functools import partial

import numpy as np
import pytest

jax = pytest.importorskip("jax")

from fmha_native.jax import dot_product_attention  # noqa: E402

from .helpers import arrays, assert_close, with_gradients  # noqa: E402

FUNCTIONS = dot_product_attention, jax.nn.dot_product_attention
MASK = np.random.default_rng(1).random((2, 1, 70, 150)) < 0.5
OPTIONS = {
    "plain": {},
    "causal": {"is_causal": True, "scale": 0.3},
    "window": {"local_window_size": (9, 2)},
    "symmetric window": {"local_window_size": 5},
    "mask": {"mask": MASK},
    "lengths": {
        "is_causal": True,
        "query_seq_lengths": np.int32([70, 31]),
        "key_value_seq_lengths": np.int32([20, 999]),
    },
}


def test_the_signature_is_jaxs():
    ours, theirs = (inspect.signature(f).parameters.values() for f in FUNCTIONS)
    assert [(p.name, p.kind, p.default) for p in ours] == [
        (p.name, p.kind, p.default) for p in theirs
    ]


@pytest.mark.parametrize("name", OPTIONS)
def test_results_and_gradients(name):
    inputs = arrays((2, 70, 4, 32), (2, 150, 2, 32), (2, 150, 2, 32), (1, 4, 70, 150))
    assert_close(
        *(jax.jit(with_gradients(partial(f, **OPTIONS[name])))(*inputs) for f in FUNCTIONS)
    )


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("bfloat16", 0.05)])
def test_the_residual(batch, dtype, tolerance):
    inputs = arrays(*[(*batch, 6, 4, 16)] * 3, dtype=dtype)
    runs = (with_gradients(partial(f, is_causal=True, return_residual=True)) for f in FUNCTIONS)
    assert_close(*(jax.jit(run)(*inputs) for run in runs), tolerance)


def test_a_learned_scale():
    inputs = arrays(*[(6, 4, 16)] * 3)

    def loss(scale, function):
        out = function(*inputs, scale=scale)
        # This grows with the scale. Under a random `dout` the gradient's terms nearly cancel.
        return (out**2).sum(), out

    runs = (jax.grad(partial(loss, function=f), has_aux=True) for f in FUNCTIONS)
    assert_close(*(jax.jit(run)(0.2) for run in runs))


def test_a_row_that_sees_no_key_is_zero():
    assert not dot_product_attention(*arrays(*[(6, 4, 16)] * 3), mask=np.zeros(6, bool)).any()


def test_what_is_refused():
    (q,) = arrays((6, 4, 16))
    with pytest.raises(ValueError, match="implementation is 'cudnn'"):
        dot_product_attention(q, q, q, implementation="cudnn")
    with pytest.raises(ValueError, match="mask is float32"):
        dot_product_attention(q, q, q, mask=np.zeros((6, 6), np.float32))
    with pytest.raises(ValueError, match="expected one dtype"):
        dot_product_attention(q, q.astype("float16"), q.astype("float16"))
