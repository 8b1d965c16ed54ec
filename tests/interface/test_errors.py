"""Bad arguments: the error's type, its words, and that nothing was written first."""

import pickle
import re

import ml_dtypes
import numpy as np
import pytest

import fmha_native as fm

from .helpers import normal, operands

PACKED = {"q": normal(1, 4, 8, 16), "k": normal(1, 2, 8, 16), "v": normal(1, 2, 8, 12)}
GROUPS = PACKED | {"seqstart_q": [0, 3, 8], "seqstart_k": [0, 2, 8]}
PAGED = {"page_table": [[0, 1], [1, 0]], "kv_eff_lens": [16, 9]}


def wide(*shape):
    return np.broadcast_to(np.float32(0), shape)


TYPE_ERRORS = [
    ({"dropout": True, "seed": 1}, "dropout is True; expected a real number"),
    ({"dropout": 0.1, "seed": 1.0}, "seed is 1.0; expected an integer"),
    ({"dropout": 0.1, "seed": (1, None)}, "seed[1] is None; expected an integer"),
    ({"dropout": 0.1, "seed": np.ones(2, np.int32)}, "seed is int32; expected int64 or uint64"),
    ({"q": None}, "q is None; expected an array"),
    ({"k": "k.npy"}, "k is 'k.npy'; expected an array"),
    ({"q": np.ones((2, 4, 5, 16), np.int32)}, "q is int32; expected float16"),
    ({"q": np.ones((2, 4, 5, 16), np.complex64)}, "q is complex64; expected float16"),
    ({"k": np.ones((2, 2, 8, 16), ml_dtypes.float8_e5m2)}, "v is float32 but k is float8"),
    ({"mask": np.ones(8, ml_dtypes.float8_e4m3fn)}, "mask is float8_e4m3fn; expected booleans"),
    ({"v": np.ones((2, 2, 8, 12), object)}, "v is object"),
    ({"v": normal(2, 2, 8, 12, dtype=np.float16)}, "v is float16 but k is float32"),
    ({"k": np.ma.masked_less(normal(2, 2, 8, 16), 0)}, "k is a masked array"),
    ({"mask": np.ma.masked_array(np.ones(8, bool))}, "mask is a masked array"),
    ({"mask": np.zeros((5, 8))}, "write mask > 0, or pass an additive mask as bias="),
    ({"bias": np.ones((5, 8), bool)}, "bias is bool; expected float16"),
    ({"kv_eff_lens": [2.5, 8]}, "kv_eff_lens is float64; expected integers"),
    ({"q_eff_lens": np.ones(2, bool)}, "q_eff_lens is bool; expected integers"),
    ({"scale": "1"}, "scale is '1'; expected a real number"),
    ({"scale": True}, "scale is True"),
    ({"scale": np.complex64(1)}, "expected a real number"),
    ({"softcap": np.ones(2)}, "softcap is array([1., 1.])"),
    ({"causal": "false"}, "causal is 'false'; expected True or False"),
    ({"causal": 2}, "causal is 2"),
    ({"causal": np.ones((5, 8), bool)}, "expected True or False"),
    ({"window": 4}, "for the last W keys write window=(W - 1, 0)"),
    ({"window": (1.5, 0)}, "window's left side is 1.5; expected an integer"),
    ({"max_seqlen_q": 5.0}, "max_seqlen_q is 5.0"),
    ({"q_offset": 1.5}, "q_offset is 1.5; expected an integer"),
    ({"q_offset": [0.5, 1]}, "q_offset is float64; expected integers"),
    ({"layout": None}, "layout is None; expected 'bhsd' or 'bshd'"),
    ({"device": 0}, "device is 0"),
    ({"kernel": 3}, "kernel is 3"),
    ({"stream": "default"}, "stream is 'default'"),
    ({"out": []}, "out is a list; expected an array"),
    ({"out": np.zeros((2, 4, 5, 12))}, "out is float64; expected float32"),
    ({"kv_eff_lens": True}, "kv_eff_lens is bool; expected integers"),
    ({"kv_eff_lens": 8.0}, "kv_eff_lens is float64; expected integers"),
]

