"""Gradients, by torch's own samples and checks. test_sdpa.py has ranks and broadcasting."""

import itertools
import subprocess
import sys
from functools import partial

import pytest

torch = pytest.importorskip("torch")

import fmha_native as fm  # noqa: E402
from fmha_native.torch import _operator  # noqa: E402
from fmha_native.torch import scaled_dot_product_attention as sdpa  # noqa: E402
from fmha_native.torch._kernels import Call  # noqa: E402

from .helpers import (  # noqa: E402
    TORCH_SDPA,
    assert_near,
    seeded,
    stored_in,
    tensors,
    torch_with_our_mask,
    with_gradients,
)

SAVE_SAMPLES = """
import sys, torch
from torch.testing._internal.common_methods_invocations import op_db
(info,) = (x for x in op_db if x.name == "nn.functional.scaled_dot_product_attention")
samples = info.sample_inputs("cpu", torch.float64)
torch.save([([x.input, *x.args], x.kwargs) for x in samples], sys.argv[1])
"""


@pytest.fixture(scope="module")
def opinfo_samples(tmp_path_factory):
    """From another process, since importing them changes the settings of torch and Hypothesis."""
    pytest.importorskip("expecttest")
    path = tmp_path_factory.mktemp("opinfo") / "samples.pt"
    subprocess.run([sys.executable, "-c", SAVE_SAMPLES, path], check=True)
    return torch.load(path, weights_only=True)


def check_samples(samples, device, dtype):
    assert {options["dropout_p"] > 0 for _, options in samples} == {False, True}
    for arguments, options in samples:
        options = dict(options)
        mask = [options.pop("attn_mask")] if "attn_mask" in options else []
        ours = [x.to(device, dtype) for x in (*arguments, *mask)]
        exact = [x.double() for x in ours]
        # Their scores reach the hundreds, whose rounding would be all that a comparison saw.
        options |= {} if dtype == torch.float64 else {"scale": 1 / 64}
        expected = with_gradients(seeded(torch_with_our_mask), *exact, **options)
        actual = with_gradients(seeded(sdpa), *ours, **options)
        if dtype == torch.float64:
            torch.testing.assert_close(actual, expected, rtol=0, atol=1e-10)
        else:
            assert_near(actual, expected, dtype)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_torchs_own_samples(opinfo_samples, device, dtype):
    check_samples(opinfo_samples, device, getattr(torch, dtype))


@pytest.mark.parametrize("fault", [{"causal": False}, {"seed": 1}, {"scale": 1.05 / 64}], ids=str)
def test_the_samples_find_a_planted_fault(opinfo_samples, monkeypatch, fault):
    backward = fm.attention_backward
    monkeypatch.setattr(fm, "attention_backward", lambda *a, **k: backward(*a, **k | fault))
    with pytest.raises(AssertionError, match="is off by"):
        check_samples(opinfo_samples, "cpu", torch.bfloat16)


@pytest.mark.parametrize(
    "options",
    [{}, {"is_causal": True, "scale": 0.7}, {"dropout_p": 0.3}],
    ids=["plain", "causal", "dropout"],
)
def test_gradcheck(device, options):
    arguments = tensors((2, 2, 3, 4), (2, 1, 5, 4), (2, 1, 5, 3), (2, 1, 5), device=device)
    function = seeded(partial(sdpa, enable_gqa=True, **options))
    leaves = [x.requires_grad_() for x in arguments]
    assert torch.autograd.gradcheck(function, leaves, check_batched_grad=True, nondet_tol=1e-12)


def operator_arguments(device, layout, dtype=torch.float64):
    q, k, v, *terms = tensors(
        (2, 2, 3, 4), (2, 1, 5, 4), (2, 1, 5, 3), (3, 5), (2,), dtype=dtype, device=device
    )
    qkv = [x.transpose(1, 2) if layout == "bshd" else x for x in (q, k, v)]
    q, k, v, bias, sinks = (x.requires_grad_() for x in (*qkv, *terms))
    seed = torch.tensor([5, 64], device=device)
    return Call(q, k, v, None, bias, sinks, True, None, 2.0, "bottom_right", layout, 0.25, seed)


def test_gradcheck_through_sinks_softcap_and_the_lse(device):
    arguments = operator_arguments(device, "bshd")
    assert torch.autograd.gradcheck(
        _operator.attention_with_lse, tuple(arguments), nondet_tol=1e-12
    )


