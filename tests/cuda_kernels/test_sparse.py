"""Ranges and blocks at sizes where a chart has many patches, and its jobs are sorted and cut.

The oracle would be too slow here, so torch works out the dense mask's results in float64.
"""

from functools import cache

import numpy as np
import pytest

import fmha_native as fm
from fmha_native import masks

pytestmark = pytest.mark.large

HEADS, DIM, LENGTH = 8, 64, 3000
# In every kernel these fill whole words, more than a line of one range has patches.
FAR = 27 * 4096
ROWS = np.arange(LENGTH)
STARTS = np.array([0, 2100, 2100, 2103, 2300, LENGTH], np.int32)
LEADING = masks.leading_and_window(LENGTH, leading=4, left=100)


def one_range(starts, stops):
    return np.stack(np.broadcast_arrays(starts, stops), -1)[..., None, :].astype(np.int32)


def blocks(*shape):
    return np.random.default_rng(0).random(shape) < 0.15


# The rows, the keys and the options.
PATTERNS = {
    "documents": (LENGTH, LENGTH, {"key_ranges": masks.documents([700, 3, 1500, 797])}),
    "leading_keys": (LENGTH, LENGTH, {"key_ranges": LEADING}),
    "packed": (LENGTH, LENGTH, {"key_ranges": LEADING, "seqstart_q": STARTS, "seqstart_k": STARTS}),
    "with_a_dense_mask": (
        LENGTH,
        LENGTH,
        {"key_ranges": masks.documents([1900, 1100]), "mask": ~blocks(1, LENGTH) | (ROWS > 1000)},
    ),
    "a_few_rows_see_all": (
        LENGTH,
        LENGTH,
        {"key_ranges": masks.union(masks.window(LENGTH, left=50), one_range(0, (ROWS < 9) << 20))},
    ),
    "rows_and_keys_left_out": (
        LENGTH,
        LENGTH,
        {"key_ranges": one_range(1000, np.where(ROWS // 500 % 2, 1700, 0))},
    ),
    "a_window_for_each_head": (
        LENGTH,
        LENGTH,
        {"key_ranges": one_range(ROWS - 40 * np.arange(HEADS)[:, None] ** 2, ROWS + 1)},
    ),
    "blocks": (LENGTH, LENGTH, {"mask": blocks(24, 24), "mask_block": (128, 128)}),
    "blocks_for_each_head": (
        LENGTH,
        9000,
        {"mask": blocks(HEADS, 15, 30), "mask_block": (200, 300)},
    ),
    "far_apart": (
        500,
        FAR,
        {
            "key_ranges": one_range(
                ROWS[:500] // 384 * 90_000 + 4090, ROWS[:500] // 384 * FAR + 4100
            )
        },
    ),
    "decode_in_blocks": (2, 20_000, {"mask": blocks(1, 313), "mask_block": (2, 64)}),
}


@cache
def dense_mask(name):
    rows, keys, options = PATTERNS[name]
    if "seqstart_q" in options:
        each = masks.to_dense(options["key_ranges"], keys)
        within = ROWS - STARTS[:-1].repeat(np.diff(STARTS))
        return each[within][:, within] & masks.to_dense(masks.documents(np.diff(STARTS)), keys)
    if "key_ranges" in options:
        return masks.to_dense(options["key_ranges"], keys) & options.get("mask", True)
    height, width = options["mask_block"]
    return options["mask"].repeat(height, -2).repeat(width, -1)[..., :rows, :keys]


@cache
def solved(torch, name, dtype):
    """The arrays, the options, and what they must give, all on the GPU."""
    rows, keys, options = PATTERNS[name]
    kv_heads = 1 if keys > 10_000 else 4
    torch.manual_seed(0)
    q, dout = torch.randn(2, HEADS, rows, DIM, device="cuda").to(dtype)
    k, v = torch.randn(2, kv_heads, keys, DIM, device="cuda").to(dtype)
    shown = torch.from_numpy(dense_mask(name).copy()).cuda().expand(HEADS, rows, keys)
    leaves = [x.double().requires_grad_() for x in (q.clone(), k.clone(), v.clone())]
    out, lse = torch.empty_like(leaves[0]), torch.empty_like(leaves[0][..., 0])
    for head in range(HEADS):
        used, own = shown[head].any(0), head * kv_heads // HEADS
        scores = leaves[0][head] @ leaves[1][own, used].T / DIM**0.5
        weights = scores.exp() * shown[head][:, used]
        result = weights / weights.sum(1, keepdim=True).clamp(1e-300) @ leaves[2][own, used]
        result.backward(dout[head].double())
        out[head], lse[head] = result.detach(), weights.detach().sum(1).log()
    there = {x: torch.from_numpy(y).cuda() for x, y in options.items() if x != "mask_block"}
    return (dout, q, k, v), options | there, out, lse, [x.grad for x in leaves]


def problem(torch, target, name):
    if target.dtype.itemsize == 1:
        pytest.skip("for 16 bits or more")
    solution = solved(torch, name, getattr(torch, target.dtype.name))
    torch.cuda.empty_cache()  # many workers share the card
    return solution


def usual_sizes(torch, name):
    """Of the rows of out and dq, where their terms do not happen to cancel."""
    return torch.from_numpy(np.sqrt(DIM / dense_mask(name).sum(-1).clip(1))).cuda()


def assert_rows_agree(torch, actual, expected, name, usual=None):
    """Each is held to its own size or the usual one, so that a lost or repeated tile shows."""
    errors, sizes = (actual - expected).norm(dim=-1), expected.norm(dim=-1)
    sizes = sizes.clamp(sizes[sizes > 0].mean() if usual is None else usual)
    allowed = (4 if actual.element_size() == 2 else 64) * torch.finfo(actual.dtype).eps * sizes
    wrong = (~(errors <= allowed)).nonzero()
    assert not len(wrong), f"{len(wrong)} rows of {name} are wrong, from {wrong[0].tolist()} on"


def with_hidden_tiles_spoilt(torch, name, array):
    """NaN in each run of 384 keys, whole tiles in every kernel, that no row comes near."""
    shown = dense_mask(name).reshape(-1, array.shape[1]).any(0)
    runs = np.arange(len(shown)) // 384
    is_hidden = np.bincount(runs, shown)[runs] == 0
    return array.masked_fill(torch.from_numpy(is_hidden[:, None]).cuda(), torch.nan)


@pytest.mark.parametrize("name", PATTERNS)
def test_forward(torch, target, name):
    (_, q, k, v), options, out, lse, _ = problem(torch, target, name)
    k, v = (with_hidden_tiles_spoilt(torch, name, x) for x in (k, v))
    results = target.run_in_place(fm.attention, q, k, v, return_lse=True, **options)
    assert_rows_agree(torch, results[0], out, "out", usual_sizes(torch, name))
    torch.testing.assert_close(results[1].double(), lse, atol=2e-3, rtol=0)


@pytest.mark.parametrize("name", PATTERNS)
def test_backward(torch, backward, name):
    (dout, q, k, v), options, out, lse, expected = problem(torch, backward, name)
    k, v = (with_hidden_tiles_spoilt(torch, name, x) for x in (k, v))
    arrays = dout, q, k, v, out.to(q.dtype), lse.to(torch.promote_types(q.dtype, torch.float32))

    def gradients(**more):
        into = {x: torch.full_like(y, torch.nan) for x, y in zip("qkv", (q, k, v), strict=True)}
        return backward.run_in_place(fm.attention_backward, *arrays, into=into, **options, **more)[
            :3
        ]

    ordered = gradients()
    for found in ordered, gradients(deterministic=False):
        assert_rows_agree(torch, found[0], expected[0], "dq", usual_sizes(torch, name))
        assert_rows_agree(torch, found[1], expected[1], "dk")
        assert_rows_agree(torch, found[2], expected[2], "dv")
    assert all(map(torch.equal, ordered, gradients())), "a second call differs"
