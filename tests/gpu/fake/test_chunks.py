"""Host arrays in chunks. The fake GPU claims 4 MiB, so chunks are of about 256 KiB."""

import random
from functools import partial

import numpy as np
import pytest
from support.attention.cases import Case, arguments
from support.attention.checks import check_case
from support.attention.random_cases import random_case
from support.checks import assert_same_bits
from support.placement import PLACEMENTS, place
from support.targets import Target

import fmha_native as fm
from fmha_native import _core

from ..helpers import check, normal, qkv

RAGGED = Case((9, 0, 30, 2, 21, 7), (150, 40, 300, 0, 230, 90), heads=(8, 4), dims=(64, 48))
ONE_LONG = RAGGED.but(q_lens=(12,), kv_lens=(700,))
EXTRAS = {"alibi": "bh", "sinks": True, "softcap": 5.0, "causal": True}
CASES = {
    "batch": RAGGED,
    "batch with extras": RAGGED.but(**EXTRAS),
    "heads of one sequence": ONE_LONG.but(**EXTRAS, mask="hqk"),
    "one group's heads": ONE_LONG.but(q_lens=(200,), kv_lens=(9,), heads=(12, 1), **EXTRAS),
    "one head's rows": ONE_LONG.but(q_lens=(2000,), kv_lens=(9,), heads=(2, 2), mask="qk"),
    "mask and bias": RAGGED.but(mask="bk", bias="bhqk"),
    "mask blocks and unused keys": RAGGED.but(mask="bqk", mask_block=(4, 50), padding=(0, 200)),
    "mask blocks of many rows": ONE_LONG.but(
        q_lens=(2000,), kv_lens=(9,), heads=(2, 2), mask="qk", mask_block=(7, 2)
    ),
    "shared bias": RAGGED.but(bias="k"),
    "long padded queries": RAGGED.but(q_lens=(200, 3, 0), kv_lens=(5, 9, 2), padding=(40, 0)),
    "group": RAGGED.but(group=True, layout="bshd", rank=3, **EXTRAS),
    "padded group": RAGGED.but(group=True, padding=(30, 60), margins=(5, 7), bias="bhqk"),
    "group with empty ends": RAGGED.but(q_lens=(0, 9, 4, 0), kv_lens=(300,) * 4, group=True),
    "group with no keys": RAGGED.but(q_lens=(200, 150, 90), kv_lens=(0, 4, 0), group=True),
    "pages": RAGGED.but(page_size=16, **EXTRAS),
    "pages of one key": RAGGED.but(page_size=1, layout="bshd"),
    "pages behind a window": RAGGED.but(page_size=24, window=(40, 3), group=True),
    "offsets": RAGGED.but(q_offset=(5, 0, -9, 2, 400, 60), **EXTRAS),
    "pages behind offsets": RAGGED.but(
        page_size=24, window=(40, 3), q_offset=(90, 0, -9, 2, 200, 0)
    ),
    "dropout": RAGGED.but(dropout=0.3),
    "dropout in a group": RAGGED.but(dropout=0.3, group=True, seed_form="array"),
    "dropout in one group's heads": ONE_LONG.but(
        q_lens=(2000,), kv_lens=(9,), heads=(3, 1), dropout=0.3
    ),
    "latent": RAGGED.but(v_in_k=True),
    "latent pages": RAGGED.but(v_in_k=True, page_size=16, layout="bshd"),
    "latent padded group": RAGGED.but(v_in_k=True, group=True, padding=(30, 600)),
    "odd head dims": RAGGED.but(dims=(71, 37)),
    "half precision": RAGGED.but(dims=(100, 129), dtype="float16", layout="bshd"),
} | {how: RAGGED.but(strides=(how,) * 5, mask="bhqk") for how in PLACEMENTS[1:]}


def test_a_small_call_is_one_copy_each_way_and_one_wait(fake):
    q, k, v = qkv()
    options = {"kv_eff_lens": np.array([24, 20], np.int32), "return_lse": True}
    fm.attention(q, k, v, device=fake.device, **options)
    with fake.counting("copy", "waits", "allocate", "allocate_pinned", "create_stream") as moved:
        fm.attention(q, k, v, device=fake.device, **options)
    kernels_own = 1
    assert moved.pop("copy") == 2 + kernels_own
    assert moved == {"waits": 1, "allocate": 0, "allocate_pinned": 0, "create_stream": 0}


@pytest.mark.parametrize("how", PLACEMENTS)
def test_a_kernel_that_can_writes_a_small_result_to_the_host(fake, how):
    """The fake float32 kernels can, and the float16 one cannot."""
    case = Case((5, 5), (9, 7), heads=(4, 2), dims=(12, 7), lse=True, strides=(how,) * 5)
    with fake.counting("bytes_down", "bytes_written_down") as moved:
        check_case(Target(fake.platform, np.dtype("float32")), case)
    assert moved["bytes_down"] == 0 < moved["bytes_written_down"]


def test_a_tiny_pinned_out_is_not_downloaded_either(fake):
    q, k, v = qkv(1, 4, 1, 4, dtype=np.float32)
    with fake.counting("bytes_down") as moved:
        out = fm.attention(q, k, v, out=fm.pinned_empty(q.shape, q.dtype), device=fake.device)
    assert moved == {"bytes_down": 0}
    check(out, q, k, v)


@pytest.mark.parametrize("reason", ["padding", "pinned out", "timed"])
def test_a_small_result_is_downloaded_where_writing_it_would_mislead_or_cost_more(fake, reason):
    q, k, v = qkv(1, 1, 300, 4, dtype=np.float32)
    options = {"q_eff_lens": [3]} if reason == "padding" else {}
    out = (fm.pinned_empty if reason == "pinned out" else np.empty)(q.shape, q.dtype)
    call = partial(_core.timed, fm.attention) if reason == "timed" else fm.attention
    with fake.counting("launch", "bytes_written_down") as moved:
        call(q, k, v, out=out, device=fake.device, **options)
    assert moved == {"launch": 1, "bytes_written_down": 0}
    check(out, q, k, v, **options)