VALUE_ERRORS = [
    ({"q": normal(16)}, "q has shape (16,); expected 2, 3 or 4 axes"),
    ({"q": normal(1, 2, 4, 5, 16)}, "q has 5 axes"),
    ({"q": [[1.0, 2.0], [3.0]]}, "q cannot be made into an array"),
    ({"v": normal(2, 2, 6, 12)}, "v has shape (2, 2, 6, 12) but k has shape (2, 2, 8, 16)"),
    ({"k": normal(2, 2, 8, 15)}, "the same head dim"),
    ({"q": normal(2, 3, 5, 16)}, "a number of heads that divides q's 3, not 2"),
    ({"q": normal(3, 4, 5, 16)}, "the same batch size"),
    ({"v": normal(2, 2, 8, 0)}, "head dim (the last axis) from 1 to 1024"),
    ({"v": wide(2, 2, 8, 1025)}, "head dim (the last axis) from 1 to 1024"),
    ({"q": wide(2, 4, 2**30, 16)}, "no axis longer than 1073741823"),
    ({"scale": float("nan")}, "scale is nan"),
    ({"scale": 3e38}, "scale is 3e+38; expected a number from -1.70141"),
    ({"softcap": 1e-39}, "expected a positive number from 1.17549"),
    ({"scale": 10**400}, "scale is inf"),
    ({"softcap": 0}, "softcap is 0; expected a positive number"),
    ({"window": (-1, 0)}, "write None for an unbounded side"),
    ({"window": (0, -1), "causal": True}, "window's right side is -1"),
    ({"window": (1, 2, 3)}, "expected two sides"),
    ({"align": "left"}, "align is 'left'; expected 'bottom_right' or 'top_left'"),
    ({"q_offset": 0, "align": "top_left"}, "q_offset was given with align='top_left'"),
    ({"q_offset": [1]}, "q_offset has shape (1,); expected (2,)"),
    ({"q_offset": 2**30}, "q_offset is 1073741824; expected -1073741"),
    ({"q_offset": [0, -(2**32)]}, "q_offset[1] is -4294967296; expected -1073741"),
    ({"mask": np.ones((2, 8), bool)}, "write mask[:, None, None, :]"),
    ({"bias": normal(3, 5, 8)}, "does not broadcast to [B, Hq, Sq, Sk] = (2, 4, 5, 8)"),
    ({"mask": [0, 0, 0, 0, 0, 0, 0, -10000]}, "mask holds -10000; expected no negative value"),
    ({"alibi_slopes": [1.0, 2.0]}, "alibi_slopes has shape (2,); expected (4,) or (2, 4)"),
    ({"sinks": normal(2, 4)}, "sinks has shape (2, 4); expected (4,)"),
    ({"kv_eff_lens": [8, -1]}, "kv_eff_lens[1] is -1; expected 0 to 8"),
    ({"kv_eff_lens": np.array([9, 8], np.int32)}, "kv_eff_lens[0] is 9; expected 0 to 8"),
    ({"q_eff_lens": [2**32 + 2, 1]}, "q_eff_lens[0] is 4294967298"),
    ({"q_eff_lens": np.array([1, 2**64 - 1], np.uint64)}, "q_eff_lens[1] is"),
    ({"q_eff_lens": [1, 2**70]}, f"q_eff_lens holds {2**70}"),
    ({"q_eff_lens": [1, 2, 3]}, "q_eff_lens has shape (3,); expected (2,)"),
    ({"kv_eff_lens": 9}, "kv_eff_lens[0] is 9; expected 0 to 8"),
    ({"q_eff_lens": -(2**40)}, "q_eff_lens[0] is -1099511627776"),
    (PACKED | {"seqstart_q": [0, 8], "seqstart_k": 8}, "seqstart_k has shape ()"),
    (PAGED | {"page_table": 1}, "page_table has shape ()"),
    ({"kv_eff_lens": [8, 3], "causal": True}, "pass q_eff_lens"),
    ({"kv_eff_lens": [8, 3], "alibi_slopes": [1, 1, 1, 1]}, "pass q_eff_lens"),
    ({"kv_eff_lens": [8, 3], "window": (100, None)}, "pass q_eff_lens"),
    ({"seqstart_q": [0, 5], "seqstart_k": [0, 8]}, "with seqstart_q expected a batch of 1"),
    (PACKED | {"seqstart_q": [0, 8]}, "seqstart_q needs seqstart_k or page_table"),
    (PACKED | {"seqstart_k": [0, 8]}, "seqstart_k needs seqstart_q"),
    (GROUPS | {"seqstart_q": [0, 5, 3]}, "seqstart_q[2] is 3; expected 5 to 8"),
    (GROUPS | {"seqstart_k": [0, 5, 2**32 + 2]}, "seqstart_k[2] is 4294967298"),
    (GROUPS | {"seqstart_k": [-1, 5, 8]}, "seqstart_k[0] is -1"),
    (GROUPS | {"seqstart_k": [0, 8]}, "as long as seqstart_q"),
    (GROUPS | {"seqstart_q": []}, "seqstart_q has shape (0,)"),
    (GROUPS | {"kv_eff_lens": [3, 6]}, "kv_eff_lens[0] is 3; expected 0 to 2, its slot"),
    (GROUPS | {"max_seqlen_q": 4}, "max_seqlen_q is 4; expected at least 5"),
    (GROUPS | {"mask": np.ones((4, 6), bool)}, "mask has shape (4, 6); expected at least 5 rows"),
    (GROUPS | {"bias": normal(5, 5)}, "bias has shape (5, 5); expected at least 6 keys"),
    ({"page_table": [[0], [1]]}, "page_table needs kv_eff_lens"),
    (PAGED | {"page_table": [0, 1]}, "page_table has shape (2,); expected (2, pages)"),
    (PAGED | {"page_table": [[0, 1], [1, 2]]}, "page_table[1, 1] is 2; expected 0 to 1"),
    (PAGED | {"page_table": [[2**32, 1], [1, 0]]}, "page_table[0, 0] is 4294967296"),
    (PAGED | {"kv_eff_lens": [17, 1]}, "kv_eff_lens[0] is 17; expected 0 to 16"),
    (GROUPS | PAGED, "seqstart_k was given with page_table"),
    ({"out": np.zeros((2, 4, 5, 16), np.float32)}, "expected (2, 4, 5, 12)"),
    ({"out": wide(2, 4, 5, 12)}, "out is read-only"),
    ({"dropout": -0.1, "seed": 1}, "dropout is -0.1; expected 0 to 1"),
    ({"dropout": 10, "seed": 1}, "dropout is 10; expected 0 to 1"),
    ({"dropout": np.nan, "seed": 1}, "dropout is nan; expected 0 to 1"),
    ({"dropout": 0.1}, "dropout needs a seed"),
    ({"dropout": 0.1, "seed": 1, "batch_invariant": True}, "dropout was given with batch_invar"),
    ({"dropout": 0.1, "seed": 2**64}, "expected an integer that fits in 64 bits"),
    ({"dropout": 0.1, "seed": (1, 2, 3)}, "expected an integer, or (seed, offset)"),
    ({"dropout": 0.1, "seed": np.ones(1, int)}, "seed has shape (1,); expected (2,)"),
    ({"device": "gpu"}, "device is 'gpu'; expected 'cpu', 'cuda'"),
    ({"device": "cuda:-1"}, "device is 'cuda:-1'"),
    ({"device": "cuda:0x"}, "device is 'cuda:0x'"),
    ({"kernel": "fastest"}, "kernel is 'fastest'; expected a name from fmha_native.kernels()"),
]