@pytest.mark.parametrize(("layout", "dtype"), [("bhsd", torch.bfloat16), ("bshd", torch.float64)])
def test_the_operators_pass_torchs_checks(device, layout, dtype):
    call = operator_arguments(device, layout, dtype)
    constants = [x.detach() if isinstance(x, torch.Tensor) else x for x in call]
    out, lse = _operator.attention_with_lse(*constants)
    wanted = [True, False, True, True, False]
    for operator, arguments in [
        (_operator.attention, call[:11]),
        (_operator.attention_in_full, call),
        (_operator.attention_with_lse, call),
        (_operator.attention_backward, (wanted, out + 1, lse + 1, out, lse, *constants)),
    ]:
        assert set(torch.library.opcheck(operator, tuple(arguments)).values()) == {"SUCCESS"}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("biased", [False, True])
def test_a_layer_of_real_size_with_one_projection(device, dtype, biased):
    def layer(attend, qkv, *bias):
        q, k, v = qkv.transpose(1, 2).split([4, 2, 2], dim=1)
        return attend(q, k, v, *bias, is_causal=not bias, enable_gqa=True).transpose(1, 2)

    shapes = (2, 200, 8, 64), *[(4, 200, 200)] * biased
    arguments = tensors(*shapes, dtype=dtype, device=device)
    expected = with_gradients(partial(layer, TORCH_SDPA), *(x.cpu().double() for x in arguments))
    assert_near(with_gradients(partial(layer, sdpa), *arguments), expected, dtype)


def test_gradients_are_laid_out_like_their_arguments():
    arguments = tensors(*[(2, 3, 5, 5)] * 4)
    for order in itertools.permutations(range(3)):
        _, *gradients = with_gradients(sdpa, *(stored_in((*order, 3), x) for x in arguments))
        assert all(x.permute(*order, 3).is_contiguous() for x in gradients)


@pytest.fixture
def backward_calls(monkeypatch):
    calls, backward = [], fm.attention_backward
    monkeypatch.setattr(
        fm, "attention_backward", lambda *a, **k: (calls.append(k), backward(*a, **k))
    )
    return calls


def test_only_what_is_asked_for_is_computed(device, backward_calls):
    q, v = torch.zeros(2, 3, 2, 8, device=device), torch.zeros(2, 3, 2, 8, device=device)
    v[..., 0] = torch.tensor([1, 2])
    bias = torch.zeros(1, 1, 1, 2, device=device, requires_grad=True)
    sdpa(q[:, :, :1], q, v, bias).sum().backward()
    torch.testing.assert_close(bias.grad.flatten().tolist(), [-1.5, 1.5], rtol=1e-5, atol=0)
    assert [call["wrt"] for call in backward_calls] == [("bias",)]


def test_inference_writes_no_lse_and_draws_no_seed(monkeypatch):
    calls, state, attention = [], torch.get_rng_state(), fm.attention
    monkeypatch.setattr(fm, "attention", lambda *a, **k: (calls.append(k), attention(*a, **k))[1])
    (x,) = tensors((1, 2, 5, 8))
    sdpa(x, x, x)
    with torch.no_grad():
        sdpa(x.requires_grad_(), x, x)
    assert [call.get("return_lse") for call in calls] == [None, None]
    assert torch.equal(torch.get_rng_state(), state)


def test_deterministic_follows_torch(backward_calls):
    arguments = tensors(*[(1, 2, 5, 8)] * 3)
    try:
        for setting in False, True:
            torch.use_deterministic_algorithms(setting)
            with_gradients(sdpa, *arguments)
    finally:
        torch.use_deterministic_algorithms(False)
    assert [call["deterministic"] for call in backward_calls] == [False, True]


@pytest.mark.parametrize("changed", ["out", "key", "mask"])
def test_a_tensor_changed_before_the_backward_pass_is_noticed(changed):
    q, k, scores = tensors((5, 8), (5, 8), (5, 5))
    mask = scores > 0
    out = sdpa(q.requires_grad_()[None, None], k[None, None], k[None, None], mask)
    {"out": out, "key": k, "mask": mask}[changed].zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_the_backward_pass_keeps_to_a_side_stream(cuda):
    arguments = tensors(*[(2, 4, 256, 64)] * 3, dtype=torch.bfloat16, device=cuda)
    expected = with_gradients(sdpa, *arguments)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        leaves = [x.clone().requires_grad_() for x in arguments]
        out = sdpa(*leaves)
        dout, late = tensors(out.shape)[0].mul(16).round().div(16).to(out), torch.zeros_like(out)
        torch.cuda._sleep(50_000_000)
        gradients = torch.autograd.grad(out, leaves, late.copy_(dout))
    torch.cuda.synchronize()
    assert_near(gradients, expected[1:], torch.bfloat16)
