"""Instructions whose results NumPy can give independently, tried on many values."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from .rig import LANE, bits

RELATIONS = {
    "lt": np.less,
    "eq": np.equal,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def words(values):
    """The one or two registers that hold each value."""
    if values.itemsize == 8:
        return list(values.view(np.uint32).reshape(-1, 2).T)
    return [values.view(f"u{values.itemsize}"), 0]


def registers(first, values):
    return f"v[{first}:{first + 1}]" if values.itemsize == 8 else f"v{first}"


@pytest.mark.parametrize("kind", ["i16", "u16", "i32", "u32", "i64", "u64", "f16", "f32", "f64"])
def test_comparisons(rig, kind):
    dtype = np.dtype(f"{kind[0]}{int(kind[1:]) // 8}")
    if dtype.kind == "f":
        values = np.array([-np.inf, -1, -0.0, 0, 1e-7, 1, np.inf, np.nan], dtype)
    else:
        values = np.array([-(2**40), -(2**15), -1, 0, 1, 2**15, 2**31, 2**40]).astype(dtype)
    a, b = np.repeat(values, 8), np.tile(values, 8)
    expected = {name: holds(a, b) for name, holds in RELATIONS.items()}
    if dtype.kind == "f":
        expected |= {"lg": (a < b) | (a > b)}
        expected |= {"n" + name: ~holds for name, holds in expected.items()}
        expected |= {"u": np.isnan(a) | np.isnan(b), "o": ~np.isnan(a) & ~np.isnan(b)}
    else:
        expected |= {"ne": a != b}

    forms = list(itertools.product(expected, ["e32", "e64"]))
    body = ";".join(
        f"v_cmp_{name}_{kind}_{encoding} vcc, {registers(0, a)}, {registers(2, b)};"
        f"v_cndmask_b32 v{4 + i}, 0, 1, vcc"
        for i, (name, encoding) in enumerate(forms)
    )
    found = rig.run(body, *words(a), *words(b)).v[4:]
    for row, form in zip(found, forms, strict=False):
        np.testing.assert_array_equal(row, expected[form[0]], err_msg=str(form))


def convert(rig, instruction, values, setup="s_nop 0", arch="gfx942"):
    """Applies a one-source instruction to every word of `values`."""
    body = f"""{setup}; v_lshlrev_b32 v1, 2, v60; s_movk_i32 s0, {values.size // 64}
        again: buffer_load_dword v0, v1, s[20:23], 0 offen; s_waitcnt vmcnt(0)
        {instruction} v0, v0; buffer_store_dword v0, v1, s[20:23], 0 offen; v_add_u32 v1, 256, v1
        s_sub_u32 s0, s0, 1; s_cmp_lg_u32 s0, 0; s_cbranch_scc1 again"""
    return rig.run(body, memory=values, arch=arch).memory


def test_every_float16_widens_exactly(rig):
    halves = np.arange(1 << 16, dtype=np.uint16)
    found = convert(rig, "v_cvt_f32_f16", halves).view(np.float32)
    np.testing.assert_array_equal(found, halves.view(np.float16).astype(np.float32))


@pytest.mark.parametrize("rounding", ["nearest", "up", "down", "zero"])
def test_narrowing_to_float16_on_and_around_every_tie(rig, rounding):
    exact = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (exact + np.append(exact[1:], np.float32(65536))) / 2
    far = np.resize(np.float32([1e-45, 1e-20, 65536, 1e30, np.inf, np.nan]), 64)
    values = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), far])
    values = np.concatenate([values, -values])
    with np.errstate(over="ignore"):
        near = values.astype(np.float16)
        up = np.where(near < values, np.nextafter(near, np.float16(np.inf)), near)
        down = np.where(near > values, np.nextafter(near, np.float16(-np.inf)), near)
    expected = {"nearest": near, "up": up, "down": down, "zero": np.where(values > 0, down, up)}
    setup = f"s_setreg_imm32_b32 hwreg(HW_REG_MODE, 2, 2), {list(expected).index(rounding)}"
    found = convert(rig, "v_cvt_f16_f32", values, setup).astype(np.uint16).view(np.float16)
    np.testing.assert_array_equal(found, expected[rounding])


@pytest.mark.parametrize(
    ("arch", "kind", "dtype"),
    [
        ("gfx942", "fp8", ml_dtypes.float8_e4m3fnuz),
        ("gfx942", "bf8", ml_dtypes.float8_e5m2fnuz),
        ("gfx950", "fp8", ml_dtypes.float8_e4m3fn),
        ("gfx950", "bf8", ml_dtypes.float8_e5m2),
    ],
)
def test_8_bit_floats_widen_exactly_and_narrow_to_even(rig, arch, kind, dtype):
    every = np.arange(256, dtype=np.uint8)
    exact = every.view(dtype).astype(np.float32)
    found = convert(rig, f"v_cvt_f32_{kind}", every, arch=arch)
    np.testing.assert_array_equal(found.view(np.float32), exact)

    # bfloat16 holds every tie.
    coarse = np.arange(1 << 16, dtype=np.uint32) << 16
    values = np.concatenate([coarse, coarse + 1, coarse - 1]).view(np.float32)
    found = convert(rig, f"v_cvt_pk_{kind}_f32 v0, v0, 0; v_mov_b32", values, arch=arch)
    with np.errstate(all="ignore"):
        expected = values.astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(found.astype(np.uint8).view(dtype).astype(np.float32), expected)


# The sequences that LLVM emits for a correctly rounded {n} / {d}.
DIVISIONS = {
    "f32": """v_div_scale_f32 {a}, s[0:1], {d}, {d}, {n}; v_div_scale_f32 {b}, vcc, {n}, {d}, {n}
        v_rcp_f32 {r}, {a}; v_fma_f32 {e}, -{a}, {r}, 1.0; v_fma_f32 {r}, {e}, {r}, {r}
        v_mul_f32 {q}, {b}, {r}; v_fma_f32 {e}, -{a}, {q}, {b}; v_fma_f32 {q}, {e}, {r}, {q}
        v_fma_f32 {e}, -{a}, {q}, {b}; v_div_fmas_f32 {q}, {e}, {r}, {q}
        v_div_fixup_f32 {q}, {q}, {d}, {n}""",
    "f64": """v_div_scale_f64 {a}, s[0:1], {d}, {d}, {n}; v_div_scale_f64 {b}, vcc, {n}, {d}, {n}
        v_rcp_f64 {r}, {a}; v_fma_f64 {e}, -{a}, {r}, 1.0; v_fma_f64 {r}, {r}, {e}, {r}
        v_fma_f64 {e}, -{a}, {r}, 1.0; v_fma_f64 {r}, {r}, {e}, {r}; v_mul_f64 {q}, {b}, {r}
        v_fma_f64 {e}, -{a}, {q}, {b}; v_div_fmas_f64 {q}, {e}, {r}, {q}
        v_div_fixup_f64 {q}, {q}, {d}, {n}""",
}


@pytest.mark.parametrize(("kind", "dtype"), [("f32", np.float32), ("f64", np.float64)])
def test_division_is_correctly_rounded_over_the_whole_range(rig, kind, dtype):
    info = np.finfo(dtype)
    ends = [0, info.smallest_subnormal * 5, info.tiny * 1.7, info.max / 1.3, np.inf, np.nan]
    spread = -1.1 * 2.0 ** np.linspace(info.minexp + 9, info.maxexp - 9, 10)
    values = np.array([*ends, *spread], dtype)
    n, d = np.repeat(values, 16), np.tile(values, 16)
    names = {name: registers(2 * i, n) for i, name in enumerate("ndqabre")}
    found = rig.run(DIVISIONS[kind].format(**names), *words(n), *words(d), threads=256).v
    quotients = found[4 : 4 + n.itemsize // 4].T.copy().view(dtype).ravel()
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(quotients, n / d)


@pytest.mark.parametrize(
    ("arch", "opcode", "dtype", "n", "k"),
    [
        ("gfx90a", "32x32x8f16", np.float16, 32, 8),
        ("gfx90a", "16x16x16bf16_1k", ml_dtypes.bfloat16, 16, 16),
        ("gfx942", "32x32x8_bf16", ml_dtypes.bfloat16, 32, 8),
        ("gfx942", "16x16x16_f16", np.float16, 16, 16),
        ("gfx942", "32x32x2_f32", np.float32, 32, 2),
        ("gfx942", "16x16x4_f32", np.float32, 16, 4),
        ("gfx950", "32x32x16_f16", np.float16, 32, 16),
        ("gfx950", "16x16x32_bf16", ml_dtypes.bfloat16, 16, 32),
        ("gfx942", "32x32x16_fp8_fp8", ml_dtypes.float8_e4m3fnuz, 32, 16),
        ("gfx942", "16x16x32_bf8_bf8", ml_dtypes.float8_e5m2fnuz, 16, 32),
        ("gfx950", "16x16x32_fp8_fp8", ml_dtypes.float8_e4m3fn, 16, 32),
        ("gfx950", "32x32x64_f8f6f4", ml_dtypes.float8_e4m3fn, 32, 64),
    ],
)
def test_matrix_products(rig, arch, opcode, dtype, n, k):
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(-8, 9, shape) for shape in [(n, k), (k, n), (n, n)])
    per_lane, count = k * n // 64, n * n // 64
    depth = (LANE // n * per_lane)[:, None] + np.arange(per_lane)
    a_words = a[(LANE % n)[:, None], depth].astype(dtype).view(np.uint32).T
    b_words = b[depth, (LANE % n)[:, None]].astype(dtype).view(np.uint32).T
    register = np.arange(count)[:, None]
    rows = 8 * (register // 4) + 4 * (LANE // n) + register % 4

    def span(first, size):
        return f"v[{first}:{first + size - 1}]"

    factors = f"{span(count, len(a_words))}, {span(count + len(a_words), len(b_words))}"
    body = f"""s_mov_b64 exec, 1
        v_mfma_f32_{opcode} {span(0, count)}, {factors}, {span(0, count)}
        v_mfma_f32_{opcode} {span(32, count)}, {factors}, 2.0"""
    found = rig.run(body, *bits(1.0 * c[rows, LANE % n]), *a_words, *b_words, arch=arch).v
    np.testing.assert_array_equal(found[:count], bits(1.0 * (a @ b + c)[rows, LANE % n]))
    np.testing.assert_array_equal(found[32 : 32 + count], bits((a @ b + 2.0)[rows, LANE % n]))


@pytest.mark.parametrize(("arch", "expected"), [("gfx90a", 0.0), ("gfx942", 2.0**-20)])
def test_only_gfx90a_flushes_subnormal_factors(rig, arch, expected):
    body = "v_mfma_f32_16x16x16f16 v[4:7], v[0:1], v[2:3], 0"
    found = rig.run(body, 0x00010001, 0x00010001, 0x3C003C00, 0x3C003C00, arch=arch).v[4]
    np.testing.assert_array_equal(found, bits(expected))


@pytest.mark.parametrize(
    ("arch", "opcode", "expected"),
    [
        ("gfx90a", "16x16x16bf16_1k v[4:7], v[0:1], v[0:1]", 0.0),
        ("gfx90a", "16x16x4f32 v[4:7], v0, v0", 2.0**-138),
        ("gfx942", "16x16x16_bf16 v[4:7], v[0:1], v[0:1]", 2.0**-138),
    ],
)
def test_only_gfx90a_flushes_subnormal_sums_of_16_bit_products(rig, arch, opcode, expected):
    found = rig.run(f"v_mfma_f32_{opcode}, 0", 2.0**-70, 0, arch=arch).v[4]
    np.testing.assert_array_equal(found, bits(expected))
