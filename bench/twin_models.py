"""One transformers model with our attention, and with others."""

from copy import deepcopy

from fmha_native.torch import register_transformers


def twin_with(attention, model):
    """They share their weights."""
    twin = deepcopy(model, {id(weight): weight for weight in model.parameters()})
    twin.set_attn_implementation(attention)
    return twin


def twins(model):
    register_transformers()
    return twin_with("fmha_native", model), twin_with("sdpa", model)


def assert_alike(ours, theirs, share):
    error = (ours.float() - theirs.float()).norm() / theirs.float().norm()
    assert error < share, f"the models differ by {error:.2%}"
