"""Each way of asking for a derivative gives the right one or raises. None gives zeros."""

from functools import partial

import pytest

torch = pytest.importorskip("torch")

from torch import func  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402

import fmha_native as fm  # noqa: E402
from fmha_native.torch import scaled_dot_product_attention as sdpa  # noqa: E402
from fmha_native.torch._attend import attend  # noqa: E402

from .helpers import TORCH_SDPA, assert_near, tensors, with_gradients  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop")

(X,) = tensors((2, 4, 4, 4))
ONE = torch.ones(()).double()


def plain(q, k, v, bias=0, sinks=None):
    scores = q @ k.mT / 2 + bias
    if sinks is not None:
        scores = torch.cat([scores, sinks[:, None, None].expand(*scores.shape[:-1], 1)], -1)
    return scores.softmax(-1)[..., : k.shape[-2]] @ v


def operator(q):
    options = None, None, None, False, None, None, "top_left", "bhsd"
    return torch.ops.fmha_native._attention(q, X, X, *options)


def backward(f, x):
    return with_gradients(f, x)[1]


def dual(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, x + 1))).tangent


def grad(f, x):
    return func.grad(lambda x: f(x).square().sum())(x)


def jvp(f, x):
    return func.jvp(f, (x,), (x,))[1]


def vjp(f, x):
    out, pull_back = func.vjp(f, x)
    return pull_back(out)[0]


def vmapped(f):
    return lambda x: torch.vmap(f, in_dims=1)(torch.stack([x, 2 * x], 1))


def twice_backward(f, x):
    x = x.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(f(x).sum(), x, create_graph=True)
    (gradient * x).sum().backward()


FIRST = {
    "backward": backward,
    "grad": grad,
    "vjp": vjp,
    "jacrev": lambda f, x: func.jacrev(lambda x: f(x).flatten()[::29])(x),
    "vmap of grad": lambda f, x: vmapped(lambda x: grad(f, x))(x),
    "outer grad": lambda f, x: grad(lambda x: grad(lambda y: f(x * 1) * y, ONE), x),
    "outer backward": lambda f, x: backward(lambda x: grad(lambda y: f(x * 1) * y, ONE), x),
}
FORWARD = {
    "dual": dual,
    "jvp": jvp,
    "jacfwd": lambda f, x: func.jacfwd(f)(x),
    "hessian": lambda f, x: func.hessian(f)(x),
    "outer jvp": lambda f, x: jvp(lambda x: jvp(lambda y: f(x * 1) * y, ONE), x),
    "jvp of grad": lambda f, x: jvp(lambda x: grad(f, x), x),
    "jvp of the backward pass": lambda f, x: jvp(lambda d: func.vjp(f, x)[1](d)[0], f(x)),
}
SECOND = {
    "twice backward": twice_backward,
    "grad of grad": lambda f, x: grad(lambda x: grad(f, x), x),
    "backward of grad": lambda f, x: backward(lambda x: grad(f, x), x),
    "grad of the backward pass": lambda f, x: grad(lambda d: func.vjp(f, x)[1](d)[0], f(x)),
}
# Ours, and the same in torch's elementary operators.
THROUGH = {
    "query": (lambda x: sdpa(x, X, X), lambda x: plain(x, X, X)),
    "key": (lambda x: sdpa(X, x, X, X[0]), lambda x: plain(X, x, X, X[0])),
    "value": (lambda x: sdpa(X, X, x), lambda x: plain(X, X, x)),
    "mask": (lambda x: sdpa(X, X, X, x[0, 0]), lambda x: plain(X, X, X, x[0, 0])),
    "bias": (lambda x: attend(X, X, X, X, False, bias=x), lambda x: plain(X, X, X, X + x)),
    "sinks": (
        lambda x: attend(X, X, X, None, False, sinks=x[0, 0, 0]),
        lambda x: plain(X, X, X, sinks=x[0, 0, 0]),
    ),
    "operator": (operator, lambda x: plain(x, X, X)),
}
NUMBERS = {
    "scale": lambda x: sdpa(X, X, X, scale=x.sum()),
    "dropout_p": lambda x: sdpa(X, X, X, dropout_p=x.sum() * 0),
    "softcap": lambda x: attend(X, X, X, None, False, softcap=x.max()),
}
QUERY, PLAIN_QUERY = THROUGH["query"]


def refused(words="no forward-mode derivatives"):
    return pytest.raises(NotImplementedError, match=words)


