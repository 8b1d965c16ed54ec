"""`fm.attention` on torch tensors that are not plain memory, or that torch is watching."""

import pytest

torch = pytest.importorskip("torch")

from torch.autograd import forward_ad  # noqa: E402
from torch.nn.attention.bias import causal_lower_right  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

import fmha_native as fm  # noqa: E402
from fmha_native.torch import scaled_dot_product_attention  # noqa: E402


def attend(x):
    return fm.attention(x, x, x)


@pytest.mark.parametrize("first_row", [0, 3000])
def test_freed_storage_is_refused(first_row):
    x = torch.ones(4096, 8)[first_row:]
    x.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match=r"q .*no memory"):
        attend(x)


def test_stand_in_tensors_are_refused():
    with torch._subclasses.FakeTensorMode(), pytest.raises(TypeError, match="q cannot be used"):
        attend(torch.empty(6, 8))
    with pytest.raises(TypeError, match="q cannot be used"):
        torch.func.functionalize(attend)(torch.ones(6, 8))


def test_an_empty_tensor_needs_no_memory():
    assert attend(torch.ones(0, 8)).shape == (0, 8)


@pytest.mark.filterwarnings("ignore")
def test_only_the_operator_can_be_traced():
    x, y = torch.randn(2, 1, 2, 6, 8)
    for call in attend, lambda x: fm.attention(x, x, x, out=torch.empty_like(x)):
        with pytest.raises(TypeError, match="trace cannot record"):
            torch.jit.trace(call, x)
    traced = torch.jit.trace(lambda x: scaled_dot_product_attention(x, x, x), x)
    torch.testing.assert_close(traced(y), attend(y))


def test_autograd_notices_that_out_was_written():
    x, out, weight = torch.randn(6, 8), torch.ones(6, 8), torch.ones(8, requires_grad=True)
    loss = (weight * out).sum()
    fm.attention(x, x, x, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        assert torch.equal(fm.attention(x, x, x, out=torch.empty(6, 8)), out)


def test_a_causal_bias_of_other_lengths_is_refused():
    q, k = torch.ones(6, 8), torch.ones(9, 8)
    with pytest.raises(ValueError, match=r"\(3, 3\); expected \(6, 9\)"):
        scaled_dot_product_attention(q, k, k, causal_lower_right(3, 3))


X = torch.linspace(-1, 1, 48).reshape(6, 8)
ONE = torch.tensor(1.0)
# Each takes one tensor, shaped as the one beside it, to where it would lose its derivative.
USES = {
    "q": (X, lambda t: fm.attention(t, X, X)),
    "k": (X, lambda t: fm.attention(X, t, X)),
    "v": (X, lambda t: fm.plan(X, X, X)(X, X, t)),
    "out": (X.clone(), lambda t: fm.attention(X, X, X, out=t)),
    "bias": (X[:, :6], lambda t: fm.attention(X, X, X, bias=t)),
    "alibi_slopes": (ONE[None], lambda t: fm.attention(X, X, X, alibi_slopes=t)),
    "sinks": (ONE, lambda t: fm.attention(X, X, X, sinks=[t])),
    "scale": (ONE, lambda t: fm.attention(X, X, X, scale=t)),
    "softcap": (ONE, lambda t: fm.plan(X, X, X, softcap=t)(X, X, X)),
    "a": (X, lambda t: fm.matmul(t, X.T)),
    "b": (X.T, lambda t: fm.matmul(X, list(t))),
}


def with_tangent(use, x):
    with forward_ad.dual_level(), torch.no_grad():
        return use(forward_ad.make_dual(x, torch.ones_like(x)))


def beneath_another_gradient(use, x):
    inner = torch.func.grad(lambda y, x: y * use(x * 1).sum())
    return torch.func.grad(lambda x: inner(ONE, x))(x)


DERIVATIVES = {
    "requires_grad": lambda use, x: use(x.clone().requires_grad_()),
    "dual": with_tangent,
    "jvp": lambda use, x: torch.func.jvp(use, (x,), (torch.ones_like(x),)),
    "grad": lambda use, x: torch.func.grad(lambda x: use(x).sum())(x),
    "grad of vmap": lambda use, x: torch.func.grad(lambda x: torch.vmap(use)(x).sum())(x[None]),
    "grad of grad": beneath_another_gradient,
}


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("derivative", DERIVATIVES)
@pytest.mark.parametrize("name", USES)
def test_a_derivative_is_refused(name, derivative):
    x, use = USES[name]
    with pytest.raises(TypeError, match=rf"^{name} cannot be used.* no (backward|forward)"):
        DERIVATIVES[derivative](use, x)


@pytest.mark.parametrize("name", USES)
def test_tensors_are_taken_where_no_derivative_is_wanted(name):
    x, use = USES[name]
    expected = use(x.clone())
    with torch.no_grad():
        assert torch.equal(use(x.clone().requires_grad_()), expected)
    for mode in torch.enable_grad, torch.inference_mode:
        with forward_ad.dual_level(), mode():
            assert torch.equal(use(x.clone()), expected)


def test_the_operator_runs_beside_dual_tensors():
    with forward_ad.dual_level():
        assert torch.equal(scaled_dot_product_attention(X, X, X), attend(X))


@pytest.mark.parametrize("derivative", DERIVATIVES)
@pytest.mark.parametrize("wrap", [lambda t: t, list], ids=["tensor", "list"])
def test_to_device_refuses_a_derivative(wrap, derivative):
    with pytest.raises(TypeError, match=r"^array cannot be used.* no (backward|forward)"):
        DERIVATIVES[derivative](lambda t: fm.to_device(wrap(t), "cuda"), X)


class Dispatched(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        NOTICED.append(str(function))
        return function(*arguments, **options or {})


class Called(torch.overrides.TorchFunctionMode):
    __torch_function__ = Dispatched.__torch_dispatch__


NOTICED = []


@pytest.mark.parametrize("watcher", [Dispatched, Called, torch.profiler.profile])
def test_whatever_watches_sees_the_operator(watcher):
    NOTICED.clear()
    with watcher() as watching:
        scaled_dot_product_attention(X, X, X)
    names = [x.name for x in watching.events()] if hasattr(watching, "events") else NOTICED
    assert any("fmha_native" in name for name in names)


def test_a_lazy_negation_is_applied():
    x = X[None, None]
    assert torch.equal(scaled_dot_product_attention(x, x, torch._neg_view(x)), -attend(x))
