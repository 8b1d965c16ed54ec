"""Loads and stores, and the state in which a wave starts."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from .rig import LANE, POISON, bits
from .traffic import Launch, Loads

WAIT = "s_waitcnt vmcnt(0) lgkmcnt(0)"
DATA = np.arange(1000, 1512)
ADDRESS = "v_mov_b32 v3, s21; v_add_co_u32 v2, vcc, s20, v0; v_addc_co_u32 v3, vcc, 0, v3, vcc"


def test_scalar_loads(rig):
    body = f"""s_mov_b32 s9, 32; s_load_dwordx4 s[4:7], s[20:21], 8; s_load_dword s8, s[20:21], s9
        s_load_dword s10, s[20:21], s9 offset:4; {WAIT}
        v_mov_b32 v0, s4; v_mov_b32 v1, s7; v_mov_b32 v2, s8; v_mov_b32 v3, s10"""
    assert list(rig.run(body, memory=DATA).v[:4, 0]) == [1002, 1005, 1008, 1009]


@pytest.mark.parametrize(
    "load",
    [
        "global_load_dwordx2 v[0:1], v0, s[20:21] offset:4",
        "v_add_u32 v0, 12, v0; global_load_dwordx2 v[0:1], v0, s[20:21] offset:-8",
        f"{ADDRESS}; global_load_dwordx2 v[0:1], v[2:3], off offset:4",
        f"{ADDRESS}; flat_load_dwordx2 v[0:1], v[2:3] offset:4",
        "buffer_load_dwordx2 v[0:1], v0, s[20:23], 0 offen offset:4",
        "buffer_load_dwordx2 v[0:1], v0, s[20:23], 4 offen",
    ],
)
def test_address_forms(rig, load):
    found = rig.run(f"{load}; {WAIT}", 8 * LANE, memory=DATA).v[:2]
    assert_array_equal(found, [1001 + 2 * LANE, 1002 + 2 * LANE])


def test_narrow_loads_extend_and_narrow_stores_keep_their_neighbours(rig):
    kinds = ["ubyte", "sbyte", "ushort", "sshort"]
    stores = [("byte", 4), ("byte_d16_hi", 5), ("short", 8), ("short_d16_hi", 14)]
    body = ";".join(
        [f"global_load_{kind} v{2 + i}, v0, s[20:21] offset:2" for i, kind in enumerate(kinds)]
        + [f"global_store_{kind} v0, v1, s[20:21] offset:{at}" for kind, at in stores]
    )
    result = rig.run(f"{body}; {WAIT}", 0, 0x11223344, memory=[0x80FE0000, -1, -1, -1])
    assert_array_equal(result.v[2:6, 0], bits([0xFE, -2, 0x80FE, -0x7F02]))
    assert list(result.memory[1:]) == [0xFFFF2244, 0xFFFF3344, 0x1122FFFF]


def test_buffer_range_is_checked_word_by_word(rig):
    body = f"""s_mov_b32 s22, 24; buffer_load_dwordx4 v[4:7], v0, s[20:23], 0 offen; {WAIT}
        buffer_store_dwordx4 v[8:11], v0, s[20:23], 0 offen"""
    result = rig.run(body, np.where(LANE < 3, 16 * LANE, 0x80000000), memory=DATA)
    assert_array_equal(result.v[4:8].T.ravel(), [*DATA[:6], *[0] * 250])
    assert_array_equal(result.memory, [*[0] * 6, *DATA[6:]])


def test_the_range_covers_every_offset_and_the_whole_word(rig):
    body = f"""s_mov_b32 s22, 10; buffer_load_dword v0, off, s[20:23], 4
        buffer_load_dword v1, off, s[20:23], 12; buffer_load_dword v2, off, s[20:23], 4 offset:4
        buffer_load_ushort v3, off, s[20:23], 4 offset:4; {WAIT}"""
    assert list(rig.run(body, 7, 7, 7, memory=DATA).v[:4, 0]) == [1001, 0, 0, 1002]


@pytest.mark.parametrize(("arch", "width", "words"), [("gfx942", "", 1), ("gfx950", "x4", 4)])
def test_direct_load_writes_at_m0_plus_offset_plus_lane(rig, arch, width, words):
    body = f"""s_mov_b32 m0, 64; s_mov_b32 s22, {16 + 4 * words * 60}
        buffer_load_dword{width} v0, s[20:23], 0 offen offset:16 lds; {WAIT}
        ds_read_b32 v1, v1 offset:80; {WAIT}"""
    source = 63 - LANE
    found = rig.run(body, 4 * words * source, 4 * words * LANE, memory=DATA, arch=arch).v
    assert_array_equal(found[1], np.where(source < 60, 1004 + words * source, 0))
    assert_array_equal(found[0], 4 * words * source)


@pytest.mark.parametrize(
    ("arch", "load", "expected"),
    [
        ("gfx942", "buffer_load_dword v0, s[20:23], 8 offen lds", 1002 + LANE),
        ("gfx942", "buffer_load_ubyte v0, s[20:23], 0 offen lds", (1000 + LANE) % 256),
        ("gfx90a", "global_load_dword v0, s[20:21] lds", 1000 + LANE),
    ],
)
def test_direct_load_fills_a_word_for_each_active_lane(rig, arch, load, expected):
    """Neither the scalar offset nor M0's upper half moves the words."""
    body = f"""s_mov_b32 m0, 0x10000; s_mov_b32 exec_lo, 0; {load}; {WAIT}
        s_mov_b64 exec, -1; ds_read_b32 v1, v0; {WAIT}"""
    found = rig.run(body, 4 * LANE, memory=DATA, arch=arch).v[1]
    assert_array_equal(found, np.where(LANE < 32, POISON, expected))


