"""Each kind of fault in a kernel is caught, and its corrected twin is not."""

import numpy as np
import pytest

from . import HipError, Status
from .rig import LANE, SETTINGS

WAIT = "s_waitcnt vmcnt(0) lgkmcnt(0)"
LOAD = "global_load_dword v1, v0, s[20:21]"
DIRECT = "s_mov_b32 m0, 0; buffer_load_dword v0, s[20:23], 0 offen lds"


def fault_of(rig, body, *inputs, **options):
    with pytest.raises(HipError) as raised:
        rig.run(body, *inputs, **options)
    assert raised.value.status == Status.LAUNCH_FAILURE
    (fault,) = rig.hip.take_faults()
    assert fault in str(raised.value)
    return fault


def test_a_fault_names_its_cause_instruction_and_kernel(rig):
    fault = fault_of(rig, "v_cubeid_f32 v0, v1, v2, v3")
    assert fault.startswith("unknown opcode v_cubeid_f32, at `v_cubeid_f32 v0, v1, v2, v3`")
    assert fault.endswith("wave 0 of workgroup (0, 0, 0) of kernel probe")
    assert rig.run("v_mov_b32 v0, 5").v[0, 0] == 5


@pytest.mark.parametrize(
    ("setting", "cause"), [("ieee_mode 0", "only IEEE mode"), ("fp16_overflow 1", "FP16_OVFL")]
)
def test_other_float_modes_are_refused(rig, monkeypatch, setting, cause):
    monkeypatch.setitem(SETTINGS, "gfx942", f".amdhsa_accum_offset 64\n.amdhsa_{setting}")
    assert cause in fault_of(rig, "")


def test_a_review_finds_problems_in_unreached_code(rig):
    rig.spaced = False
    body = "s_endpgm; v_cubeid_f32 v0, v1, v2, v3; v_exp_f32 v1, v0; v_mov_b32 v2, v1"
    assert rig.hip.review(rig.assemble(body)) == [
        "unknown opcode v_cubeid_f32: v_cubeid_f32 v0, v1, v2, v3",
        "v1 needs 1 wait states after its last use and has 0: v_mov_b32_e32 v2, v1",
    ]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("v_mfma_f32_16x16x16_f16 v[4:7], v[0:1], v[2:3], 0 blgp:1", "modifier blgp:1"),
        ("buffer_load_dword v1, v0, s[20:23], 0 idxen", "modifier idxen"),
        ("v_mul_u32_u24 v0, v0, v0 clamp", "clamp is not modelled"),
        ("s_getreg_b32 s0, hwreg(HW_REG_HW_ID)", "only MODE"),
        ("s_trap 2", "trapped"),
        ("global_atomic_add v0, v0, s[20:21] offset:2", "not aligned"),
        ("again: s_branch again", "does not end"),
        ("s_setpc_b64 s[20:21]", "no instruction starts at"),
        (f"{LOAD} offset:4", "4 bytes at offset 256 lie outside an allocation of 256 bytes"),
        (f"{LOAD} offset:-4", "outside every allocation"),
        ("global_store_short v0, v0, s[20:21] offset:3", "2 bytes at offset 255 lie outside"),
        ("s_load_dwordx2 s[0:1], s[20:21], 252", "8 bytes at offset 252 lie outside"),
        (
            "s_mov_b32 s22, -1; buffer_load_dword v1, v0, s[20:23], 4 offen",
            "offset 256 lie outside",
        ),
        ("ds_read_b64 v[2:3], v0 offset:3840", "outside the workgroup's 4096 bytes of LDS"),
        ("scratch_store_dword off, v0, off offset:32", "outside the lane's 32 bytes of scratch"),
    ],
)
def test_unmodelled_and_out_of_bounds(rig, body, cause):
    assert cause in fault_of(rig, body, 4 * LANE, memory=LANE)


