"""`fmha_native.torch.attention` and `.merge`: every option arrives, under every transform."""

import inspect
import io
from functools import partial

import numpy as np
import pytest
from support.attention.cases import arguments

import fmha_native as fm

torch = pytest.importorskip("torch")

import fmha_native.torch as ft  # noqa: E402

from ..option_cases import CASES, WITH_GRADIENTS  # noqa: E402
from .helpers import as_tensors, assert_same, tensors  # noqa: E402


def torch_call(case):
    return as_tensors(arguments(case)) | ({"out_dtype": torch.float32} if case.wide_out else {})


@pytest.mark.parametrize("name", ["attention", "merge", "append"])
def test_it_has_the_same_options_and_defaults(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters for module in (ft, fm))
    absent = {"out", "stream"} | ({"device", "kernel"} if name == "merge" else set())
    assert {x: (p.kind, p.default) for x, p in ours.items()} == {
        x: (p.kind, p.default) for x, p in theirs.items() if x not in absent
    }


@pytest.mark.parametrize("form", [int, torch.tensor])
def test_one_length_for_every_sequence(form):
    q = torch.randn(3, 2, 4, 9, 8, requires_grad=True)

    def results(length):
        def attend(x):
            return ft.attention(x, x, x, q_eff_lens=length, kv_eff_lens=length)

        compiled = torch.compile(attend, backend="aot_eager", fullgraph=True)
        outs = attend(q[0]), compiled(q[1]), torch.vmap(attend)(q)
        return outs, torch.autograd.grad(sum(out.sum() for out in outs), q)

    torch.testing.assert_close(results(form(5)), results([5, 5]))


def test_the_cases_give_every_option():
    given = {x for case in CASES.values() for x in arguments(case)} | {"device", "kernel"}
    assert given == set(inspect.signature(ft.attention).parameters)


@pytest.mark.parametrize("name", CASES)
def test_the_same_bits_as_with_numpy(name):
    expected = as_tensors(fm.attention(**arguments(CASES[name])))
    call = torch_call(CASES[name])
    assert_same(ft.attention(**call), expected)
    alone = fm.attention(**arguments(CASES[name].but(lse=False)))
    assert_same(ft.attention(**call | {"return_lse": False}), as_tensors(alone))
    on_meta = {x: y.to("meta") if isinstance(y, torch.Tensor) else y for x, y in call.items()}
    assert [(x.shape, x.dtype) for x in ft.attention(**on_meta)] == [
        (x.shape, x.dtype) for x in expected
    ]


@pytest.mark.parametrize("name", WITH_GRADIENTS)
def test_gradients_through_both_results(name):
    call = torch_call(CASES[name])
    wrt = [x for x in fm.Gradients._fields if x in call]
    leaves = {x: call[x].clone().requires_grad_() for x in wrt}
    out, lse = ft.attention(**call | leaves)
    dout, dlse = (tensors(x.shape, dtype=x.dtype)[0] for x in (out, lse))
    del call["return_lse"]
    results = {"out": out.detach(), "lse": lse.detach()}
    expected = fm.attention_backward(dout, **call, **results, dlse=dlse, wrt=wrt)
    actual = torch.autograd.grad((out, lse), list(leaves.values()), (dout, dlse))
    assert_same(actual, [getattr(expected, x) for x in wrt])


def test_a_kernel_and_a_device_may_be_named():
    q, k, v = (x.requires_grad_() for x in tensors(*[(2, 9, 8)] * 3))
    name = fm.explain(*(x.detach() for x in (q, k, v))).kernel.name
    ft.attention(q, k, v, kernel=name, device="cpu").sum().backward()
    with pytest.raises(ValueError, match="no_such"):
        ft.attention(q, k, v, kernel="no_such")
    with pytest.raises(ValueError, match="no_such"):
        ft.attention(q, k, v, device="no_such")


def test_lists_and_numpy_arrays_serve_as_options(device):
    q, k, v = tensors(*[(2, 2, 6, 8)] * 3, device=device)
    mask = np.broadcast_to(np.arange(6)[::-1] > 0, (6, 6))
    options = {"kv_eff_lens": [6, 4], "mask": mask, "alibi_slopes": (0.3, 1.0), "q_offset": [1, 0]}
    assert_same(ft.attention(q, k, v, **options), fm.attention(q, k, v, **options))


def test_a_list_of_scales_is_float32():
    call = torch_call(CASES["int8"]) | {"v_scale": [[[0.1]], [[0.3]]]}
    assert_same(ft.attention(**call), fm.attention(**call))


def test_tensors_in_a_list_keep_their_gradients():
    *arrays, sinks = tensors(*[(2, 5, 8)] * 3, (2,))

    def gradient(form):
        return torch.func.grad(lambda x: ft.attention(*arrays, sinks=form(x)).sum())(sinks)

    assert_same(gradient(list), gradient(torch.clone))


def test_dropout_without_a_seed_draws_from_torch(device):
    run = partial(ft.attention, *tensors(*[(2, 30, 8)] * 3, device=device), dropout=0.5)
    torch.manual_seed(3)
    first, second = run(), run()
    torch.manual_seed(3)
    assert_same(run(), first)
    assert not torch.equal(first, second)


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"alibi_slopes": torch.ones(2, requires_grad=True)}, NotImplementedError, "alibi_slopes"),
        ({"scale": torch.ones((), requires_grad=True)}, NotImplementedError, "scale asks for"),
        ({"window": 3}, TypeError, r"expected \(left, right\)"),
        ({"out_dtype": "float32"}, TypeError, "expected a torch.dtype"),
        ({"dropout": -0.1}, ValueError, "dropout is -0.1"),
        ({"dropout": 0.1, "seed": 2**64}, ValueError, "fit in 64 bits"),
        ({"v": torch.ones(2, 5, 0).double(), "return_lse": True}, ValueError, "head dim"),
        ({"q": torch.ones(2, 0, 4).double(), "return_lse": True}, ValueError, "head dim"),
        ({"kv_eff_lens": [9]}, ValueError, r"kv_eff_lens\[0\] is 9"),
        ({"k": np.ones((2, 5, 8))}, TypeError, "k is of type ndarray"),
    ],
)
def test_errors_name_the_cause(options, kind, words):
    with pytest.raises(kind, match=words):
        ft.attention(**dict(zip("qkv", tensors(*[(2, 5, 8)] * 3), strict=True)) | options)


