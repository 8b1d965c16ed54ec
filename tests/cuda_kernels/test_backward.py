"""How the CUDA backward kernels divide their work, and pass sums from block to block."""

import numpy as np
import pytest
from support.attention_backward.cases import BackwardCase
from support.attention_backward.checks import accepted_or_skip, check_case
from support.checks import assert_same_bits

import fmha_native as fm

pytestmark = pytest.mark.large

# Too few tiles to fill the card, so the steps of each are cut into parts.
PARTS = {
    "few_keys": BackwardCase((1300,), (70,), (2, 1)),
    "few_rows": BackwardCase((70,), (1500,), (1, 1)),
    "causal_leaves_parts_empty": BackwardCase((520,), (520,), (3, 1), causal=True),
    "window": BackwardCase((600,), (600,), (2, 1), window=(250, 0)),
    "unseen_keys": BackwardCase((700,), (400,), (2, 1), causal=True, q_offset=(-500,)),
    "packed": BackwardCase((900, 0, 3, 200), (70, 9, 0, 140), (2, 1), group=True),
    "small_bias_of_many_sequences": BackwardCase((49,) * 40, (49,) * 40, (2, 2), bias="hqk"),
}
# Several jobs for each multiprocessor, many of which have nothing to visit.
MANY = {"heads": (24, 24), "dims": (16, 16), "causal": True}
MIXED = {
    "unseen_keys": BackwardCase((9,) * 8, (400,) * 8, align="top_left", **MANY),
    "rows_without_keys": BackwardCase((400,) * 8, (9,) * 8, **MANY),
    "packed": BackwardCase((0, 140, 5, 130) * 4, (200, 0, 260, 130) * 4, group=True, **MANY),
}


@pytest.mark.parametrize("name", PARTS)
def test_parts_join(backward, name):
    case = accepted_or_skip(backward, PARTS[name])
    for first, again in zip(check_case(backward, case), check_case(backward, case), strict=True):
        if first is not None:
            assert_same_bits(again, first, "differs in a second call")


@pytest.mark.parametrize("deterministic", [True, False], ids=["ordered", "free"])
@pytest.mark.parametrize("name", MIXED)
def test_blocks_take_jobs_with_and_without_steps(backward, name, deterministic):
    check_case(backward, accepted_or_skip(backward, MIXED[name].but(deterministic=deterministic)))


def on_gpu(backward, torch, *shape):
    return torch.ones(shape, dtype=getattr(torch, backward.dtype.name), device="cuda")


def test_a_million_rows_lose_nothing(torch, backward):
    """Each of 64 equal keys has a weight of 1/64 in every row, and 132 heads fill the card."""
    heads, rows, keys = 132, 2**20 if backward.dtype.itemsize == 2 else 2**16, 64
    one = on_gpu(backward, torch, 1, 1, 1, 64)
    q, k = (0 * one).expand(1, heads, rows, 64), (0 * one).expand(1, heads, keys, 64)
    dout = (0.7 * one).expand(q.shape)
    lse_dtype = torch.promote_types(one.dtype, torch.float32)
    lse = torch.full((1, 1, 1), np.log(keys), dtype=lse_dtype, device="cuda").expand(q.shape[:3])
    # The copy engine cannot follow a stride of 0 between rows.
    q, k, dout = (x[:, :1].contiguous().expand(x.shape) for x in (q, k, dout))
    dv = backward.run_in_place(fm.attention_backward, dout, q, k, k, q, lse, wrt=("v",)).v
    expected = dout[0, 0, 0, 0].item() * rows / keys
    allowed = torch.finfo(one.dtype).eps * (1 if backward.dtype.itemsize == 2 else 16)
    np.testing.assert_allclose(dv.double().cpu(), expected, rtol=allowed)


def test_long_causal_jobs_of_grouped_heads_join(torch, backward):
    """A few waves of them are cut into parts. Over repeated keys, the same jobs stay whole."""
    dout, q = torch.randn_like(on_gpu(backward, torch, 2, 3, 32, 3000, 64))
    k, v = torch.randn_like(on_gpu(backward, torch, 2, 3, 8, 3000, 64))
    results = fm.attention(q, k, v, causal=True, return_lse=True)
    grouped, repeated = (
        backward.run_in_place(fm.attention_backward, dout, q, *x, *results, causal=True)[:3]
        for x in ((k, v), (k.repeat_interleave(4, 1), v.repeat_interleave(4, 1)))
    )
    allowed = torch.finfo(q.dtype).eps * (1 if q.itemsize == 2 else 64)
    for ours, whole in zip(grouped, repeated, strict=True):
        whole = whole.double().unflatten(1, (ours.shape[1], -1)).sum(2)
        assert ((ours - whole).norm(dim=(2, 3)) < allowed * whole.norm(dim=(2, 3))).all()


def test_two_streams_do_not_wait_for_each_other(torch, backward):
    """Each call gets only some of the card, so it must not count on all its blocks running."""
    q = torch.randn_like(on_gpu(backward, torch, 2, 8, 2048, 64))
    arrays = q, q, q, q, *fm.attention(q, q, q, causal=True, return_lse=True)
    alone = backward.run_in_place(fm.attention_backward, *arrays, causal=True)
    torch.cuda.synchronize()
    together = []
    for stream in [torch.cuda.Stream(), torch.cuda.Stream(priority=-1)] * 4:
        with torch.cuda.stream(stream):
            together.append(backward.run_in_place(fm.attention_backward, *arrays, causal=True))
    torch.cuda.synchronize()
    assert all(torch.equal(x[i], alone[i]) for x in together for i in range(3))
