import jax
import numpy as np


def arrays(*shapes, dtype="float32"):
    random = np.random.default_rng(0)
    return [jax.numpy.asarray(random.standard_normal(shape), dtype) for shape in shapes]


def with_gradients(function):
    """Gives the results, and each argument's gradient for a `dout` that is the same each time."""

    def run(*arguments):
        results, pull_back = jax.vjp(function, *arguments)
        upstream = jax.tree.map(lambda x: arrays(x.shape, dtype=x.dtype)[0], results)
        return results, pull_back(upstream)

    return run


def assert_close(actual, expected, tolerance=2e-5):
    """Enough to show that the right call was made. tests/conformance holds kernels to more."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for ours, theirs in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        ours, theirs = (np.asarray(x, np.float64) for x in (ours, theirs))
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