@pytest.mark.parametrize("eager", [0, 1])
@pytest.mark.parametrize("name", CASES)
def test_chunks_match_the_oracle(fake, name, eager):
    fake["eager"] = eager
    with fake.counting("launch") as moved:
        check_case(Target(fake.platform, np.dtype(CASES[name].dtype)), CASES[name])
    assert moved["launch"] > 1


@pytest.mark.parametrize("name", ["batch with extras", "padded group", "pages", "offsets"])
@pytest.mark.parametrize(
    "held", ["q", "k v", "k", "out", "kv_eff_lens q_offset", "page_table seqstart_q"]
)
def test_any_array_may_be_on_the_gpu(fake, name, held):
    call = arguments(CASES[name])
    expected = fm.attention(**call, device=fake.device)
    call["out"] = np.full_like(expected[0], np.nan)
    call |= {x: fm.to_device(call[x], fake.device) for x in held.split() if x in call}
    for actual, wanted in zip(fm.attention(**call, device=fake.device), expected, strict=True):
        assert_same_bits(np.asarray(actual), wanted, held)


def test_random_cases_in_tiny_chunks(fake, pytestconfig):
    """The second fake GPU claims 32 KiB."""
    target = Target(f"{fake.platform}:1", np.dtype("float32"))
    rng = random.Random(pytestconfig.getoption("seed"))
    for _ in range(3000 if pytestconfig.getoption("long") else 100):
        case = random_case(rng, target, 40)
        if rng.randrange(3) == 0:
            case = case.but(kv_dtype="int8", scales=rng.choice(("number", "head", "token")))
        check_case(target, case.but(mask_dtype="bool", dims=tuple(min(d, 70) for d in case.dims)))


def test_broadcast_keys(fake):
    q, k, v = qkv(batch=6, keys=200)
    k, v = np.broadcast_to(k[:1], k.shape), np.broadcast_to(v[:, :1, :, :1], v.shape)
    check(fm.attention(q, k, v, device=fake.device), q, k, v)


def test_a_kernel_that_declines_a_chunk_gets_the_whole(fake):
    fake["min_heads"] = 4
    with fake.counting("launch") as moved:
        check_case(Target(fake.platform, np.dtype("float32")), ONE_LONG)
    assert moved["launch"] == 1


@pytest.mark.parametrize("name", ["batch", "padded group", "pages"])
def test_padding_and_unused_pages_stay_behind(fake, name):
    case = CASES[name].but(q_lens=(60, 1) * 3, kv_lens=(400, 16) * 3, padding=(40, 200), bias=None)
    call = arguments(case.but(lse=False))
    if case.page_size:
        call |= {x: np.concatenate([call[x]] * 3) for x in "kv"}
    with fake.counting("bytes_up", "bytes_down") as moved:
        fm.attention(**call, device=fake.device)
    rows, keys = 8 * sum(case.q_lens), 4 * sum(case.kv_lens)
    assert moved["bytes_up"] < 1.01 * 4 * (64 * rows + (64 + 48) * keys)
    assert moved["bytes_down"] == 4 * 48 * rows


@pytest.mark.parametrize("layout", ["bhsd", "bshd"])
def test_pinned_arrays_are_copied_where_they_lie(fake, layout):
    arrays = [normal(3, 64, 64, 64, seed=seed) for seed in range(3)]
    options = {"window": (1, 0), "layout": layout, "device": fake.device}
    expected = fm.attention(*arrays, **options)
    *pinned, out = (fm.pinned_empty(expected.shape, np.float16) for _ in range(4))
    for to, array in zip(pinned, arrays, strict=True):
        to[...] = array
    fake["watch_begin"], fake["watch_bytes"] = pinned[1].ctypes.data, out.nbytes
    with fake.counting("watched") as moved:
        fm.attention(*pinned, out=out, **options)
    assert_same_bits(out, expected, "pinned")
    assert moved["watched"] > 0


def test_inputs_larger_than_free_memory_stream_through(fake):
    q, k, v = qkv(batch=12, keys=400)
    with fake.counting("launch") as roomy:
        expected = fm.attention(q, k, v, device=fake.device)
    fake["capacity"] = 0
    with pytest.raises(MemoryError, match="no room"):
        fm.to_device(q, fake.device)  # empties the pool
    fake["capacity"] = fake["memory"] + 300_000
    with fake.counting("launch") as tight:
        assert_same_bits(fm.attention(q, k, v, device=fake.device), expected, "short of memory")
    assert tight == roomy


def test_idle_memory_is_bounded(fake):
    before = fake["memory"]
    for keys in range(100, 4000, 300):
        fm.attention(*qkv(1, 1, 1, keys, 256), device=fake.device)
    assert fake["memory"] - before <= 1 << 20


def test_kernel_seconds_add_up_over_chunks(fake):
    with fake.counting("launch") as moved:
        _, seconds = _core.timed(fm.attention, *qkv(batch=6, keys=300), device=fake.device)
    assert seconds == 0.25 * moved["launch"] > 0.25


@pytest.mark.parametrize("how", PLACEMENTS)
def test_matmul_by_rows(fake, how):
    a, b = (place(normal(*shape, dtype=np.float32), how) for shape in [(3001, 37), (37, 19)])
    with fake.counting("launch") as moved:
        product = fm.matmul(a, b, device=fake.device)
    np.testing.assert_allclose(product, a.astype(float) @ b, atol=1e-5)
    assert moved["launch"] > 1