@pytest.mark.parametrize("argument", THROUGH)
@pytest.mark.parametrize("way", FIRST)
def test_first_derivatives_are_right(way, argument):
    for wrap in (lambda f: f), vmapped:
        ours, theirs = (FIRST[way](wrap(f), X) for f in THROUGH[argument])
        assert theirs.any()
        torch.testing.assert_close(ours, theirs, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("argument", THROUGH)
@pytest.mark.parametrize("way", FORWARD | SECOND)
def test_other_derivatives_are_refused(way, argument):
    for function in THROUGH[argument][0], vmapped(THROUGH[argument][0]):
        with refused("no second derivatives") if way in SECOND else refused():
            (FORWARD | SECOND)[way](function, X)


@pytest.mark.parametrize("name", NUMBERS)
@pytest.mark.parametrize("way", [*FIRST, "dual", "jvp", "outer jvp"])
def test_a_number_has_no_derivative(way, name):
    for function in NUMBERS[name], vmapped(NUMBERS[name]):
        with refused(f"{name} asks for gradients") if way in FIRST else refused():
            (FIRST | FORWARD)[way](function, X)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_transforms_work_where_gradients_were_off(mode):
    with mode():
        if not grad(torch.sin, X).any():
            pytest.skip("this torch takes no derivative there, even of its own operators")
        torch.testing.assert_close(grad(vmapped(QUERY), X), grad(vmapped(PLAIN_QUERY), X))
        with refused():
            jvp(vmapped(QUERY), X)


@pytest.mark.parametrize("argument", THROUGH)
def test_vmap_over_no_samples(argument):
    function, none = THROUGH[argument][0], X.new_empty(0, *X.shape)
    assert torch.vmap(function)(none).shape == (0, *function(X).shape)
    assert torch.vmap(func.grad(lambda x: function(x).sum()))(none).shape == none.shape


def test_vmap_over_no_samples_stays_in_the_graph():
    none = X.new_empty(0, *X.shape).requires_grad_()
    masks = torch.ones(0, 4, 4, dtype=torch.bool)
    out = torch.vmap(lambda x, mask: sdpa(x, X, X, mask, 0.5), randomness="same")(none, masks)
    assert torch.autograd.grad(out.sum(), none)[0].shape == none.shape


def test_gradients_for_each_sample_take_one_call_of_each_pass(device, monkeypatch):
    def gradients(attend):
        def loss(q, k, v, mask):
            return attend(q, k, v, mask).square().sum()

        return torch.vmap(func.grad(loss, (0, 1, 2)), (0, None, 2, 0))(q, k, v, scores > -1)

    shapes = (3, 2, 2, 5, 8), (2, 2, 7, 8), (2, 2, 3, 7, 6), (3, 5, 7)
    q, k, v, scores = tensors(*shapes, device=device)
    calls = []
    for name in "attention", "attention_backward":
        real = getattr(fm, name)
        monkeypatch.setattr(fm, name, lambda *a, f=real, **k: (calls.append(f), f(*a, **k))[1])
    assert_near(gradients(sdpa), gradients(TORCH_SDPA), torch.float64)
    assert len(calls) == 2


@pytest.mark.parametrize("backend", ["inductor", "aot_eager"])
def test_training_compiles_into_one_graph_for_all_lengths(device, backend):
    def layer(attend, q, k, v, bias):
        return attend(q.transpose(1, 2), k, v, bias, enable_gqa=True).transpose(1, 2)

    torch.compiler.reset()
    compiled = torch.compile(partial(layer, sdpa), backend=backend, fullgraph=True, dynamic=True)
    for stance, rows, keys in ("default", 5, 7), ("fail_on_recompile", 11, 9):
        arguments = tensors((3, rows, 4, 8), *[(3, 2, keys, 8)] * 2, (rows, keys), device=device)
        with torch.compiler.set_stance(stance):
            actual = with_gradients(compiled, *arguments)
        assert_near(actual, with_gradients(partial(layer, TORCH_SDPA), *arguments), torch.float64)


@pytest.mark.parametrize(("way", "whole"), [("backward", False), ("vmap of grad", True)])
def test_first_derivatives_inside_compiled_code(way, whole):
    torch.compiler.reset()
    compiled = torch.compile(lambda x: FIRST[way](QUERY, x), backend="aot_eager", fullgraph=whole)
    torch.testing.assert_close(compiled(X), FIRST[way](PLAIN_QUERY, X))


def test_the_backward_pass_alone_can_be_compiled():
    torch.compiler.reset()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
        actual = backward(QUERY, X)
    torch.testing.assert_close(actual, backward(PLAIN_QUERY, X))


@pytest.mark.parametrize("way", [dual, jvp])
def test_forward_mode_is_refused_inside_and_around_compiled_code(way):
    function = vmapped(QUERY)
    torch.compiler.reset()
    with refused():
        torch.compile(lambda x: way(function, x), backend="aot_eager")(X)
    torch.compiler.reset()
    compiled = torch.compile(function, backend="aot_eager")
    torch.testing.assert_close(compiled(X), function(X))
    with refused():
        way(compiled, X)


def drop_tangents(graph, _):
    """A back end that treats tangents as generated code does."""
    return lambda *inputs: graph(*(forward_ad.unpack_dual(x).primal for x in inputs))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("backend", [drop_tangents, "inductor"])
def test_a_tangent_that_generated_code_would_drop_is_refused(backend, training):
    torch.compiler.reset()
    try:
        dual(torch.compile(lambda x: 2 * x, backend=backend), X)
    except torch._dynamo.exc.BackendCompilerFailed as error:
        pytest.skip(f"torch cannot compile even its own operators here: {error}")
    key = X.clone().requires_grad_(training)
    with refused("may have been given tangents"):
        dual(torch.compile(lambda x: sdpa(2 * x, key, X), backend=backend), X)


def test_an_exported_program_has_gradients():
    class Layer(torch.nn.Module):
        def forward(self, x):
            return sdpa(x, x, x)

    program = torch.export.export(Layer(), (X,)).module()
    torch.testing.assert_close(backward(program, X), backward(lambda x: plain(x, x, x), X))


def test_what_needs_no_derivative_of_ours_still_runs():
    out = sdpa(X, X, X, scale=0.25)
    torch.testing.assert_close(vmapped(lambda x: sdpa(x, X, X, scale=0.25))(X)[0], out)
    torch.testing.assert_close(grad(lambda y: y * sdpa(X, X, X, scale=0.25), X), 2 * X * out**2)
    torch.testing.assert_close(jvp(lambda y: y * sdpa(X, X, X, scale=0.25), X), X * out)
    with torch.no_grad():
        learned = torch.nn.Parameter(torch.tensor(0.25))
        torch.testing.assert_close(sdpa(X, X, X, scale=learned), out)
