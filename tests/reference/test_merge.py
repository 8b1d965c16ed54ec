"""The oracle against values worked out by hand."""

import inspect
from math import log

import numpy as np
import pytest

import fmha_native as fm

NAN, INF, MOST = np.nan, np.inf, np.finfo(float).max
OUT, LSE = np.zeros((2, 3, 8)), np.zeros((2, 3))


def test_takes_the_options_of_merge():
    def defaults(function):
        return {name: p.default for name, p in inspect.signature(function).parameters.items()}

    assert defaults(fm.reference.merge) == defaults(fm.merge)


@pytest.mark.parametrize(
    ("values", "lses", "expected"),
    [
        ([7], [2], (7, 2)),
        ([4, 8], [0, log(3)], (7, log(4))),
        ([NAN, 8, INF], [-INF, 1, -INF], (8, 1)),
        ([NAN, 8], [-INF, -INF], (0, -INF)),
        ([4, 8], [NAN, -INF], (NAN, NAN)),
        ([4, 8, 100], [1e30, 1e30, 0], (6, 1e30)),
        ([4, 8], [-MOST, -MOST], (6, -MOST)),
        ([4, 8], [INF, 0], (4, INF)),
        ([MOST] * 11, [0] * 11, (MOST, log(11))),
        ([INF, 8], [0, 0], (INF, log(2))),
    ],
)
def test_one_element(values, lses, expected):
    out, lse = fm.reference.merge([[[x]] for x in values], [[x] for x in lses])
    assert (out.item(), lse.item()) == pytest.approx(expected, nan_ok=True)


def test_the_lse_is_by_head_in_both_layouts():
    first = np.array([[0, 0], [-INF, 0]])  # [head, position]
    ones = np.ones((2, 2, 1), np.float16)
    out, _ = fm.reference.merge(
        [ones, 3 * ones], [first, np.zeros((2, 2))], layout="bshd", out=ones
    )
    assert out is ones
    assert out[..., 0].tolist() == [[2, 3], [2, 2]]


@pytest.mark.parametrize("merge", [fm.reference.merge, fm.merge], ids=["reference", "library"])
@pytest.mark.parametrize(
    ("outs", "lses", "layout", "error"),
    [
        ([], [], "bhsd", ValueError),
        ([OUT, OUT], [LSE], "bhsd", ValueError),
        ([OUT, OUT[:1]], [LSE, LSE], "bhsd", ValueError),
        ([OUT, OUT], [LSE, LSE[:1]], "bhsd", ValueError),
        ([OUT], [LSE], "bshd", ValueError),
        ([OUT], [LSE], "sbhd", ValueError),
        ([OUT[0, 0]], [np.zeros(())], "bhsd", ValueError),
        (OUT, LSE, "bhsd", TypeError),
    ],
)
def test_bad_arguments_are_refused_alike(merge, outs, lses, layout, error):
    with pytest.raises(error, match=r"outs|lses|layout"):
        merge(outs, lses, layout=layout)
