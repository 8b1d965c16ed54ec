"""The merge kernel on arrays that lie on the GPU, whose strides the core has not tidied."""

import numpy as np
import pytest
from support.checks import assert_same_bits
from support.merge.cases import Case, arguments
from support.merge.checks import assert_matches

import fmha_native as fm
from fmha_native._bench.merge_accuracy import MergeOracle

pytestmark = pytest.mark.usefixtures("runnable")

DTYPES = ("float16", "bfloat16", "float32")
# The length of a buffer's last axis, and the part of it that holds n elements.
VIEWS = {
    "aligned": lambda n: (n + 16 - n % 8, np.s_[..., 8 : 8 + n]),
    "odd_start": lambda n: (n + 16 - n % 8, np.s_[..., 1 : 1 + n]),
    "odd_pitch": lambda n: (n + 9 - n % 8, np.s_[..., :n]),
    "stepped": lambda n: (2 * n, np.s_[..., ::2]),
    "reversed": lambda n: (n, np.s_[::-1, ..., ::-1]),
}


class Placed:
    """An array's values in a view of a GPU buffer that is otherwise NaN."""

    def __init__(self, array, how="aligned"):
        width, self.key = VIEWS[how](array.shape[-1])
        buffer = np.full((*array.shape[:-1], width), np.nan, array.dtype)
        buffer[self.key] = array
        self.buffer = fm.to_device(buffer, "rocm")
        self.view = self.buffer[self.key]

    def read(self):
        buffer = self.buffer.numpy()
        values = buffer[self.key].copy()
        buffer[self.key] = np.nan
        assert np.isnan(buffer).all(), "something outside the view was written"
        return values


def check(case, views=("aligned",), out_view="aligned", into=None):
    """The parts take turns at `views`. `into` is the number of a part that serves as `out`."""
    call = arguments(case)
    outs, lses = (
        [Placed(x, views[i % len(views)]) for i, x in enumerate(call[name])]
        for name in ("outs", "lses")
    )
    out = Placed(call["out"], out_view) if into is None else outs[into]
    parts = ([x.view for x in arrays] for arrays in (outs, lses))
    _, lse = fm.merge(*parts, layout=case.layout, out=out.view)
    result = out.read()
    assert_matches(MergeOracle(call["outs"], call["lses"], case.layout), result, lse.numpy())
    return result


@pytest.mark.parametrize("channels", [64, 21])
@pytest.mark.parametrize("layout", ["bhsd", "bshd"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_view_gives_the_same_bits(dtype, layout, channels):
    case = Case((2, 3, 7, channels), layout=layout, ignored=0.2).of(dtype)
    first, *others = (check(case, views=(how,), out_view=how) for how in VIEWS)
    for result in others:
        assert_same_bits(result, first, "the strides changed the result")


@pytest.mark.parametrize("parts", [1, 16, 17, 300])
@pytest.mark.parametrize("out_dtype", DTYPES)
def test_each_part_has_its_own_dtype_and_strides(out_dtype, parts):
    """More than 16 do not fit in the kernel's argument."""
    check(Case((2, 5, 24), parts=parts, dtypes=DTYPES, out_dtype=out_dtype), views=tuple(VIEWS))


@pytest.mark.parametrize("channels", [1, 8, 96, 1023, 1024])
def test_rows_of_any_width_share_a_workgroup(channels):
    check(Case((3, 2, 3000 // channels + 1, channels), parts=2).of("float16"))


@pytest.mark.parametrize("into", [0, 1, 19])
def test_out_may_be_a_part(into):
    check(Case((2, 9, 72), parts=20, dtypes=DTYPES), views=tuple(VIEWS), into=into)


def test_float64_is_declined():
    with pytest.raises(fm.UnsupportedError, match="float64"):
        fm.merge(**arguments(Case((2, 8)).of("float64")), device="rocm")


def test_more_rows_than_a_grid_holds_are_declined():
    out = np.broadcast_to(np.float16(0), (2**12, 2**10, 2**10, 1))
    lse = np.broadcast_to(np.float32(0), out.shape[:3])
    with pytest.raises(fm.UnsupportedError, match="16777216 workgroups"):
        fm.merge.explain([out], [lse], device="rocm")
