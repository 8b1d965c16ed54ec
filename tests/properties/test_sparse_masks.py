"""`key_ranges` and `mask_block` equal the dense mask that they stand for, in both passes."""

import numpy as np
import pytest
from support.attention.checks import assert_matches, cached_arguments
from support.attention_backward import checks as backward_checks
from support.attention_backward.cases import cached_arguments as backward_arguments
from support.attention_backward.cases import with_results

import fmha_native as fm
from fmha_native._bench.accuracy import Oracle
from fmha_native._bench.gradient_accuracy import GradientOracle

pytestmark = pytest.mark.large
SIDES = (1, 3, 16, 50, 64, 128)


def sparse(case, option):
    """With that option on, and now and then long enough for whole blocks to be stepped over."""
    pick = np.random.default_rng([case.seed, *case.q_lens]).choice
    if pick(4) == 0:
        case = case.but(kv_lens=tuple(n and n + 700 for n in case.kv_lens), q_offset=None)
    if option == "mask_block":
        block = case.mask_block or (int(pick(SIDES)), int(pick(SIDES)))
        return case.but(mask=case.mask or "bhqk", mask_block=block)
    if case.ranges is not None:
        return case
    return case.but(ranges="bhq", range_count=int(pick((1, 2, 5))), blocky=bool(pick(2)))


def as_dense_mask(case, call):
    """Written apart from the reference's reading of the two options."""
    rows, keys = max(case.q_lens) + case.padding[0], max(case.kv_lens)
    visible = np.ones((1, 1, rows, keys), bool)
    if "mask" in call:
        mask = call["mask"][(None,) * (4 - call["mask"].ndim)] > 0
        for axis, length, size in zip((2, 3), (rows, keys), case.mask_block or (1, 1), strict=True):
            if mask.shape[axis] != 1:
                mask = mask.take(np.arange(length) // size, axis)
        visible = visible & mask
    if "key_ranges" in call:
        ranges = call["key_ranges"][(None,) * (5 - call["key_ranges"].ndim)]
        starts, stops = np.split(ranges, 2, axis=-1)
        visible = visible & ((starts <= np.arange(keys)) & (np.arange(keys) < stops)).any(axis=-2)
    return call | {"mask": visible, "mask_block": None, "key_ranges": None}


@pytest.mark.parametrize("option", ["key_ranges", "mask_block"])
def test_forward(for_random_cases, option):
    def check(target, case):
        case = sparse(case, option).but(lse=True)
        call = cached_arguments(case)
        out, lse = target.call(fm.attention, **call)
        oracle = Oracle(**as_dense_mask(case, call))
        assert_matches(oracle, out, lse, case.layout, f"{target} on {case}")

    for_random_cases(check, share=0.1, needs={option, "lse"})


@pytest.mark.parametrize("option", ["key_ranges", "mask_block"])
def test_backward(for_random_cases, option):
    def check(target, case):
        case = sparse(case, option)
        call = backward_arguments(case)
        oracle = GradientOracle(**as_dense_mask(case, call))
        call = with_results(case, call, oracle.out, oracle.lse)
        gradients = target.call(fm.attention_backward, **call)
        backward_checks.assert_matches(oracle, gradients, case.layout, f"{target} on {case}")

    for_random_cases(check, share=0.05, needs={option}, op="attention_backward")


@pytest.mark.parametrize("number", range(12))
def test_long_rows_that_see_little(number, pytestconfig):
    """Random cases are mostly too short and too dense for a task to step over blocks."""
    rng = np.random.default_rng([pytestconfig.getoption("seed"), number])
    rows, keys = (1, 5, 700)[number % 3], int(rng.integers(2000, 4000))
    q, dout = rng.standard_normal((2, 2, rows, 8))
    k, v = rng.standard_normal((2, 1 + number % 2, keys, 8))
    height, width = int(rng.choice((64, 100, 512))), int(rng.choice(SIDES[1:]))
    blocks = rng.random((2, -(-rows // height), -(-keys // width))) < width / 1000
    options = {"mask": blocks, "mask_block": (height, width)}
    dense = blocks.repeat(height, 1).repeat(width, 2)[:, :rows, :keys]
    if number >= 6:
        starts = rng.integers(-400, keys, (3, 4)).repeat(-(-rows // 3), 0)[:rows]
        options["key_ranges"] = np.stack([starts, starts + 500], -1)
        dense = dense & fm.masks.to_dense(options["key_ranges"], keys)

    def both_passes(module, **options):
        results = module.attention(q, k, v, **options, return_lse=True)
        return results + module.attention_backward(dout, q, k, v, *results, **options)[:3]

    expected = both_passes(fm.reference, mask=dense)
    for actual, right in zip(both_passes(fm, **options, device="cpu"), expected, strict=True):
        np.testing.assert_allclose(actual, right, rtol=1e-11, atol=1e-12)
