"""Uneven batches, whose splits and order the GPU decides, and the choice of kernel for them."""

from functools import partial
from random import Random

import numpy as np
import pytest
from support.attention.cases import Case
from support.attention.checks import run_case
from support.attention.fitting import accepted_form, check_changed, check_or_skip, habits
from support.checks import assert_same_bits

import fmha_native as fm
from fmha_native._check.cases import invariance

pytestmark = pytest.mark.large

_random = Random(0)
PACKED = {"group": True, "layout": "bshd", "rank": 3, "causal": True}
# With four heads to a group, 16 tokens are few and 17 are many.
MIXED = Case(
    (1, 300, 16, 0, 17, 1, 3, 70), (9000, 310, 700, 50, 2500, 0, 1100, 5000), (8, 2), **PACKED
)
CROWD = Case(
    tuple(_random.choice((0, 1, 1, 2, 40)) for _ in range(1100)),
    (6000, *(_random.randrange(70) for _ in range(1099))),
    (2, 1),
    page_size=16,
    **PACKED,
)
CASES = {
    **{f"pages_of_{n}": MIXED.but(page_size=n, spread=1.0) for n in (1, 3, 8, 16, 48)},
    "padded": MIXED.but(group=False, rank=4, padding=(2, 0), sinks=True),
    "freed_pages": MIXED.but(page_size=1, window=(1203, 0), margins=(2, 3)),
    "float32_out": MIXED.but(wide_out=True, strides=("sliced",) * 5, padding=(1, 1)),
    "invariant": MIXED.but(batch_invariant=True, max_seqlen_q=False, spread=1.0),
    "one_long_among_short": Case((1,) * 41, (90,) * 40 + (20000,), (5, 1), spread=1.0, **PACKED),
    "more_sequences_than_the_planner_holds": CROWD,
    "rows_in_several_tiles": Case((1, 2), (3000, 700), (70, 1), page_size=16, **PACKED),
}
MANY_ROWS = Case((70,), (4096,), heads=(1, 1))


@pytest.fixture
def scheduled(target):
    if target.kernel and not any(form in target.kernel for form in ("serving", "latent")):
        pytest.skip("it makes no schedule")
    return target


def types_and_dim(target, torch):
    """Of q, and of a cache that the target takes."""
    if target.dtype.itemsize > 2 or "latent" in str(target):
        pytest.skip("for 16 bits and fp8, with values of their own")
    dtype = getattr(torch, target.dtype.name)
    cache = torch.float8_e4m3fn if "narrow" in str(target) else dtype
    return dtype, cache, habits(target).dims[0]


@pytest.mark.parametrize("name", CASES)
def test_uneven_batch(scheduled, name):
    if CASES[name].wide_out and scheduled.dtype == "float64":
        pytest.skip("float32 would be narrower")
    case, out, _ = check_or_skip(scheduled, CASES[name])
    assert_same_bits(run_case(scheduled, case)[0], out, "out differs in a second call")


def test_invariant_splits_of_few_rows_and_of_many_all_find_memory(scheduled):
    """In so large a group the decodes are split more often, and the prefill has more tokens."""
    if "batch_invariant" not in scheduled.features:
        pytest.skip("it does not list batch_invariant")
    case = Case((1,) * 6 + (8,), (8300,) * 7, (48, 1), group=True, page_size=16)
    case = accepted_form(scheduled, case.but(batch_invariant=True))
    assert not invariance.differences(partial(scheduled.run, fm.attention), case, [case])