BAD_CALLS = [
    pytest.param(error, changes, words, id=words)
    for error, cases in ((TypeError, TYPE_ERRORS), (ValueError, VALUE_ERRORS))
    for changes, words in cases
]


@pytest.mark.parametrize(("error", "changes", "words"), BAD_CALLS)
def test_bad_argument_is_named_before_any_write(error, changes, words):
    out = np.full((1, 4, 8, 12) if changes.get("q") is PACKED["q"] else (2, 4, 5, 12), 7, "f4")
    for function in (fm.attention, fm.explain, fm.plan):
        with pytest.raises(error, match=re.escape(words)):
            function(**operands() | {"out": out} | changes)
    assert (out == 7).all()


@pytest.mark.parametrize(
    "changes",
    [
        {"kv_eff_lens": [8, 3]},
        {"kv_eff_lens": 6, "q_eff_lens": np.uint8(4), "causal": True},
        GROUPS | {"kv_eff_lens": 2, "q_eff_lens": [1, 5]},
        {"kv_eff_lens": [8, 0], "causal": True},
        {"kv_eff_lens": [8, 3], "causal": True, "align": "top_left"},
        {"kv_eff_lens": [8, 3], "q_eff_lens": [5, 5], "causal": True},
        {"kv_eff_lens": [8, 3], "causal": True, "q_offset": np.array([-2, 1], np.int8)},
        {"q_offset": np.array(-1), "causal": True},
        {"window": (2**70, 2**31)},
        PAGED | {"page_table": [[0, 1], [1, -(2**40)]], "kv_eff_lens": [16, 8]},
        PAGED | {"page_table": [[2**40, 1], [0, 1]], "window": (3, 0)},
        PAGED
        | {
            "page_table": [[-1, -1], [0, 1]],
            "kv_eff_lens": [11, 9],
            "window": (2, 0),
            "q_offset": [13, 4],
        },
        PACKED | {"seqstart_q": [2], "seqstart_k": [0], "kv_eff_lens": []},
        GROUPS | {"mask": np.ones((9, 9), np.int8), "max_seqlen_q": 100},
    ],
    ids=lambda changes: " ".join(changes),
)
def test_near_misses_are_valid(changes):
    call = operands() | changes
    np.testing.assert_allclose(fm.attention(**call), fm.reference.attention(**call), atol=1e-5)


