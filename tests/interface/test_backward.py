"""What the layers above the backward kernels do with arguments. Conformance has the values."""

import re
import weakref

import numpy as np
import pytest

import fmha_native as fm

from .helpers import backward_operands, normal, operands

TERMS = {"bias": normal(4, 1, 8), "sinks": normal(4)}
ALL = fm.Gradients._fields


def assert_right(gradients, call):
    expected = fm.reference.attention_backward(**call | {"into": None})
    for actual, wanted in zip(gradients, expected, strict=True):
        assert (actual is None) == (wanted is None)
        if wanted is not None:
            assert actual.shape == wanted.shape
            np.testing.assert_allclose(np.asarray(actual), wanted, atol=2e-5)


BAD_CALLS = [
    (TypeError, {"dout": None}, "dout is None; expected an array"),
    (TypeError, {"lse": None}, "lse is None; expected an array"),
    (TypeError, {"dout": np.ones((2, 4, 5, 12))}, "dout is float64; expected float32, as"),
    (TypeError, {"out": np.ones((2, 4, 5, 12), "f2")}, "out is float16; expected float32, as"),
    (TypeError, {"lse": np.ones((2, 4, 5))}, "lse is float64; expected float32, as"),
    (TypeError, {"dlse": np.ones((2, 4, 5), "f2")}, "dlse is float16; expected float32 or"),
    (TypeError, {"k": np.ones((2, 2, 8, 16), "f2")}, "k is float16 but q is float32"),
    (TypeError, {"wrt": None}, "wrt is None; expected names"),
    (TypeError, {"into": [normal(2, 4, 5, 16)]}, "into is a list; expected a dict"),
    (TypeError, {"into": {"k": [1.0]}}, "dk is a list; expected an array"),
    (TypeError, {"into": {"k": np.ones((2, 2, 8, 16))}}, "dk is float64; expected float32"),
    (TypeError, {"deterministic": "yes"}, "deterministic is 'yes'; expected True or False"),
    (TypeError, {"return_lse": True}, "return_lse"),
    (ValueError, {"dout": normal(2, 4, 5, 16)}, "dout has shape (2, 4, 5, 16); expected (2, 4, 5,"),
    (ValueError, {"out": normal(4, 5, 12)}, "out has shape (4, 5, 12); expected (2, 4, 5, 12)"),
    (ValueError, {"lse": normal(2, 5, 4)}, "lse has shape (2, 5, 4); expected (2, 4, 5)"),
    (ValueError, {"dlse": normal(2, 4, 1)}, "dlse has shape (2, 4, 1); expected (2, 4, 5)"),
    (ValueError, {"wrt": "qkv"}, "wrt names 'qkv'; expected any of q, k, v, bias, sinks"),
    (ValueError, {"wrt": ["q", "mask"]}, "wrt names 'mask'"),
    (ValueError, {"wrt": ["q", "bias"]}, "wrt names bias, which was not given"),
    (ValueError, {"wrt": ["q", "sinks"]}, "wrt names sinks, which was not given"),
    (ValueError, {"wrt": "k"}, "into names q, which wrt does not"),
    (ValueError, {"into": {"dk": normal(2, 2, 8, 16)}}, "into names 'dk'; expected any of q,"),
    (ValueError, {"into": {"k": normal(2, 4, 8, 16)}}, "dk has shape (2, 4, 8, 16); expected"),
    (ValueError, {"into": {"v": np.broadcast_to(np.float32(0), (2, 2, 8, 12))}}, "dv is read-only"),
    (
        ValueError,
        TERMS | {"wrt": ALL, "into": {"bias": normal(2, 4, 5, 8)}},
        "dbias has shape (2, 4, 5, 8); expected (4, 1, 8)",
    ),
    (ValueError, {"page_table": [[0], [1]], "kv_eff_lens": [8, 8]}, "page_table has no backward"),
    (ValueError, {"kv_eff_lens": [8, 9]}, "kv_eff_lens[1] is 9; expected 0 to 8"),
    (ValueError, {"mask": np.full(8, -1)}, "mask"),
    (ValueError, {"dropout": 0.1}, "dropout needs a seed"),
]


@pytest.mark.parametrize(("error", "changes", "words"), BAD_CALLS, ids=[x[2] for x in BAD_CALLS])
def test_bad_argument_is_named_before_any_write(error, changes, words):
    dq = np.full((2, 4, 5, 16), 7, np.float32)
    into = changes.get("into", {})
    call = backward_operands() | changes
    call["into"] = {"q": dq} | into if isinstance(into, dict) else into
    for function in (
        fm.attention_backward,
        fm.attention_backward.explain,
        fm.attention_backward.plan,
    ):
        with pytest.raises(error, match=re.escape(words)):
            function(**call)
    assert (dq == 7).all()


@pytest.mark.parametrize("name", ALL)
def test_a_gradient_may_not_overwrite_its_argument(name):
    call = backward_operands(**TERMS)
    with pytest.raises(ValueError, match=f"d{name} overlaps {name}; expected memory that no input"):
        fm.attention_backward(**call, wrt=ALL, into={name: call[name]})


