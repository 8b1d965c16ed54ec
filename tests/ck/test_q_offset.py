"""The mask and the ALiBi term that stand in for CK's own, which know two diagonals."""

import numpy as np
import pytest
from support.attention.cases import INDEX_ARRAYS, LONGEST, Case, arguments
from support.attention.checks import assert_matches, check_case
from support.attention.shards import key_shards
from support.targets import Target

import fmha_native as fm
from fmha_native._bench.accuracy import Oracle

pytestmark = pytest.mark.usefixtures("runnable")

ONE_HEAD = Case((19,), (45,), heads=(1, 1), dims=(64, 64), dtype="bfloat16")
POSITIONS = {
    "causal": {"causal": True},
    "window": {"window": (70, 9)},
    "alibi": {"alibi": "bh"},
    "causal_alibi": {"causal": True, "alibi": "bh"},
}


def each_with(offsets, case):
    """One sequence for each offset."""
    count = len(offsets)
    return case.but(q_lens=case.q_lens * count, kv_lens=case.kv_lens * count, q_offset=offsets)


def on_gpu(call):
    held = call.keys() & {"q", "k", "v", *INDEX_ARRAYS}
    return call | {name: fm.to_device(call[name], "rocm") for name in held}


@pytest.mark.parametrize("positions", POSITIONS)
def test_diagonals_across_and_beside_several_tiles(positions):
    case = ONE_HEAD.but(q_lens=(140,), kv_lens=(200,), **POSITIONS[positions])
    case = each_with((-150, -139, -65, 1, 127, 199, 269, 270), case)
    check_case(Target("rocm", np.dtype(case.dtype)), case)


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("positions", POSITIONS)
def test_offsets_held_on_the_gpu_up_to_their_limits(positions, index_type):
    offsets = (45 - LONGEST, -70_000, -3, 20, 65_536, LONGEST - 19)
    call = arguments(each_with(offsets, ONE_HEAD.but(**POSITIONS[positions])))
    call["q_offset"] = call["q_offset"].astype(index_type)
    out, lse = fm.attention(**on_gpu(call))
    assert_matches(Oracle(**call), out.numpy(), lse.numpy())


def test_offsets_beyond_their_limits_on_the_gpu_are_clamped():
    limits = (45 - LONGEST, LONGEST - 19)
    call = arguments(each_with(limits * 2, ONE_HEAD.but(**POSITIONS["causal_alibi"])))
    beyond = np.array([-(2**63), 2**63 - 1, -(2**32), 2**32 + 5])
    out, lse = fm.attention(**on_gpu(call | {"q_offset": beyond}))
    assert_matches(Oracle(**call), out.numpy(), lse.numpy())


@pytest.mark.parametrize(("near", "far"), [(44, LONGEST - 19), (-18, 45 - LONGEST)])
def test_a_far_diagonal_costs_alibi_no_digits(near, far):
    """Beyond the keys it moves all of a row's scores alike, so the weights stay as they were."""
    call = arguments(ONE_HEAD.but(alibi="h"))
    out, _ = fm.attention(**call, q_offset=far, device="rocm")
    assert_matches(Oracle(**call, q_offset=near), out)


@pytest.mark.parametrize(("diagonal", "nearest"), [(44, 44), (-4095, 0)], ids=["after", "before"])
def test_many_rows_outside_the_keys_cost_alibi_no_digits(runnable, diagonal, nearest):
    """Each of these equal rows has the weights of one that stands at its nearest key."""
    if not any(k.op == "attention" and k.dtype == np.float32 for k in runnable):
        pytest.skip("16-bit results would round the loss away")
    call = arguments(ONE_HEAD.but(q_lens=(1,), dtype="float32")) | {"alibi_slopes": np.ones(1)}
    many = call | {"q": call["q"].repeat(4096, axis=2)}
    out, _ = fm.attention(**many, q_offset=diagonal, device="rocm")
    oracle = Oracle(**call, q_offset=nearest)
    for row in (0, 2048, 4095):
        assert_matches(oracle, out[:, :, row : row + 1])


def test_alibi_over_more_keys_than_16_bits_count():
    """Keys 65,536 apart must not weigh alike."""
    case = ONE_HEAD.but(q_lens=(1,), kv_lens=(65_600,), alibi="h")
    check_case(Target("rocm", np.dtype(case.dtype)), case)


@pytest.mark.parametrize("positions", POSITIONS)
def test_shards_merged_on_the_gpu_are_the_whole_call(positions):
    case = ONE_HEAD.but(q_lens=(140,), kv_lens=(330,), heads=(2, 1), **POSITIONS[positions])
    call = arguments(case)
    shards = key_shards(call, case.diagonals[0], cuts=(67, 200, 201, 290))
    oracle = Oracle(**call)

    def merged(shards):
        results = [fm.attention(**on_gpu(x | {"q_offset": [x["q_offset"]]})) for x in shards]
        return [x.numpy() for x in fm.merge(*zip(*results, strict=True))]

    assert_matches(oracle, *merged(shards))
    shards[3]["q_offset"] += 1
    out, lse = merged(shards)
    assert not oracle.judge(out).passed
    assert not oracle.judge_lse(lse).passed
