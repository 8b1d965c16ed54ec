"""One transformers model with our attention, and with "sdpa"."""

from copy import deepcopy

from fmha_native.torch import register_transformers


def twins(ours):
    """They share their weights."""
    register_transformers()
    theirs = deepcopy(ours, {id(weight): weight for weight in ours.parameters()})
    ours.set_attn_implementation("fmha_native")
    theirs.set_attn_implementation("sdpa")
    return ours, theirs


def assert_alike(ours, theirs, share):
    error = (ours.float() - theirs.float()).norm() / theirs.float().norm()
    assert error < share, f"the models differ by {error:.2%}"