def test_a_short_prefill_beside_very_many_long_decodes(scheduled, torch):
    """Its share of the card is less than a thousandth of one block."""
    decodes, rows, keys, page = 600, 33, 131072, 256
    dtype, cache, dim = types_and_dim(scheduled, torch)
    pool = torch.ones((1, page, 8, dim), device="cuda").to(cache)
    q = torch.zeros((decodes + rows, 8, dim), device="cuda").to(dtype)
    out = torch.zeros(q.shape, dtype=getattr(torch, scheduled.out_dtype.name), device="cuda")
    indices = {
        "seqstart_q": np.array([0, *range(rows, len(q) + 1)]),
        "kv_eff_lens": np.array([rows] + [keys] * decodes),
        "page_table": np.zeros((decodes + 1, keys // page), np.int32),
    }
    fm.attention(q, pool, pool, **indices, layout="bshd", out=out, kernel=scheduled.kernel)
    assert (out == 1).all()


@pytest.mark.parametrize("spread", [0.3, 1.0, 2.5])
def test_many_rows_of_values_that_do_not_cancel(scheduled, spread):
    check_or_skip(scheduled, MANY_ROWS.but(kv_lens=(65536,), spread=spread, value_mean=8.0))


@pytest.mark.parametrize("offset", [-16, 16])
def test_many_rows_of_scores_far_from_zero(scheduled, offset):
    """As far as the fp8 tensor cores keep the accuracy promise."""

    def shift(call):
        call["q"][..., 0], call["k"][..., 0] = call["q"].shape[-1] ** 0.5, offset

    check_changed(scheduled, MANY_ROWS.but(spread=1.0), shift)


def test_a_needle_among_128k_keys_that_no_split_shortens(scheduled, torch):
    """Every row of a full card finds one early key that outweighs all the others together."""
    keys, (dtype, cache, dim) = 131072, types_and_dim(scheduled, torch)
    generator = torch.Generator("cuda").manual_seed(0)
    q, k, v = (
        torch.randn((1, heads, n, dim), device="cuda", generator=generator)
        for heads, n in ((64, 1536), (1, keys), (1, keys))
    )
    q *= 0.1
    q[..., 0], k[..., 0], v[..., 0], v[..., 1] = np.log(keys), 0, 0, 1
    # Its score is one product, and so exact. The rounding of large scores has the test above.
    k[..., 9, :] = 0
    k[..., 9, 0], v[..., 9, :2] = 1.125 * dim**0.5, torch.tensor([1, 0], device="cuda")
    q, k, v = q.to(dtype), k.to(cache), v.to(cache)
    out = fm.attention(q, k, v, kernel=scheduled.kernel)[0, :, -1, :2].double()
    weights = (q[0, :, -1].double() @ k[0, 0].double().T / dim**0.5).softmax(-1)
    expected = weights @ v[0, 0, :, :2].double()
    assert (expected[:, 0] > 0.5).all()
    assert (expected[:, 1] > 0.05).all()
    torch.testing.assert_close(out, expected, rtol=2**-7, atol=0)


def test_hopper_s_choices(target, torch):
    if target.kernel or target.dtype != "bfloat16":
        pytest.skip("for the library's own choice")
    if not any(k.arch == "sm90" and not k.unavailable for k in fm.kernels("cuda")):
        pytest.skip("needs the sm90 library")

    def empty(*shape, dtype=torch.bfloat16):
        return torch.empty(shape, dtype=dtype, device="cuda")

    def over_pages(tokens, sequences, capacity, page_size=16, dtype=torch.bfloat16):
        pool = empty(64, page_size, 8, 128, dtype=dtype)
        shapes = {
            "seqstart_q": (sequences + 1,),
            "kv_eff_lens": (sequences,),
            "page_table": (sequences, capacity // page_size),
        }
        options = {name: empty(*shape, dtype=torch.int32) for name, shape in shapes.items()}
        options |= {"max_seqlen_q": tokens - sequences + 1, "layout": "bshd", "causal": True}
        return fm.explain(empty(tokens, 32, 128), pool, pool.clone(), **options).kernel.name

    assert over_pages(2049, 2, 131072).endswith("bf16_d128_128x128x64_serving")
    assert over_pages(256, 256, 131072).endswith("serving")
    assert over_pages(4096, 1, 4096, page_size=1).endswith("bf16_d128_128x128x64_serving")
    assert "decode" in over_pages(32, 32, 4096)
    assert "decode" in over_pages(32, 32, 4096, dtype=torch.int8)
    assert "mma" in over_pages(2049, 2, 8192, dtype=torch.int8)
    cache, x = empty(128, 1, 4096, 576), empty(4, 16, 4096, 128, dtype=torch.float8_e4m3fn)
    assert "latent" in fm.explain(empty(128, 16, 1, 576), cache, cache[..., :512]).kernel.name
    assert "latent" not in fm.explain(empty(128, 16, 1, 576), cache, cache[..., 64:]).kernel.name
    for values, family in (cache[..., :512], "latent"), (cache[..., 64:], "decode"):
        choice = fm.explain(empty(128, 16, 1, 576), cache, values, batch_invariant=True)
        assert family in choice.kernel.name
    assert fm.explain(x, x, x).kernel.name == "sm90_fp8_d128_192x128x64_serving"