def test_pointers_that_the_device_cannot_follow(rig):
    host = np.zeros(1, np.uint32)
    assert "is a host pointer" in fault_of(rig, LOAD, pointer=host.ctypes.data)
    assert "null pointer" in fault_of(rig, LOAD, pointer=0)
    address = rig.upload(host)
    assert "belongs to device 0, not 1" in fault_of(rig, LOAD, pointer=address, arch="gfx90a")
    rig.hip.call("hipFree", address)
    assert "freed" in fault_of(rig, LOAD, pointer=address)


def test_inactive_lanes_and_pinned_memory_are_no_fault(rig):
    pinned = rig.hip.create("hipHostMalloc", 4, 0)
    found = rig.run(f"s_mov_b64 exec, 1; {LOAD}; {WAIT}", 4 * LANE, pointer=pinned).v[1]
    assert list(found[:2]) == [0xFFFFFFFF, 0]


@pytest.mark.parametrize(
    ("body", "too_weak", "enough", "cause"),
    [
        (f"{LOAD}; {{}}; v_mov_b32 v2, v1", "lgkmcnt(0)", "vmcnt(0)", "v1 is used before"),
        (
            "buffer_atomic_add v1, off, s[20:23], 0 sc0; {}; v_mov_b32 v2, v1",
            *("vmcnt(1)", "vmcnt(0)", "v1 is used before"),
        ),
        (f"{LOAD}; {{}}; v_mov_b32 v1, 0", "vmcnt(1)", "vmcnt(0)", "v1 is used before"),
        (f"{LOAD}; {{}}; ds_read_b32 v1, v0", "vmcnt(1)", "vmcnt(0)", "v1 is used before"),
        (
            f"{LOAD}; scratch_store_dword off, v0, off; {{}}; v_mov_b32 v2, v1",
            *("vmcnt(2)", "vmcnt(1)", "v1 is used before the s_waitcnt vmcnt"),
        ),
        (
            "ds_read_b64 a[2:3], v0; ds_write_b32 v0, v0; {}; v_accvgpr_read_b32 v1, a3",
            *("lgkmcnt(2)", "lgkmcnt(1)", "a3 is used before the s_waitcnt lgkmcnt"),
        ),
        (
            "s_load_dword s0, s[20:21], 0; s_load_dword s1, s[20:21], 0; {}; s_mov_b32 s2, s0",
            *("lgkmcnt(1)", "lgkmcnt(0)", "s0 is used before"),
        ),
        (
            f"{DIRECT}; {{}}; ds_read_b32 v1, v0",
            *("lgkmcnt(0)", "vmcnt(0)", "LDS word at 0 is read before the s_waitcnt vmcnt"),
        ),
    ],
)
def test_use_before_the_wait(rig, body, too_weak, enough, cause):
    assert cause in fault_of(rig, body.format(f"s_waitcnt {too_weak}"))
    rig.run(f"{body.format(f's_waitcnt {enough}')}; {WAIT}")


def test_a_full_counter_has_waited_for_its_oldest_access(rig):
    def body(younger):
        return f"ds_read_b32 v1, v0; {'ds_read_b32 v2, v0; ' * younger}v_mov_b32 v3, v1; {WAIT}"

    assert "v1 is used before the s_waitcnt lgkmcnt" in fault_of(rig, body(14))
    rig.run(body(15))