def test_pages_have_no_gradients_and_say_so():
    call = torch_call(CASES["paged"])
    out, _ = ft.attention(**call | {"q": call["q"].requires_grad_()})
    with pytest.raises(ValueError, match="page_table has no backward pass"):
        out.sum().backward()


def in_shards(q, k, v, lengths, layout="bhsd"):
    """Causal attention over two halves of the keys. Some rows see only one."""
    axis = -3 if layout == "bshd" and q.ndim > 2 else -2
    half = k.shape[axis] // 2
    parts = [
        ft.attention(
            q,
            k.narrow(axis, start, half),
            v.narrow(axis, start, half),
            q_offset=-start,
            kv_eff_lens=(lengths - start).clamp(0, half),
            causal=True,
            window=(half, None),
            layout=layout,
            return_lse=True,
        )
        for start in (0, half)
    ]
    return ft.merge([x[0] for x in parts], [x[1] for x in parts], layout=layout)


def whole(q, k, v, lengths, layout="bhsd"):
    half = k.shape[-3 if layout == "bshd" and q.ndim > 2 else -2] // 2
    options = {"causal": True, "window": (half, None), "align": "top_left", "layout": layout}
    return ft.attention(q, k, v, kv_eff_lens=lengths, **options, return_lse=True)


def results_and_gradients(function, q, k, v, *more):
    leaves = [x.detach().requires_grad_() for x in (q, k, v)]
    out, lse = function(*leaves, *more)
    loss = out.sin().sum() + lse.masked_fill(lse == -torch.inf, 0).cos().sum()
    return out, lse, *torch.autograd.grad(loss, leaves)


@pytest.mark.parametrize("layout", ["bhsd", "bshd"])
def test_merged_shards_have_the_gradients_of_the_whole(device, layout):
    arrays = *tensors(*[(3, 6, 6, 8)] * 3, device=device), torch.tensor([6, 2, 0]), layout
    torch.testing.assert_close(
        results_and_gradients(in_shards, *arrays), results_and_gradients(whole, *arrays)
    )


def test_an_ignored_part_may_hold_anything():
    outs, lses = tensors((2, 4), (2, 4)), tensors((2,), (2,))
    outs[1][0], lses[1][0] = torch.nan, -torch.inf
    leaves = [x.requires_grad_() for x in outs + lses]
    gradients = torch.autograd.grad(sum(x.sum() for x in ft.merge(outs, lses)), leaves)
    assert [x[0].unique().tolist() for x in gradients] == [[1], [0], [1], [0]]


@pytest.mark.parametrize(
    ("shape", "layout"), [((2, 3, 6, 4), "bhsd"), ((6, 3, 4), "bshd"), ((6, 4), "bshd")], ids=str
)
def test_vmap_of_gradients_equals_a_loop(shape, layout):
    q, k, v = tensors((3, *shape), shape, (3, *shape))
    lengths = torch.tensor([[6, 1], [3, 5], [2, 6]])[:, : 2 if len(shape) == 4 else 1]

    @torch.func.grad
    def gradient(q, v, lengths):
        return sum(x.nan_to_num(neginf=0).sin().sum() for x in in_shards(q, k, v, lengths, layout))

    expected = torch.stack(list(map(gradient, q, v, lengths)))
    torch.testing.assert_close(torch.vmap(gradient)(q, v, lengths), expected)


def test_one_graph_for_all_lengths():
    torch.compiler.reset()
    compiled = torch.compile(in_shards, backend="aot_eager", fullgraph=True, dynamic=True)
    for stance, keys in ("default", 6), ("fail_on_recompile", 10):
        arrays = *tensors(*[(2, 3, keys, 8)] * 3), torch.tensor([keys, 4])
        with torch.compiler.set_stance(stance):
            actual = results_and_gradients(compiled, *arrays)
        torch.testing.assert_close(actual, results_and_gradients(whole, *arrays))


def test_every_form_of_option_compiles():
    calls = [torch_call(case) | {"return_lse": False} for case in CASES.values()]
    calls[0] |= {"kv_eff_lens": [20, 13], "key_ranges": fm.masks.left_padding([1, 2])}
    torch.compiler.reset()
    run = lambda: [ft.attention(**call) for call in calls]  # noqa: E731
    assert_same(torch.compile(run, backend="aot_eager", fullgraph=True)(), run())


def test_an_exported_program_is_saved_and_takes_other_lengths():
    class Model(torch.nn.Module):
        def forward(self, q, lengths):
            return in_shards(q, q, q, lengths)

    length, file = 2 * torch.export.Dim("half", min=2), io.BytesIO()
    example = *tensors((2, 3, 6, 8)), torch.tensor([6, 4])
    torch.export.save(
        torch.export.export(Model(), example, dynamic_shapes=({2: length}, None)), file
    )
    (q,), lengths = tensors((2, 3, 12, 8)), torch.tensor([5, 12])
    torch.testing.assert_close(
        torch.export.load(file).module()(q, lengths), whole(q, q, q, lengths)
    )
