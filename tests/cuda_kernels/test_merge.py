"""The CUDA merge kernels' own paths: each width of access, each home of the list of parts."""

import numpy as np
import pytest
from support.checks import assert_same_bits
from support.merge.cases import Case, arguments
from support.merge.checks import check

import fmha_native as fm

pytestmark = pytest.mark.large

PARTS_IN_PARAMS = 32


@pytest.mark.parametrize("parts", [PARTS_IN_PARAMS, PARTS_IN_PARAMS + 1])
@pytest.mark.parametrize("dim", [8, 12, 70, 513, 1024])
def test_rows_of_any_number_of_pieces(merge_target, parts, dim):
    check(merge_target, arguments(Case((2, 3, 11, dim), parts, dtypes=("float16", "bfloat16"))))


def test_narrower_accesses_give_the_same_bits(merge_target):
    """One misaligned part decides the width for all, wherever it is in the list."""
    case = Case(parts=5, dtypes=("float16",))
    expected = check(merge_target, arguments(case))
    for strides in ("offset", *["contiguous"] * 4), (*["contiguous"] * 4, "offset"):
        results = check(merge_target, arguments(case.but(strides=strides)))
        for result, same in zip(results, expected, strict=True):
            assert_same_bits(result, same, f"it differs with {strides}")


@pytest.mark.parametrize("parts", [2, PARTS_IN_PARAMS, 3 * PARTS_IN_PARAMS])
def test_a_graph_replays_with_new_values(merge_target, parts):
    if merge_target.held != "all_gpu":
        pytest.skip("for arrays on the GPU")
    torch = pytest.importorskip("torch")
    outs = torch.zeros((parts, 2, 3, 50, 64), dtype=torch.float16, device="cuda")
    lses = torch.zeros(outs.shape[:-1], device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out, lse = fm.merge([*outs], [*lses], kernel=merge_target.kernel)
    for value in (3.0, -7.0):
        outs[-1] = value
        lses[-1] += 200
        graph.replay()
        assert (out == value).all()
        np.testing.assert_array_equal(lse.cpu(), lses[-1].cpu())