@pytest.mark.parametrize(
    ("first", "second", "racy", "cause"),
    [
        ("ds_write_b32 v0, v0", "ds_read_b32 v1, v0", WAIT, "read before"),
        ("ds_write_b32 v0, v0", "ds_read_b32 v1, v0", f"s_barrier; {WAIT}", "read before"),
        (DIRECT, "ds_read_b32 v1, v0", f"s_barrier; {WAIT}", "read before"),
        ("ds_read_b32 v1, v0", "ds_write_b32 v0, v0", WAIT, "overwritten with no s_barrier"),
        ("ds_write_b32 v0, v0", "ds_add_u32 v0, v0", f"s_barrier; {WAIT}", "read before"),
        ("ds_add_u32 v0, v0", "ds_add_u32 v0, v0; ds_read_b32 v1, v0", WAIT, "read before"),
    ],
)
@pytest.mark.parametrize("first_wave", [0, 1])
def test_races_between_waves_in_either_order(rig, first, second, racy, cause, first_wave):
    def body(between):
        return f"""v_readfirstlane_b32 s0, v60; s_cmp_eq_u32 s0, {64 * first_wave}
            s_cbranch_scc0 met; {first}; met: {between}
            s_cbranch_scc1 done; {second}; done: {WAIT}; s_barrier"""

    fault = fault_of(rig, body(racy), threads=128)
    # With no barrier at all, the race shows from whichever side runs second.
    assert (cause if first_wave == 0 or "s_barrier" in racy else "the LDS word at 0") in fault
    rig.run(body(f"{WAIT}; s_barrier"), threads=128)


MFMA = "v_mfma_f32_32x32x8f16 v[16:31], v[0:1], v[2:3], 0"


@pytest.mark.parametrize(
    ("arch", "first", "second", "needed"),
    [
        ("gfx942", "v_readfirstlane_b32 s0, v0", "buffer_load_dword v1, off, s[20:23], s0", 5),
        ("gfx942", "v_readfirstlane_b32 s0, v0", "v_mov_b32 v1, s0", 2),
        ("gfx942", "v_cmp_eq_u32 vcc, v0, v1", "v_cndmask_b32 v2, v0, v1, vcc", 2),
        ("gfx90a", "v_cmp_eq_u32 vcc, v0, v1", "v_div_fmas_f32 v2, v0, v1, v1", 4),
        ("gfx90a", "v_readfirstlane_b32 s0, v0", "v_readlane_b32 s1, v1, s0", 4),
        ("gfx942", "v_readfirstlane_b32 s0, v0", "v_writelane_b32 v1, 0, s0", 4),
        ("gfx90a", "s_mov_b32 m0, 0", "buffer_load_dword v0, s[20:23], 0 offen lds", 1),
        ("gfx950", "v_mov_b32 v1, 0", "v_permlane32_swap_b32 v0, v1", 2),
        ("gfx942", "v_mov_b32 v1, 0", "v_readfirstlane_b32 s0, v1", 1),
        ("gfx942", "v_mov_b32 v1, 0", "v_mov_b32_dpp v2, v1 row_mirror", 2),
        ("gfx942", "v_mov_b32 v1, 0", MFMA, 2),
        ("gfx942", "v_exp_f32 v1, v0", "v_add_f32 v2, v1, v1", 1),
        ("gfx942", "buffer_store_dwordx4 v[0:3], off, s[20:23], 0", "v_mov_b32 v3, 0", 2),
        ("gfx950", "buffer_store_dwordx4 v[0:3], off, s[20:23], s22", "v_mov_b32 v3, 0", 1),
        ("gfx90a", "buffer_store_dwordx4 v[0:3], off, s[20:23], 0", "v_mov_b32 v3, 0", 1),
        ("gfx90a", MFMA, "v_mov_b32 v4, v31", 19),
        ("gfx942", MFMA, "ds_write_b32 v0, v16", 11),
        ("gfx950", MFMA, "v_mov_b32 v16, 0", 12),
        ("gfx942", "v_mfma_f32_16x16x4_f32 v[4:7], v0, v1, 0", "v_mov_b32 v0, v4", 10),
    ],
)
def test_too_few_wait_states(rig, arch, first, second, needed):
    rig.spaced = False
    body = f"s_nop 7; {first}; {{}}; {second}; {WAIT}"
    fault = fault_of(rig, body.format("s_nop 0;" * (needed - 1)), arch=arch)
    assert f"needs {needed} wait states after its last use and has {needed - 1}" in fault
    rig.run(body.format("s_nop 0;" * needed), arch=arch)