def test_gradients_may_interleave_but_not_overlap():
    call = backward_operands()
    packed = np.empty((2, 2, 8, 28), np.float32)
    with pytest.raises(ValueError, match="dv overlaps dk; expected memory that no other result"):
        fm.attention_backward(**call, into={"k": packed[..., :16], "v": packed[..., 15:27]})
    into = {"q": None, "k": packed[..., :16], "v": packed[..., 16:]}
    gradients = fm.attention_backward(**call, into=into)
    assert (gradients.k is into["k"], gradients.v is into["v"]) == (True, True)
    assert_right(gradients, call)


@pytest.mark.parametrize("wrt", [(), "v", ["sinks", "q", "q"], {"bias": 1}, ALL], ids=str)
def test_wrt_is_a_name_or_any_collection_of_names(wrt):
    call = backward_operands(**TERMS) | {"wrt": wrt}
    assert_right(fm.attention_backward(**call), call)


@pytest.mark.parametrize(
    "terms",
    [
        {"bias": np.float32(1)},
        {"bias": [0, 1, 2, 3, 4, 5, 6, 7]},
        {"bias": np.broadcast_to(normal(8), (2, 4, 5, 8))},
        {"bias": normal(5, 8).astype(">f4")},
        {"sinks": [1, 2, 3, 4]},
    ],
    ids=["scalar", "list", "broadcast by its strides", "byte-swapped", "integers"],
)
def test_a_gradient_has_the_shape_that_its_argument_was_given(terms):
    call = backward_operands(**terms) | {"wrt": list(terms), "dlse": normal(2, 4, 5)}
    assert_right(fm.attention_backward(**call), call)


def test_a_byte_swapped_gradient_is_a_named_copy():
    call = backward_operands() | {"into": {"k": np.empty((2, 2, 8, 16), ">f4")}}
    assert fm.attention_backward.explain(**call).copies == ["dk"]
    assert fm.attention_backward(**call).k is call["into"]["k"]
    assert_right(fm.attention_backward(**call), call)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_lists_take_the_dtype_that_they_need(dtype):
    call = backward_operands(dtype)
    listed = call | {name: call[name].tolist() for name in ("dout", "lse")}
    np.testing.assert_equal(fm.attention_backward(**listed), fm.attention_backward(**call))


def test_the_gradients_are_of_q_s_kind():
    torch = pytest.importorskip("torch")
    call = backward_operands(**TERMS) | {"wrt": ALL}
    gradients = fm.attention_backward(**call | {"q": torch.from_numpy(call["q"])})
    assert {type(gradient) for gradient in gradients} == {torch.Tensor}
    assert_right(gradients, call)


def test_a_plan_takes_every_array_anew_and_keeps_none():
    def arrays(seed, lengths):
        options = {"seed": np.array([seed, 0]), "kv_eff_lens": np.array(lengths)}
        call = backward_operands(**options, dropout=0.5, bias=normal(8, seed=seed))
        return {name: x for name, x in call.items() if name != "dropout"}

    fixed, first = {"dropout": 0.5, "wrt": ("k", "bias")}, arrays(1, [8, 8])
    references = [weakref.ref(x) for x in first.values()]
    plan = fm.attention_backward.plan(**first, **fixed)
    del first
    assert not any(reference() is not None for reference in references)
    second, into = arrays(2, [3, 6]), {"bias": np.empty(8, np.float32)}
    gradients = plan(**second, into=into)
    assert gradients.bias is into["bias"]
    assert_right(gradients, second | fixed)
    with pytest.raises(ValueError, match="dq was given, but the call has no such result"):
        plan(**second, into={"q": np.empty_like(second["q"])})
    with pytest.raises(ValueError, match="dlse was given, but the plan was made without it"):
        plan(**second, dlse=second["lse"])


class TestSeeds:
    def attend(self, seed):
        return fm.attention(**operands(), dropout=0.5, seed=seed)

    def test_every_form_gives_one_mask(self):
        pair = np.array([-5, 7, 0])[::2]
        for seed in -5, np.int64(-5), np.array(-5), [-5, 0], pair, pair.astype(">u8"):
            np.testing.assert_array_equal(self.attend(seed), self.attend(2**64 - 5))

    def test_a_pair_on_the_host_is_no_copy(self):
        assert fm.explain(**operands(), dropout=0.5, seed=np.array([1, 2])).copies == []

    def test_a_plan_fixes_numbers_and_takes_an_array_anew(self):
        call = operands()
        plan = fm.plan(**call, dropout=0.5, seed=np.array([1, 2]))
        np.testing.assert_array_equal(plan(**call, seed=np.array([3, 4])), self.attend((3, 4)))
        plan = fm.plan(**call, dropout=0.5, seed=3)
        np.testing.assert_array_equal(plan(**call), self.attend(3))
        with pytest.raises(ValueError, match="plan with an array to change it between calls"):
            plan(**call, seed=np.array([3, 4]))
