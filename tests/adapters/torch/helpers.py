import numpy as np
import torch

from fmha_native.torch import scaled_dot_product_attention as sdpa

TORCH_SDPA = torch.nn.functional.scaled_dot_product_attention


def tensors(*shapes, dtype=torch.float64, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(device, dtype) for shape in shapes]


def as_tensors(value, device="cpu"):
    """Copies of the NumPy arrays in a call, or in its results."""
    if isinstance(value, dict):
        return {name: as_tensors(x, device) for name, x in value.items()}
    if isinstance(value, tuple):
        return tuple(as_tensors(x, device) for x in value)
    if not isinstance(value, np.ndarray):
        return value
    bits = torch.from_numpy(value.copy().view(f"i{value.itemsize}"))
    return bits.view(getattr(torch, value.dtype.name)).to(device)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def stored_in(order, tensor):
    """The same values, with the axes in this order in memory."""
    return tensor.permute(order).contiguous().permute(torch.tensor(order).argsort().tolist())


def with_gradients(function, *arguments, **options):
    """The result and the gradient of each float argument, for a `dout` exact in every dtype."""
    arguments = [x.detach().requires_grad_(x.is_floating_point()) for x in arguments]
    out = function(*arguments, **options)
    dout = tensors(out.shape)[0].mul(16).round().div(16).to(out)
    leaves = [x for x in arguments if x.requires_grad]
    return [out.detach(), *torch.autograd.grad(out, leaves, dout, materialize_grads=True)]


def assert_near(actual, expected, dtype):
    """Enough to show that the right call was made. tests/conformance holds kernels to more."""
    limit = torch.finfo(dtype).eps * (2 if dtype.itemsize == 2 else 64)
    for place, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert ours.shape == theirs.shape
        error = (ours.to(theirs) - theirs).norm()
        assert error <= limit * theirs.norm(), f"result {place} is off by {error / theirs.norm()}"


def torch_with_our_mask(q, k, v, attn_mask=None, dropout_p=0.0, **options):
    """torch's attention, dropping the weights that ours would drop at this state of the generator.

    Over values that form the identity, attention gives its weights.
    """
    identity = torch.eye(k.shape[-2]).to(v).expand(*v.shape[:-1], -1)
    kept = sdpa(torch.zeros_like(q), k.detach(), identity, dropout_p=dropout_p) * k.shape[-2]
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return TORCH_SDPA(q, k, identity, attn_mask, **options) * kept @ v


def seeded(function, seed=0):
    def run(*arguments, **options):
        torch.manual_seed(seed)
        return function(*arguments, **options)

    return run
