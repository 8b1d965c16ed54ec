"""Inputs aimed at the CPU kernels' shortcuts, on the default kernel of each instruction set."""

import subprocess
import sys

import numpy as np
import pytest
from support.attention.checks import assert_matches
from support.checks import assert_same_bits

import fmha_native as fm
from fmha_native._bench.accuracy import Oracle

ATTENTION = [kernel for kernel in fm.kernels("cpu") if kernel.op == "attention"]
DEFAULTS = {(kernel.arch, kernel.dtype.name): kernel for kernel in reversed(ATTENTION)}
each_default = pytest.mark.parametrize("kernel", DEFAULTS.values(), ids=lambda kernel: kernel.name)


def normal(dtype, *shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def on_one_thread_and_seven(call):
    """Seven are enough to cut the tasks differently."""
    threads, results = fm.get_num_threads(), []
    try:
        for count in (1, 7):
            fm.set_num_threads(count)
            results.append(call())
    finally:
        fm.set_num_threads(threads)
    return results


def check(kernel, q, k, v, **options):
    """Right on one thread, and the same bits on more."""
    results = on_one_thread_and_seven(
        lambda: fm.attention(q, k, v, kernel=kernel.name, return_lse=True, **options)
    )
    assert_matches(Oracle(q, k, v, **options), *results[0], layout=options.get("layout", "bhsd"))
    for alone, together in zip(*results, strict=True):
        assert_same_bits(together, alone, "on seven threads")


@each_default
@pytest.mark.parametrize("kv_heads", [6, 7])
def test_decoding_neighbouring_heads_with_split_keys(kernel, kv_heads):
    q, k, v = normal(kernel.dtype, (3, 3, 2 * kv_heads, 32), *[(3, 1300, kv_heads, 32)] * 2)
    lengths = {"q_eff_lens": [3, 1, 0], "kv_eff_lens": [1300, 70, 600]}
    check(kernel, q, k, v, layout="bshd", causal=True, **lengths)


@each_default
@pytest.mark.parametrize("rows", [1, 2, 3])
@pytest.mark.parametrize("dim", [17, 50, 126])
def test_decoding_rows_that_end_inside_a_vector(kernel, rows, dim):
    """One key is -inf in a channel that the last two vectors share, and so has no weight."""
    q, k, v = normal(kernel.dtype, (rows, dim), (150, dim), (150, dim + 3))
    shared = dim // 16 * 16 - 1
    q[:, shared] = 1
    check(kernel, q, k, v)
    if kernel.dtype.itemsize > 1:
        hidden = fm.attention(q, k, v, kernel=kernel.name, mask=np.arange(150) != 70)
        k[70, shared] = -np.inf
        assert_same_bits(fm.attention(q, k, v, kernel=kernel.name), hidden, "out")


@each_default
@pytest.mark.parametrize("per_head", [False, True])
@pytest.mark.parametrize("argument", ["mask", "bias"])
def test_one_exception_in_an_empty_or_full_tile(kernel, argument, per_head):
    q, k, v = normal(kernel.dtype, (1, 4, 150, 16), *[(1, 2, 330, 16)] * 2)
    rng = np.random.default_rng(1)
    visible = rng.random((4 if per_head else 1, 3, 6)) < 0.5
    visible = visible.repeat(64, axis=1).repeat(64, axis=2)[:, :150, :330]
    for row, key in (15, 63), (64, 192), (149, 329):
        visible[-1, row, key] ^= True
    array = visible if argument == "mask" else np.where(visible, 0.0, -np.inf)
    check(kernel, 3 * q, k, v, **{argument: array})


@each_default
@pytest.mark.parametrize("rows", [4, 8, 16, 32])
def test_neighbouring_rows_see_different_runs_of_keys(kernel, rows):
    """Half a panel's keys may lie before, after, inside or around the other half's, or be none."""
    runs = [(0, 0), (0, 90), (7, 251), (41, 150), (80, 203), (140, 300)]
    pairs = [run for upper in runs for lower in runs for run in (upper, lower)]
    begin, end = np.repeat(pairs, rows, axis=0).T[..., None]
    keys = np.arange(300)
    q, k, v = normal(kernel.dtype, (len(begin), 16), *[(len(keys), 16)] * 2)
    check(kernel, 3 * q, k, v, mask=(begin <= keys) & (keys < end))


@each_default
@pytest.mark.parametrize("rows", [1, 40])
def test_a_float64_bias_beyond_float32_hides_nothing(kernel, rows):
    q, k = np.zeros((rows, 8), kernel.dtype), np.zeros((35, 8), kernel.dtype)
    v = (np.arange(35) % 7).astype(kernel.dtype)[:, None]
    out = fm.attention(q, k, v, bias=np.full((rows, 35), -1e300), kernel=kernel.name)
    np.testing.assert_allclose(out.astype(float), 3, rtol=1e-6)


@each_default
@pytest.mark.parametrize("key", [0, 31, 32, 255, 256, 511])
@pytest.mark.parametrize("height", [12, 200])
def test_one_score_far_above_the_running_maximum(kernel, key, height):
    q, k, v = normal(kernel.dtype, (64, 32), (512, 32), (512, 32))
    q[:, 0], k[:, 0] = 0, 0
    q[5, 0], k[key, 0] = 1, height * 32**0.5
    check(kernel, q, k, v)


@pytest.mark.parametrize("arch", sorted({kernel.arch for kernel in ATTENTION} - {"amx"}))
def test_tiles_change_the_order_of_sums(arch):
    """The LSE is float32, so it shows what rounding the output to 16 bits would hide."""
    kernels = [x for x in ATTENTION if (x.arch, x.dtype.name) == (arch, "bfloat16")]
    q, k, v = normal("bfloat16", *[(256, 128)] * 3)
    by_blocking = {
        kernel.tile[1:]: fm.attention(q, k, v, kernel=kernel.name, return_lse=True)[1].tobytes()
        for kernel in kernels
    }
    assert len(set(by_blocking.values())) == len(by_blocking) >= 3


@pytest.mark.parametrize(
    "options",
    [{}, {"causal": True}, {"q_eff_lens": [330, 150, 200, 100]}, {"q_eff_lens": [330, 2, 0, 200]}],
    ids=["dense", "causal", "rows and padding", "padding alone"],
)
def test_the_last_of_some_long_tasks_are_cut_into_parts(options):
    q, k, v = normal(np.float32, (4, 8, 330, 64), *[(4, 4, 2400, 64)] * 2)
    check(fm.explain(q, k, v, device="cpu").kernel, q, k, v, **options)


def test_a_task_with_split_keys_is_cut_into_parts():
    q, k, v = normal(np.float32, (1, 1, 3900, 64), *[(1, 1, 16000, 64)] * 2)
    starts = {"seqstart_q": [0, 3880, 3900], "seqstart_k": [0, 4000, 16000]}
    check(fm.explain(q, k, v, device="cpu").kernel, q, k, v, **starts)


@each_default
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": True, "q_offset": 1000},
        {"window": (1500, 0)},
        {"q_eff_lens": [70], "sinks": np.array([9.0, -1.0])},
        {"dropout": 0.3, "seed": 5},
    ],
    ids=["dense", "causal", "window", "padding", "dropout"],
)
def test_several_tiles_of_rows_have_their_keys_split(kernel, options):
    q, k, v = normal(kernel.dtype, (1, 2, 100, 24), *[(1, 1, 5000, 24)] * 2)
    check(kernel, q, k, v, **options)


