"""Inputs aimed at the ways in which the CPU's backward pass cuts its work."""

import numpy as np
import pytest
from support.checks import assert_same_bits

import fmha_native as fm
from fmha_native._bench.gradient_accuracy import GradientOracle

pytestmark = pytest.mark.usefixtures("restored_threads")

BACKWARD = [kernel for kernel in fm.kernels("cpu") if kernel.op == "attention_backward"]
each_dtype = pytest.mark.parametrize("dtype", ["float32", "bfloat16"])


def check(dtype, heads, rows, keys, dim=16, wrt=("q", "k", "v"), **options):
    """On every instruction set: right on one thread, and the same bits however the work is cut."""
    rng = np.random.default_rng(0)
    shapes = [(1, heads[0], rows, dim)] * 2 + [(1, heads[1], keys, dim)] * 2
    arrays = [rng.standard_normal(shape).astype(dtype) for shape in shapes]
    oracle = GradientOracle(*arrays, wrt=wrt, **options)
    for kernel in (kernel for kernel in BACKWARD if kernel.dtype == dtype):
        results = []
        for threads in (1, 2, 7):
            fm.set_num_threads(threads)
            results.append(
                fm.attention_backward(
                    *arrays, oracle.out, oracle.lse, wrt=wrt, kernel=kernel.name, **options
                )
            )
        assert not oracle.faults(results[0]), kernel.name
        for again in results[1:]:
            for name in wrt:
                title = f"d{name} of {kernel.name} on more threads"
                assert_same_bits(getattr(again, name), getattr(results[0], name), title)


@each_dtype
@pytest.mark.parametrize(
    "options",
    [{}, {"causal": True, "dropout": 0.2, "seed": 1}, {"window": (70, 30), "q_offset": 260}],
    ids=["dense", "causal with dropout", "window"],
)
def test_pieces_of_one_head_pass_their_sums_on(dtype, options):
    check(dtype, (3, 1), 190, 650, **options)


@each_dtype
@pytest.mark.parametrize(("rows", "keys"), [(9, 3300), (260, 1200), (3300, 40), (1200, 260)])
def test_a_thin_head_is_split_and_joined(dtype, rows, keys):
    check(dtype, (1, 1), rows, keys)


@each_dtype
def test_a_long_sequence_in_pieces_beside_whole_ones(dtype):
    starts = [3, 40, 40, 640, 700]
    lengths = {"q_eff_lens": [37, 0, 570, 60], "kv_eff_lens": [20, 0, 600, 0]}
    check(dtype, (1, 1), 705, 705, seqstart_q=starts, seqstart_k=starts, **lengths)


@each_dtype
@pytest.mark.parametrize("rows", [8, 16, 32])
def test_a_band_with_holes_between_its_runs_of_keys(dtype, rows):
    runs = [(0, 0), (0, 90), (7, 251), (41, 150), (140, 300)]
    pairs = [run for upper in runs for lower in runs for run in (upper, lower)]
    begin, end = np.repeat(pairs, rows, axis=0).T[..., None]
    keys = np.arange(300)
    check(dtype, (1, 1), len(begin), len(keys), mask=(begin <= keys) & (keys < end))


@pytest.mark.parametrize("shape", [(300, 3, 140), (300, 1, 140), (1, 3, 140)], ids=str)
def test_a_group_of_more_heads_than_a_bias_task_has_rows(shape):
    bias = np.random.default_rng(1).standard_normal(shape, np.float32)
    check("float32", (300, 1), 3, 140, wrt=("bias",), bias=bias, dropout=0.5, seed=2)
