"""The oracle against values worked out by hand."""

import inspect
from math import exp, log, tanh

import numpy as np
import pytest
from support.attention.cases import Case, arguments, by_sequence

import fmha_native as fm

NAN, INF = np.nan, np.inf


def column(*values):
    return np.array(values, float)[:, None]


def ramp(rows, keys, **options):
    """Each row's output is the mean of its visible j + 1."""
    v = column(*range(1, keys + 1))
    return fm.reference.attention(np.zeros((rows, 1)), 0 * v, v, **options)[:, 0].tolist()


def test_takes_the_options_of_attention():
    def defaults(function):
        return {name: p.default for name, p in inspect.signature(function).parameters.items()}

    assert defaults(fm.reference.attention) == defaults(fm.attention)


def test_default_scale_and_lse():
    q, k = np.ones((1, 4)), np.array([[0.0] * 4, [log(3) / 2] * 4])  # scores 0 and ln 3
    out, lse = fm.reference.attention(q, k, column(0, 4), return_lse=True, device="cuda")
    assert out.tolist() == [[pytest.approx(3)]]
    assert lse.tolist() == [pytest.approx(log(4))]


@pytest.mark.parametrize(
    ("rows", "keys", "options", "expected"),
    [
        (2, 4, {"causal": True}, [2, 2.5]),
        (2, 4, {"causal": True, "align": "top_left"}, [1, 1.5]),
        (3, 1, {"causal": True}, [0, 0, 1]),
        (3, 4, {"causal": True, "q_offset": -1}, [0, 1, 1.5]),
        (3, 4, {"window": (1, 0), "q_offset": [3]}, [3.5, 4, 0]),
        (1, 2, {"alibi_slopes": [log(3)], "q_offset": -40}, [1.25]),
        (1, 4, {"window": (2**30 - 4, 0), "q_offset": 2**30 - 2}, [3.5]),
        (1, 4, {"window": (0, 2**30 - 4), "q_offset": 5 - 2**30}, [1.5]),
        (
            2,
            5,
            {"seqstart_q": [0, 1, 2], "seqstart_k": [0, 2, 5], "q_offset": [0, 1], "causal": True},
            [1, 3.5],
        ),
        (4, 4, {"window": (1, 0)}, [1, 1.5, 2.5, 3.5]),
        (2, 4, {"window": (0, None)}, [3.5, 4]),
        (2, 4, {"window": (1, 1), "causal": True}, [2.5, 3.5]),
        (2, 3, {"mask": [[0, 0, 0], [7, 0, 0]]}, [0, 1]),
        (1, 3, {"bias": [0, log(3), -INF]}, [1.75]),
        (1, 2, {"bias": [np.finfo(float).min] * 2}, [1.5]),
        (1, 3, {"bias": [0, INF, 0]}, [2]),
        (1, 3, {"alibi_slopes": [log(2)]}, [(1 / 4 + 2 / 2 + 3) / 1.75]),
        (1, 2, {"sinks": [log(2)]}, [0.75]),
        (1, 2, {"sinks": [INF]}, [0]),
        (2, 4, {"q_eff_lens": [1], "kv_eff_lens": [3], "causal": True}, [2, 0]),
        (4, 5, {"seqstart_q": [0, 1, 3], "seqstart_k": [0, 2, 5]}, [1.5, 4, 4, 0]),
    ],
)
def test_ramp(rows, keys, options, expected):
    assert ramp(rows, keys, **options) == pytest.approx(expected)


@pytest.mark.parametrize(
    "attention", [fm.reference.attention, fm.attention], ids=["reference", "library"]
)
@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"q_offset": 0, "align": "top_left"}, ValueError),
        ({"q_offset": [0, 0], "align": "top_left"}, ValueError),
        ({"q_offset": 2**30 - 3}, ValueError),
        ({"q_offset": [0, 5 - 2**30]}, ValueError),
        ({"q_offset": 2**70}, ValueError),
        ({"q_offset": [0, 0, 0]}, ValueError),
        ({"q_offset": [[0, 0]]}, ValueError),
        ({"q_offset": 1.0}, TypeError),
        ({"q_offset": True}, TypeError),
        ({"q_offset": np.zeros(2)}, TypeError),
    ],
    ids=str,
)
def test_a_bad_q_offset_is_refused_alike(attention, options, error):
    q, k = np.zeros((2, 1, 3, 8)), np.zeros((2, 1, 5, 8))
    with pytest.raises(error, match="q_offset"):
        attention(q, k, k, causal=True, **options)


def test_order_is_scale_softcap_bias():
    out = fm.reference.attention(
        column(1), column(0, 3), column(0, 1), scale=2, softcap=4, bias=[0, -1.0]
    )
    assert out.item() == pytest.approx(1 / (1 + exp(1 - 4 * tanh(6 / 4))))


def test_query_heads_share_kv_heads_in_runs():
    v = np.array([10.0, 20.0]).reshape(1, 2, 1)  # [position, head, channel]
    out = fm.reference.attention(np.zeros((1, 4, 1)), 0 * v, v, layout="bshd")
    assert out.ravel().tolist() == [10, 10, 20, 20]


def test_only_a_row_inside_its_sequence_keeps_its_sink():
    x = np.full((2, 1), NAN)
    out, lse = fm.reference.attention(
        x, x, x, q_eff_lens=[1], kv_eff_lens=[0], sinks=[3.0], return_lse=True
    )
    assert (out.tolist(), lse.tolist()) == ([[0], [0]], [3, -INF])


def test_pages_are_gathered_and_unused_ones_left_alone():
    v = np.array([[5, NAN], [NAN, NAN], [3, 4]]).reshape(3, 1, 2, 1)
    options = {"page_table": [[99, 2, 0, -7]], "kv_eff_lens": [5], "window": (1, 0)}
    out = np.empty((1, 1, 1, 1), np.float16)
    assert fm.reference.attention(np.zeros(out.shape), 0 * v, v, out=out, **options) is out
    assert out.item() == 4.5


def test_an_empty_page_table_may_be_a_list():
    q, pool = np.ones((1, 1)), np.ones((0, 1, 2, 1))
    assert fm.reference.attention(q, pool, pool, page_table=[[]], kv_eff_lens=[0]).item() == 0


@pytest.mark.parametrize(
    "form",
    [
        {"group": True, "layout": "bshd", "rank": 3},
        {"group": True, "padding": (1, 2), "margins": (3, 4)},
        {"page_size": 3},
        {"page_size": 2, "group": True},
    ],
    ids=str,
)
def test_every_form_of_a_problem_has_one_answer(form):
    batch = Case((3, 0, 7), (15, 2, 4), dims=(4, 3), window=(4, 1), mask="bqk", bias="hk")
    outs = [
        by_sequence(case, fm.reference.attention(**arguments(case))[0])
        for case in (batch, batch.but(**form))
    ]
    assert np.abs(outs[0]).max() > 1
    np.testing.assert_allclose(*outs, atol=1e-12, equal_nan=False)
