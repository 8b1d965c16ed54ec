"""There is no backward pass, so each way of asking for a derivative raises. None gives zeros."""

import pytest

torch = pytest.importorskip("torch")

from torch import func  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402

from fmha_native.torch import scaled_dot_product_attention as sdpa  # noqa: E402
from fmha_native.torch._attend import attend  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop")

X = torch.linspace(-1, 1, 64).reshape(1, 4, 4, 4)
ONE = torch.ones(())


def operator(q):
    options = None, None, None, False, None, None, "top_left", "bhsd"
    return torch.ops.fmha_native._attention(q, X, X, *options)


def dual(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, x + 1))).tangent


def grad(f, x):
    return func.grad(lambda x: f(x).sum())(x)


def jvp(f, x):
    return func.jvp(f, (x,), (x,))[1]


def vmapped(f):
    return lambda x: torch.vmap(f)(torch.stack([x, 2 * x]))


WAYS = {
    "backward": lambda f, x: f(x.clone().requires_grad_()),
    "dual": dual,
    "grad": grad,
    "jvp": jvp,
    "vjp": func.vjp,
    "jacrev": lambda f, x: func.jacrev(f)(x),
    "jacfwd": lambda f, x: func.jacfwd(f)(x),
    "hessian": lambda f, x: func.hessian(f)(x),
    "vmap of grad": lambda f, x: vmapped(lambda x: grad(f, x))(x),
    "outer grad": lambda f, x: grad(lambda x: grad(lambda y: f(x * 1) * y, ONE), x),
    "outer jvp": lambda f, x: jvp(lambda x: jvp(lambda y: f(x * 1) * y, ONE), x),
}
THROUGH = {
    "query": lambda x: sdpa(x, X, X),
    "key": lambda x: sdpa(X, x, X),
    "value": lambda x: sdpa(X, X, x),
    "mask": lambda x: sdpa(X, X, X, x),
    "scale": lambda x: sdpa(X, X, X, scale=x.sum()),
    "bias": lambda x: attend(X, X, X, None, False, bias=x),
    "sinks": lambda x: attend(X, X, X, None, False, sinks=x[0, 0, 0]),
    "softcap": lambda x: attend(X, X, X, None, False, softcap=x.max()),
    "operator": operator,
}


def refused():
    return pytest.raises(NotImplementedError, match="asks for gradients")


@pytest.mark.parametrize("argument", THROUGH)
@pytest.mark.parametrize("way", WAYS)
def test_derivatives_are_refused(way, argument):
    for function in THROUGH[argument], vmapped(THROUGH[argument]):
        with refused():
            WAYS[way](function, X)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("way", [grad, jvp])
def test_a_transform_is_refused_where_gradients_were_off(way, mode):
    with mode():
        if not way(torch.sin, X).any():
            pytest.skip("this torch takes no derivative there, even of its own operators")
        with refused():
            way(vmapped(THROUGH["query"]), X)


@pytest.mark.parametrize("way", ["backward", "dual", "grad", "jvp"])
def test_derivatives_are_refused_inside_and_around_compiled_code(way):
    function = vmapped(THROUGH["query"])
    torch.compiler.reset()
    with refused():
        torch.compile(lambda x: WAYS[way](function, x), backend="aot_eager")(X)
    torch.compiler.reset()
    compiled = torch.compile(function, backend="aot_eager")
    torch.testing.assert_close(compiled(X), function(X))
    with refused():
        WAYS[way](compiled, X)


def test_a_tangent_that_generated_code_would_drop_is_refused():
    torch.compiler.reset()
    compiled = torch.compile(lambda x: sdpa(2 * x, X, X))
    with refused():
        dual(compiled, X)


def test_what_needs_no_derivative_of_ours_still_runs():
    out = sdpa(X, X, X, scale=0.25)
    torch.testing.assert_close(vmapped(lambda x: sdpa(x, X, X, scale=0.25))(X)[0], out)
    torch.testing.assert_close(grad(lambda y: y * sdpa(X, X, X, scale=0.25), X), out)
    torch.testing.assert_close(jvp(lambda y: y * sdpa(X, X, X, scale=0.25), X), X * out)
    with torch.no_grad():
        learned = torch.nn.Parameter(torch.tensor(0.25))
        torch.testing.assert_close(sdpa(X, X, X, scale=learned), out)
