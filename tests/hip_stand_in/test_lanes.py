"""Instructions that move values between lanes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from .rig import LANE

OLD = 999
L = LANE.astype(int)
ALL = "row_mask:0xf bank_mask:0xf"


@pytest.mark.parametrize(
    ("control", "expected"),
    [
        (f"quad_perm:[1,0,3,3] {ALL}", L // 4 * 4 + np.tile([1, 0, 3, 3], 16)),
        (f"row_shl:2 {ALL}", np.where(L % 16 < 14, L + 2, OLD)),
        (f"row_shr:3 {ALL}", np.where(L % 16 >= 3, L - 3, OLD)),
        (f"row_shr:3 {ALL} bound_ctrl:1", np.where(L % 16 >= 3, L - 3, 0)),
        (f"row_ror:1 {ALL}", np.roll(L.reshape(4, 16), 1, axis=1).ravel()),
        (f"wave_shl:1 {ALL}", [*range(1, 64), OLD]),
        (f"wave_shr:1 {ALL}", [OLD, *range(63)]),
        (f"wave_rol:1 {ALL}", np.roll(L, -1)),
        (f"wave_ror:1 {ALL}", np.roll(L, 1)),
        (f"row_mirror {ALL}", L.reshape(4, 16)[:, ::-1].ravel()),
        (f"row_half_mirror {ALL}", L.reshape(8, 8)[:, ::-1].ravel()),
        ("row_bcast:15 row_mask:0xa bank_mask:0xf", np.repeat([OLD, 15, OLD, 47], 16)),
        ("row_bcast:31 row_mask:0xc bank_mask:0xf", np.repeat([OLD, 31], 32)),
        ("row_newbcast:2 row_mask:0xf bank_mask:0x1", np.where(L % 16 < 4, L // 16 * 16 + 2, OLD)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_dpp(rig, control, expected):
    assert_array_equal(rig.run(f"v_mov_b32_dpp v1, v0 {control}", LANE, OLD).v[1], expected)


def test_dpp_moves_only_the_first_source_and_skips_inactive_ones(rig):
    body = f"s_mov_b64 exec, -3; v_sub_u32_dpp v1, v0, v0 row_shl:1 {ALL}"
    assert list(rig.run(body, LANE, OLD).v[1, :4]) == [OLD, OLD, 1, 1]


def test_single_lanes(rig):
    body = """s_mov_b64 exec, 24; v_readfirstlane_b32 s0, v0; v_readlane_b32 s1, v0, 40
        s_mov_b64 exec, 0; v_readfirstlane_b32 s2, v0
        v_writelane_b32 v1, s0, 0; v_writelane_b32 v1, s1, 1; v_writelane_b32 v1, s2, 2"""
    assert list(rig.run(body, LANE + 100, OLD).v[1, :4]) == [103, 140, 100, OLD]


def test_mbcnt_counts_the_set_bits_below_each_lane(rig):
    body = "v_mbcnt_lo_u32_b32 v1, v0, 7; v_mbcnt_hi_u32_b32 v1, v0, v1"
    assert_array_equal(rig.run(body, 0x55555555).v[1], 7 + (L + 1) // 2)


def test_bpermute_wraps_and_reads_zero_from_inactive_lanes(rig):
    body = "s_mov_b64 exec, -2; ds_bpermute_b32 v1, v1, v0 offset:8; s_waitcnt lgkmcnt(0)"
    found = rig.run(body, LANE + 100, 4 * LANE).v[1]
    assert list(found) == [0, *range(103, 164), 0, 101]


def test_permute_sends_and_the_highest_lane_wins(rig):
    body = "ds_permute_b32 v1, v1, v0 offset:4; s_waitcnt lgkmcnt(0)"
    found = rig.run(body, LANE + 100, 4 * (LANE // 2)).v[1]
    assert list(found) == [0, *range(101, 164, 2), *[0] * 31]


def test_swizzles(rig):
    body = """ds_swizzle_b32 v1, v0 offset:swizzle(SWAP,16)
        ds_swizzle_b32 v2, v0 offset:swizzle(BROADCAST,8,3)
        ds_swizzle_b32 v3, v0 offset:swizzle(QUAD_PERM,3,2,1,0); s_waitcnt lgkmcnt(0)"""
    assert_array_equal(rig.run(body, LANE).v[1:4], [L ^ 16, L // 8 * 8 + 3, L ^ 3])


def test_a_swizzle_sets_bits_before_it_flips_them_and_reads_0_from_an_inactive_lane(rig):
    keep, force, flip = 0b01111, 0b00110, 0b10011
    body = f"""s_mov_b32 exec_lo, {~(1 << 21)}
        ds_swizzle_b32 v1, v0 offset:{keep | force << 5 | flip << 10}; s_waitcnt lgkmcnt(0)"""
    source = LANE & 32 | (LANE & keep | force) ^ flip
    expected = np.where(source == 21, 0, source + 100)
    expected[21] = OLD
    assert_array_equal(rig.run(body, LANE + 100, OLD).v[1], expected)


@pytest.mark.parametrize(
    ("run", "expected"),
    [(32, [[0, 1, 4, 5], [2, 3, 6, 7]]), (16, [[0, 4, 2, 6], [1, 5, 3, 7]])],
)
def test_permlane_swaps(rig, run, expected):
    rows = np.arange(128).reshape(8, 16)
    found = rig.run(f"v_permlane{run}_swap_b32 v0, v1", LANE, LANE + 64, arch="gfx950").v[:2]
    assert_array_equal(found, rows[expected].reshape(2, 64))


def test_a_partial_wave_has_only_its_own_lanes_active(rig):
    body = "v_lshlrev_b32 v1, 2, v60; global_store_dword v1, v60, s[20:21]; s_endpgm"
    found = rig.run(body, memory=[OLD] * 128, threads=70).memory
    assert list(found) == [*range(70), *[OLD] * 58]