def test_a_plan_takes_a_new_length_for_all_sequences():
    step = fm.plan(**operands(), kv_eff_lens=1)
    for length in 8, 3:
        expected = fm.attention(**operands(), kv_eff_lens=[length] * 2)
        np.testing.assert_array_equal(step(**operands(), kv_eff_lens=length), expected)


def test_the_last_page_is_checked_while_a_window_reaches_its_last_key():
    call = PAGED | {"page_table": [[-1, -1], [0, 1]], "kv_eff_lens": [11, 9], "window": (2, 0)}
    with pytest.raises(ValueError, match=re.escape("page_table[0, 1] is -1")):
        fm.attention(**operands() | call, q_offset=12)


def test_first_page_in_a_window_is_checked():
    with pytest.raises(ValueError, match=re.escape("page_table[0, 0] is 9")):
        fm.attention(**operands() | PAGED | {"page_table": [[9, 1], [0, 1]], "window": (4, 0)})


@pytest.mark.parametrize(
    ("a", "b", "error", "words"),
    [
        (normal(2, 3), normal(4, 5), ValueError, "a has shape (2, 3) and b has shape (4, 5)"),
        (normal(3), normal(3, 5), ValueError, "a has shape (3,) and b has shape (3, 5)"),
        (
            np.ones((2, 2)),
            np.ones((2, 2)),
            TypeError,
            "a is float64; expected float16, bfloat16 or",
        ),
        (normal(2, 2), np.ones((2, 2), "f2"), TypeError, "a is float32 and b is float16"),
    ],
)
def test_bad_matmul(a, b, error, words):
    with pytest.raises(error, match=re.escape(words)):
        fm.matmul(a, b)


def test_unsupported_error_crosses_processes():
    error = pickle.loads(pickle.dumps(fm.UnsupportedError("no", [("kernel", "why")])))
    assert (str(error), error.rejected) == ("no", [("kernel", "why")])
