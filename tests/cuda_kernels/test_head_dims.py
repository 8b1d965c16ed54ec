"""Head dims that the catalogue leaves out: wide ones, and those that are no multiple of 8."""

import numpy as np
import pytest
from support.attention.cases import Case
from support.attention.catalogue import everything
from support.attention.fitting import check_or_skip

import fmha_native as fm

pytestmark = pytest.mark.large

CASES = {
    "tiles": Case((200,), (330,), heads=(2, 1), causal=True),
    "split": Case((20,), (2100,), heads=(1, 1), spread=1.0),
    "ragged": Case((133, 0, 9), (70, 5, 0), (2, 1), group=True, margins=(2, 5), padding=(1, 2)),
}
# Values above 512 take two launches. The last four have rows in pieces of 8, 4 and 2 bytes.
WIDE = [(320, 264), (384, 384), (512, 512), (576, 512), (576, 576), (64, 520)]
WIDE += [(300, 300), (370, 190), (290, 570), (575, 513)]


@pytest.mark.parametrize("name", [*CASES, "everything"])
@pytest.mark.parametrize("dims", WIDE, ids=str)
def test_wide_heads(target, dims, name):
    case = CASES.get(name) or everything(target, CASES["tiles"])
    check_or_skip(target, case.but(dims=dims))


@pytest.mark.parametrize("name", [*CASES, "everything", "few rows"])
@pytest.mark.parametrize("dims", [(1024, 900), (40, 650), (770, 30)], ids=str)
def test_heads_over_a_cluster(target, dims, name):
    if target.dtype != np.float32:
        pytest.skip("only float32 has tensor cores at these sizes")
    cases = CASES | {"few rows": Case((5, 70), (300, 300), (2, 2), dropout=0.2)}
    case = cases.get(name) or everything(target, CASES["tiles"])
    check_or_skip(target, case.but(dims=dims))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("dims", [(36, 60), (50, 34), (63, 61), (100, 126), (250, 132)], ids=str)
def test_rows_in_small_pieces(target, dims, name):
    """Of 8 bytes, of 4 and of 2."""
    check_or_skip(target, CASES[name].but(dims=dims))


def test_blocks_with_several_unaligned_jobs(target):
    check_or_skip(target, Case((20,) * 10, (140,) * 10, heads=(40, 8), dims=(36, 50)))


@pytest.mark.parametrize("dim", [36, 63, 100, 128, 192, 300, 320, 512, 575, 576])
def test_hopper_chooses_tensor_cores(target, torch, dim):
    if target.kernel or target.dtype == np.float64:
        pytest.skip("for the library's own choice, where it has such kernels")
    if target.dtype.itemsize == 1 and (dim % 16 or dim > 512):
        pytest.skip("8-bit rows must be whole 16 bytes, and values no wider than 512")
    if not any(k.arch == "sm90" and not k.unavailable for k in fm.kernels("cuda")):
        pytest.skip("needs the sm90 library")
    x = torch.empty((2, 8, 2048, dim), dtype=getattr(torch, target.dtype.name), device="cuda")
    assert "general" not in fm.explain(x, x, x).kernel.name