def test_direct_load_of_three_words_skips_a_fourth_and_checks_each(rig):
    body = f"""s_mov_b32 m0, 0; s_mov_b32 s22, 20; buffer_load_dwordx3 v0, s[20:23], 0 offen lds
        {WAIT}; ds_read_b128 v[2:5], v1; {WAIT}"""
    found = rig.run(body, 12 * LANE, 16 * LANE, memory=DATA, arch="gfx950").v[2:6, :2]
    assert_array_equal(found.T, [[1000, 1001, 1002, POISON], [1003, 1004, 0, POISON]])


def test_lds_widths_and_paired_offsets(rig):
    body = f"""s_mov_b64 exec, 1; ds_write_b128 v0, v[2:5] offset:16
        ds_write2_b32 v0, v2, v3 offset0:1; ds_write2st64_b64 v0, v[2:3], v[4:5] offset0:1 offset1:2
        ds_write_b16_d16_hi v0, v1 offset:8; ds_write_b8 v0, v1 offset:10
        ds_read_b96 v[10:12], v0; ds_read2_b64 v[14:17], v0 offset0:3 offset1:2
        ds_read2st64_b32 v[18:19], v0 offset0:4 offset1:2
        ds_read_i16 v20, v0 offset:8; ds_read_u8 v21, v0 offset:9; {WAIT}"""
    found = rig.run(body, 0, 0x80010002, 2, 3, 4, 5).v[10:22, 0]
    assert_array_equal(found, bits([3, 2, 0xFF028001, 0, 4, 5, 2, 3, 4, 2, -0x7FFF, 0x80]))


@pytest.mark.parametrize("size", [1, 2])
def test_transposing_read(rig, size):
    matrices = np.arange(512 // size).astype(f"u{size}").reshape(4, -1, 16)
    body = f"ds_write_b64 v2, v[0:1]; ds_read_b64_tr_b{8 * size} v[0:1], v2; {WAIT}"
    stored = matrices.view(np.uint32).reshape(64, 2).T
    found = rig.run(body, *stored, 8 * LANE, arch="gfx950").v[:2].T.copy().view(f"u{size}")
    assert_array_equal(found.reshape(4, 16, -1), matrices.transpose(0, 2, 1))


def test_waves_meet_at_a_barrier(rig):
    thread = np.arange(256)
    body = f"ds_write_b32 v0, v60; {WAIT}; s_barrier; ds_read_b32 v2, v1; {WAIT}"
    assert_array_equal(rig.run(body, 4 * thread, 4 * thread[::-1], threads=256).v[2], thread[::-1])


@pytest.mark.parametrize(
    ("arch", "body"),
    [
        (
            "gfx942",
            """s_mov_b32 s0, 4; scratch_store_dwordx2 off, v[0:1], s0 offset:4; s_barrier
            scratch_load_dword v3, v2, off""",
        ),
        (
            "gfx90a",  # whose scalar offset counts the bytes of a whole wave
            """s_movk_i32 s8, 256; buffer_store_dword v1, off, s[0:3], s8 offset:8; s_barrier
            buffer_load_dword v3, v2, s[0:3], 0 offen""",
        ),
        (
            "gfx942",
            """scratch_store_dword v2, v1, off; s_mov_b64 s[0:1], src_private_base
            v_mov_b32 v3, s1; flat_load_dword v3, v[2:3]""",
        ),
    ],
)
def test_each_thread_has_its_own_scratch(rig, arch, body):
    thread = np.arange(128)
    assert_array_equal(
        rig.run(f"{body}; {WAIT}", 0, thread, 12, arch=arch, threads=128).v[3], thread
    )


def test_flat_addresses_reach_lds(rig):
    body = f"""s_mov_b64 s[0:1], src_shared_base; v_mov_b32 v1, s1; flat_store_dword v[0:1], v60
        {WAIT}; ds_read_b32 v2, v0; {WAIT}"""
    assert_array_equal(rig.run(body, 4 * LANE).v[2], LANE)


def test_unwritten_state_is_poison(rig):
    body = f"""ds_read_b32 v1, v0; scratch_load_dword v2, v0, off; v_mov_b32 v3, s17
        v_accvgpr_read_b32 v4, a9; {WAIT}"""
    assert_array_equal(rig.run(body).v[1:5], POISON)


def test_workgroups_know_their_place_in_the_grid(rig):
    body = f"""s_load_dwordx2 s[8:9], s[30:31], 24; s_load_dword s10, s[30:31], 32; {WAIT}
        s_mul_i32 s5, s4, s9; s_add_u32 s5, s5, s3; s_mul_i32 s5, s5, s8; s_add_u32 s5, s5, s2
        s_lshl_b32 s5, s5, 2; v_mov_b32 v0, s10; buffer_store_dword v0, off, s[20:23], s5"""
    assert_array_equal(rig.run(body, memory=[0] * 24, grid=(2, 3, 4)).memory, 4)


def test_a_watch_counts_launches_and_the_loads_that_reach_each_range(rig):
    data = rig.upload(bits(DATA))
    body = f"""s_mov_b32 s22, 200; buffer_load_dword v1, v0, s[20:23], 0 offen
        s_load_dword s0, s[20:21], 8; buffer_store_dword v0, v0, s[20:23], 0 offen; {WAIT}"""
    rig.run(body, 4 * LANE, pointer=data)
    with rig.hip.watching((data, 1024), (data + 198, 4), (data + 200, 8)) as traffic:
        rig.run(body, 4 * LANE, pointer=data, grid=(1, 3, 1))
    assert traffic.loads == [Loads(3 * 204, 200, 6), Loads(6, 2, 3), Loads(0, 0, 0)]
    assert traffic.launches == [Launch("probe", (1, 3, 1), (64, 1, 1))]
    assert traffic.launches[0].workgroups == 3
