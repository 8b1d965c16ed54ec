"""Index arrays on the GPU are never checked, so any value in them must stay within the arrays.

Each array lies among NaNs: a stray read shows in the output, and a stray write beside it.
"""

import numpy as np
import pytest
from support.attention.cases import INDEX_ARRAYS, Case, arguments
from support.attention.fitting import fittings
from support.attention_backward.cases import BackwardCase, outline
from support.attention_backward.checks import accepted_or_skip

import fmha_native as fm

pytestmark = pytest.mark.large

MARGIN = 1 << 16
WILD = [-(2**31), -7, -1, 0, 1, 63, 500, 2**20, 2**30, 2**31 - 1]
CASES = {
    "batch": Case((70, 9, 40), (90, 150, 3), padding=(1, 1), causal=True),
    "group": Case((70, 9, 40), (90, 150, 3), group=True, max_seqlen_q=False),
    "group_bias": Case((70, 9), (90, 150), group=True, padding=(2, 2), bias="bqk", mask="bqk"),
    "paged": Case((70, 9), (90, 150), page_size=16, window=(50, 3)),
    "split_decode": Case((1, 1, 1), (1900, 150, 3), page_size=16, group=True),
    "offsets": Case((70, 9, 40), (90, 150, 3), q_offset=(0, 5, -9), window=(50, 3), mask="bqk"),
    "offsets_causal": Case((200, 9), (90, 300), q_offset=(0, 5), causal=True, group=True),
    "offsets_alibi": Case((70, 9), (90, 150), q_offset=(0, 5), alibi="h", sinks=True),
    "mixed": Case((1, 150, 3, 1), (2500, 1300, 900, 5), page_size=16, group=True, causal=True),
    "invariant": Case((1, 150, 3), (2500, 1300, 4900), group=True, batch_invariant=True),
    "ranges": Case((200, 9, 40), (290, 150, 3), ranges="bhq", range_count=2, padding=(1, 1)),
    "ranges_group": Case(
        (300, 9, 150, 70), (400, 130, 3, 700), group=True, max_seqlen_q=False, ranges="q"
    ),
    "ranges_split": Case((1, 3, 1), (1900, 150, 3), page_size=16, ranges="bq", range_count=2),
    "blocks_group": Case(
        (300, 9, 150), (400, 130, 3), group=True, mask="bqk", mask_block=(70, 130), causal=True
    ),
    "offsets_split": Case(
        (1, 1, 1), (1900, 150, 3), q_offset=(900, 5, 0), causal=True, page_size=16
    ),
}
BACKWARD_CASES = {
    **{
        x: BackwardCase.of(case)
        for x, case in CASES.items()
        if not (case.page_size or case.batch_invariant)
    },
    "many_tiles": BackwardCase(
        (300, 9, 150, 70) * 3, (400, 130, 3, 700) * 3, group=True, max_seqlen_q=False
    ),
}


def among_nans(torch, array):
    """The array on the GPU with no NaN of its own, and the buffer that it lies in."""
    dtype = getattr(torch, array.dtype.name)
    buffer = torch.full((array.size + 2 * MARGIN,), torch.nan, dtype=dtype, device="cuda")
    view = buffer[MARGIN:-MARGIN].view(array.shape)
    view.copy_(torch.from_numpy(np.nan_to_num(array.astype(np.float32))))
    return view, buffer


def spoilt_indices(torch, call):
    """Several sets of the call's index arrays, each with about a third of its values wrong."""
    indices, rng = {x: call[x] for x in INDEX_ARRAYS if x in call}, np.random.default_rng(0)

    def spoil(right, wild, dtype):
        values = np.where(rng.random(right.shape) < 0.3, rng.choice(wild, right.shape), right)
        return torch.from_numpy(values.astype(dtype)).cuda()

    for dtype, wild in [(np.int32, WILD), (np.int64, [*WILD, 2**32 + 2, -(2**63), 2**63 - 1])] * 4:
        yield {name: spoil(right, wild, dtype) for name, right in indices.items()}


@pytest.mark.parametrize("name", CASES)
def test_wild_values(target, torch, name):
    case = fittings(target, CASES[name])[-1]
    if case.dropout and case.batch_invariant:
        pytest.skip("the kernel needs dropout, which batch_invariant excludes")
    call = arguments(case.but(lse=False))
    call["out"], buffer = among_nans(
        torch, np.zeros((*call["q"].shape[:-1], case.dims[1]), case.out_dtype)
    )
    call |= {x: among_nans(torch, call[x])[0] for x in ("q", "k", "v", "bias") if x in call}
    if case.v_in_k:
        call["v"] = call["k"][..., : case.dims[1]]

    for indices in spoilt_indices(torch, call):
        try:
            fm.attention(**call | indices, kernel=target.kernel)
        except fm.UnsupportedError as error:
            target.declined(error)
        assert not call["out"].isnan().any(), "memory outside an input was used"
        assert buffer.isnan().sum() == 2 * MARGIN, "memory outside `out` was written"


@pytest.mark.parametrize("name", BACKWARD_CASES)
def test_wild_values_in_the_backward_pass(backward, torch, name):
    """Sequences that overlap must not leave a block waiting for a turn that nobody takes."""
    call = outline(accepted_or_skip(backward, BACKWARD_CASES[name]))
    gradients = {x: among_nans(torch, array) for x, array in call["into"].items()}
    call["into"] = {x: view for x, (view, _) in gradients.items()}
    floats = ("dout", "q", "k", "v", "out", "lse", "bias")
    call |= {x: among_nans(torch, call[x])[0] for x in floats if x in call}

    for indices in spoilt_indices(torch, call):
        fm.attention_backward(**call | indices, kernel=backward.kernel)
        for _, buffer in gradients.values():
            margins = torch.cat([buffer[:MARGIN], buffer[-MARGIN:]])
            assert margins.isnan().all(), "memory outside a gradient was written"


def test_empty_pool(target, torch):
    case = fittings(target, Case((1,), (20,), page_size=16, lse=False))[-1]
    call = arguments(case)
    call |= {x: torch.from_numpy(call[x]).cuda() for x in INDEX_ARRAYS if x in call}
    call |= {x: among_nans(torch, call[x])[0] for x in "qkv"}
    call |= {x: call[x][:0] for x in "kv"}
    try:
        assert not fm.attention(**call, kernel=target.kernel).any()
    except fm.UnsupportedError as error:
        target.declined(error)
