"""`fmha_native.torch.append`: the same writes as with NumPy, which torch knows of."""

import pytest

import fmha_native as fm
from fmha_native._check.cases.append import Case, arguments

torch = pytest.importorskip("torch")

import fmha_native.torch as ft  # noqa: E402

from .helpers import as_tensors, assert_same, tensors  # noqa: E402

BASE = Case((2, 2), (1, 3), capacity=6, heads=(2, 1), dims=(6, 2), dtype="float64", rotary=4)
PACKED = BASE.but(lengths=(2, 0, 1), at=(1, 0, 5), packed=True, margins=(1, 1), layout="bshd")
WITH_GRADIENTS = {
    "batch": BASE,
    "plain": BASE.but(at=2, rotary=0, heads=(0, 1), dims=(6, 0)),
    "interleaved": BASE.but(interleaved=True, positions=True, layout="bshd"),
    "packed": PACKED,
    "packed_pages": PACKED.but(page_size=2),
}
CASES = WITH_GRADIENTS | {
    x: BASE.but(dtype="float32", cache_dtype="int8", scales=x)
    for x in ("number", "head", "written")
}


def appended(function, case, call):
    """The rotated q, and all that is written."""
    call = call | {x: call[x].clone() for x in case.updated}
    return [x for x in (function(**call), *map(call.get, case.updated)) if x is not None]


def with_numpy(case):
    call = arguments(case)
    return [
        as_tensors(x) for x in (fm.append(**call), *map(call.get, case.updated)) if x is not None
    ]


@pytest.mark.parametrize("name", CASES)
def test_the_same_bits_as_with_numpy(name):
    case = CASES[name]
    assert_same(appended(ft.append, case, as_tensors(arguments(case))), with_numpy(case))


@pytest.mark.parametrize("name", WITH_GRADIENTS)
def test_gradients(name):
    """The kernel alone gives the finite differences."""
    case, call = CASES[name], as_tensors(arguments(CASES[name]))
    names = [x for x in ("q", "k", "v", "k_cache", "v_cache") if call.get(x) is not None]

    def run(*arrays):
        return appended(ft.append, case, call | dict(zip(names, arrays, strict=True)))

    leaves = [call[x].clone().requires_grad_() for x in names]
    assert_same(run(*leaves), with_numpy(case))
    assert torch.autograd.gradcheck(run, leaves, fast_mode=True)


@pytest.mark.parametrize("tracked", [False, True])
def test_a_bad_position_leaves_the_cache_untouched(tracked):
    call = as_tensors(arguments(BASE))
    before = call["k_cache"].clone()
    with pytest.raises(ValueError, match=r"at\[1\] is 5"):
        ft.append(**call | {"at": [0, 5], "k": call["k"].requires_grad_(tracked)})
    assert_same(call["k_cache"], before)


@pytest.mark.parametrize(("name", "leaf"), [("batch", "cos"), ("head", "k"), ("head", "k_scale")])
def test_what_has_no_gradient_is_refused(name, leaf):
    call = as_tensors(arguments(CASES[name]))
    (call["rotary"][0] if leaf == "cos" else call[leaf]).requires_grad_()
    with pytest.raises(NotImplementedError, match=f"^{leaf}.* asks for gradients"):
        ft.append(**call)


def test_autograd_learns_that_a_saved_cache_has_changed():
    call = as_tensors(arguments(BASE))
    q = call.pop("q").requires_grad_()
    out = ft.attention(q, call["k_cache"], call["v_cache"])
    ft.append(**call)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def step(k_cache, v_cache, q, k, v, at, rotary):
    q = ft.append(k_cache, v_cache, k, v, at=at, q=q, rotary=rotary)
    return ft.attention(q, k_cache, v_cache, kv_eff_lens=at + k.shape[2], causal=True)


def step_arguments(device="cpu", samples=()):
    shapes = *[(2, 1, 9, 8)] * 2, (2, 2, 1, 8), *[(2, 1, 1, 8)] * 2
    arrays = tensors(*((*samples, *x) for x in shapes), (9, 4), (9, 4), device=device)
    return *arrays[:5], torch.tensor([3, 5], device=device), tuple(arrays[5:])


def test_compiled_decode_steps_write_the_caller_s_cache(device):
    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True)
    ours, theirs = step_arguments(device), step_arguments(device)
    for stance in "default", "fail_on_recompile":
        with torch.compiler.set_stance(stance):
            assert_same(compiled(*ours), step(*theirs))
        assert_same(ours[:2], theirs[:2])
        ours[5].add_(1), theirs[5].add_(1)


def test_every_form_compiles():
    calls = {name: as_tensors(arguments(case)) for name, case in CASES.items()}
    torch.compiler.reset()
    run = lambda: [appended(ft.append, CASES[x], call) for x, call in calls.items()]  # noqa: E731
    assert_same(torch.compile(run, backend="aot_eager", fullgraph=True)(), run())


def test_an_exported_step_writes_the_caller_s_cache():
    class Model(torch.nn.Module):
        def forward(self, *arguments):
            return step(*arguments)

    program = torch.export.export(Model(), step_arguments()).run_decompositions().module()
    ours, theirs = step_arguments(), step_arguments()
    assert_same((program(*ours), *ours[:2]), (step(*theirs), *theirs[:2]))


def loss(k_cache, v_cache, *rest):
    return step(k_cache.clone(), v_cache.clone(), *rest).sin().sum()


def test_gradients_of_a_compiled_step():
    def gradients(function):
        *arrays, at, rotary = step_arguments()
        leaves = [x.requires_grad_() for x in arrays]
        return torch.autograd.grad(function(*leaves, at, rotary), leaves)

    torch.compiler.reset()
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(gradients(compiled), gradients(loss))


@pytest.mark.parametrize("function", [step, torch.func.grad(loss, 3)], ids=["step", "gradient"])
def test_vmap_equals_a_loop(function):
    (*ours, at, rotary), (*theirs, _, _) = (
        step_arguments(samples=(3,)),
        step_arguments(samples=(3,)),
    )
    expected = torch.stack([function(*sample, at, rotary) for sample in zip(*theirs, strict=True)])
    actual = torch.vmap(lambda *arrays: function(*arrays, at, rotary))(*ours)
    torch.testing.assert_close((actual, *ours[:2]), (expected, *theirs[:2]))


def test_samples_may_not_share_a_cache():
    k_cache, v_cache, q, k, *rest = step_arguments()
    with pytest.raises(ValueError, match="would write one k_cache"):
        torch.vmap(lambda k: step(k_cache, v_cache, q, k, *rest))(torch.stack([k, k]))
