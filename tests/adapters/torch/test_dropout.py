"""Dropout draws from torch's generator, and the backward pass meets the forward pass's mask."""

from functools import partial

import pytest

torch = pytest.importorskip("torch")

from torch.utils import checkpoint  # noqa: E402

from fmha_native.torch import scaled_dot_product_attention as sdpa  # noqa: E402

from .helpers import seeded  # noqa: E402

KEPT = 230 / 256  # a rate of 0.1, in steps of 1/256
AGREEMENT = KEPT**2 + (1 - KEPT) ** 2  # of two independent masks


def identity(device, dtype=torch.bfloat16):
    return torch.eye(64, dtype=dtype, device=device).repeat(2, 4, 1, 1)


def weights(v, rate=0.1):
    """With the identity as v, the result is the weights. As dout, it makes dv their transpose."""
    zeros = torch.zeros_like(v)
    return sdpa(zeros, zeros, v, dropout_p=rate)


def mask_of_both_passes(function, v):
    out = function(v.requires_grad_())
    (dv,) = torch.autograd.grad(out, v, v.detach())
    return one_mask(out, dv)


def one_mask(out, dv):
    assert torch.equal(dv.mT != 0, out != 0)
    torch.testing.assert_close(dv.mT, out)
    assert (out != 0).float().mean().item() == pytest.approx(KEPT, abs=0.01)
    return out != 0


def assert_independent(a, b):
    assert (a == b).float().mean().item() == pytest.approx(AGREEMENT, abs=0.02)


def test_a_seed_repeats_a_mask_and_the_next_call_has_another(device):
    first = seeded(mask_of_both_passes)(weights, identity(device))
    assert_independent(first, mask_of_both_passes(weights, identity(device)))
    assert_independent(first[:, :2], first[:, 2:])
    assert_independent(first, seeded(weights, 1)(identity(device)) != 0)
    with torch.inference_mode():
        assert torch.equal(seeded(weights)(identity(device)) != 0, first)


def test_the_mean_is_kept(device):
    out = weights(identity(device, torch.float32), torch.tensor(0.1))
    assert out.unique().tolist() == pytest.approx([0, 1 / 64 / KEPT])


def test_a_rate_of_one_keeps_nothing(device):
    v = identity(device).requires_grad_()
    (out := weights(v, 1)).sum().backward()
    assert (out.any(), v.grad.any()) == (False, False)


def keep_only_attention():
    return checkpoint.create_selective_checkpoint_contexts(
        [torch.ops.fmha_native._attention_with_lse.default]
    )


@pytest.mark.parametrize(
    "mode",
    [{"use_reentrant": True}, {}, {"context_fn": keep_only_attention}],
    ids=["reentrant", "by hooks", "selective"],
)
def test_checkpointing_recomputes_the_same_mask(device, mode):
    v = identity(device).requires_grad_()
    out = checkpoint.checkpoint(weights, v, **{"use_reentrant": False} | mode)
    torch.rand(3, device=device)
    out.backward(v.detach())
    one_mask(out, v.grad)


@pytest.mark.parametrize("recomputed", [False, True])
def test_compiled_code_draws_a_mask_for_each_call(device, recomputed):
    def twice(v):
        once = partial(checkpoint.checkpoint, weights, use_reentrant=False)
        return (once(v), once(v)) if recomputed else (weights(v), weights(v))

    torch.compiler.reset()
    backend = "aot_eager" if recomputed else "inductor"
    compiled = torch.compile(twice, backend=backend, fullgraph=True)
    first = seeded(mask_of_both_passes)(lambda v: compiled(v)[0], identity(device))
    assert_independent(first, mask_of_both_passes(lambda v: compiled(v)[0], identity(device)))
    if recomputed:  # On a GPU the graph has generators of its own, seeded at its first call.
        torch.compiler.reset()
    again, second = seeded(compiled)(identity(device).requires_grad_())
    assert torch.equal(again != 0, first)
    assert_independent(first, second != 0)


@pytest.mark.parametrize("randomness", ["same", "different"])
def test_vmap_follows_its_randomness(device, randomness):
    def both_passes(v):
        out, backward = torch.func.vjp(weights, v)
        return out, *backward(v)

    samples = torch.stack([identity(device)] * 2)
    first, second = one_mask(*torch.vmap(both_passes, randomness=randomness)(samples))
    if randomness == "same":
        assert torch.equal(first, second)
    else:
        assert_independent(first, second)
    with pytest.raises(RuntimeError, match="randomness"):
        torch.vmap(weights)(samples)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_each_replay_of_a_graph_has_a_fresh_mask(cuda, dtype):
    def both_passes(v):
        zeros = torch.zeros_like(v, requires_grad=True)
        out = sdpa(zeros, zeros, v.requires_grad_(), dropout_p=0.1)
        return out.detach(), torch.autograd.grad(out, (v, zeros), v.detach())[0]

    def replayed():
        graph.replay()
        return one_mask(*results)

    both_passes(identity(cuda, dtype))
    v, graph = identity(cuda, dtype), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = both_passes(v)
    first = seeded(replayed)()
    assert_independent(first, replayed())
    assert torch.equal(first, seeded(replayed)())