@each_default
@pytest.mark.parametrize(
    "options", [{}, {"causal": True}, {"window": (77, 0)}, {"dropout": 0.3, "seed": 5}], ids=str
)
@pytest.mark.parametrize(("heads", "rows"), [(3, 50), (5, 128), (8, 64), (9, 11), (9, 24)])
def test_tasks_too_few_for_the_threads_are_halved(kernel, heads, rows, options):
    q, k, v = normal(kernel.dtype, (heads, rows, 96), *[(heads, 150, 96)] * 2)
    check(kernel, 3 * q, k, v, **options)


@each_default
@pytest.mark.parametrize("options", [{}, {"window": (900, 0)}], ids=str)
@pytest.mark.parametrize("rows", [1, 70])
def test_a_padding_mask_hides_either_end_or_the_middle(kernel, rows, options):
    runs = [(0, 0), (0, 1), (0, 385), (17, 1200), (31, 33), (700, 1199), (1199, 1200)]
    begin, end = np.transpose(runs)[..., None]
    shown = (begin <= np.arange(1200)) & (np.arange(1200) < end)
    mask = np.concatenate([shown, ~shown[-3:]])[:, None, None]
    q, k, v = normal(kernel.dtype, (len(mask), 2, rows, 16), *[(len(mask), 1, 1200, 16)] * 2)
    check(kernel, 3 * q, k, v, mask=mask, **options)


@each_default
def test_rows_that_see_no_key_are_positive_zeros(kernel):
    q, k, v = normal(kernel.dtype, (8, 200, 64), *[(8, 9, 64)] * 2)
    check(kernel, q, k, v, causal=True)
    assert not np.signbit(fm.attention(q, k, v, causal=True, kernel=kernel.name)[:, :191]).any()


def test_a_thread_with_the_smallest_stack_can_call():
    script = """
import threading, numpy as np, fmha_native as fm
x = np.ones((8, 64, 64), np.float32)
fm.set_num_threads(2)
threading.stack_size(32 << 10)
threading.Thread(target=lambda: print(fm.attention(x, x, x, device="cpu").min())).start()
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (0, "1.0\n")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("rows", "columns"), [(2, 64), (64, 64), (130, 200)])
def test_a_split_product_has_the_same_bits_on_any_threads(rows, columns, dtype):
    a, b = normal(dtype, (rows, 20_000), (20_000, columns))
    alone, together = on_one_thread_and_seven(lambda: fm.matmul(a, b, device="cpu"))
    assert_same_bits(together, alone, "on seven threads")
