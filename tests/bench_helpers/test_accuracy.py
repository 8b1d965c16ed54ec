"""The accuracy check against planted faults, and against results that it must admit."""

import numpy as np
import pytest
from support.attention.cases import Case, arguments
from support.targets import DTYPES

import fmha_native as fm
from fmha_native._bench.accuracy import Oracle, epsilon

each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def call_of(dtype, rows, keys, **options):
    options = {"heads": (2, 1), "dims": (64, 64), "lse": False} | options
    return arguments(Case((rows,), (keys,), dtype=np.dtype(dtype).name, **options))


@each_dtype
@pytest.mark.parametrize("keys", [50, 4096, 131072])
@pytest.mark.parametrize("rows", [1, 20], ids=["decode", "prefill"])
def test_planted_faults(dtype, keys, rows):
    """Scores of unit spread give every tile its share, which is 2% of the output at the longest."""
    call = call_of(dtype, rows, keys, spread=1.0, heads=(1, 1))
    oracle = Oracle(**call)
    tile = np.zeros(keys, bool)
    tile[keys // 2 :][:64] = True
    results = {
        "right": oracle.out,
        "zeros": 0 * oracle.out,
        "2% too large": 1.02 * oracle.out,
        "tile dropped": fm.reference.attention(**call, mask=~tile),
        "tile counted twice": fm.reference.attention(**call, bias=np.log(2) * tile),
    }
    assert [x for x, out in results.items() if oracle.judge(out.astype(dtype)).passed] == ["right"]


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
@pytest.mark.parametrize(("softcap", "factor"), [(None, 2), (30.0, 3)])
def test_a_head_may_have_a_multiple_of_plain_attentions_error(dtype, softcap, factor):
    call = call_of(dtype, 200, 300, spread=1.0, softcap=softcap)
    q, k, v = (call[name].astype(np.float32) for name in "qkv")
    scores = q @ k.swapaxes(2, 3) / 8
    weights = np.exp(softcap * np.tanh(scores / softcap) if softcap else scores)
    probabilities = (weights / weights.sum(axis=-1, keepdims=True)).astype(dtype)
    plain = (probabilities.astype(np.float32) @ v).astype(dtype).astype(np.float64)
    oracle = Oracle(**call)
    for multiple, passes in ((0.97 * factor, True), (1.03 * factor, False)):
        assert oracle.judge(oracle.out + multiple * (plain - oracle.out)).passed == passes


@each_dtype
class TestEachPartIsJudgedAlone:
    def test_one_row_among_many(self, dtype):
        oracle = Oracle(**call_of(dtype, 2000, 100))
        out = oracle.out.copy()
        out[0, 1, 1234] *= 1 + epsilon(dtype) * (4 if dtype.itemsize == 2 else 100)
        assert np.argwhere(oracle.judge(out).shares > 1).tolist() == [[0, 1, 1234]]

    @pytest.mark.parametrize("part", ["head", "packed sequence"])
    def test_small_values_beside_large_ones(self, dtype, part):
        case = Case((40, 40), (90, 90), (2, 2), (64, 64), dtype.name, group=True, layout="bshd")
        call = arguments(case)
        head = np.s_[:, :, 0]
        rows, keys = (head, head) if part == "head" else (np.s_[:, :40], np.s_[:, :90])
        call["v"] *= dtype.type(128)
        call["v"][keys] /= dtype.type(4096)
        oracle = Oracle(**call)
        out = oracle.out.copy()
        out[rows] *= 1.01
        assert oracle.judge(oracle.out.astype(dtype)).passed
        assert not oracle.judge(out).passed

    def test_a_large_value_with_no_weight_allows_nothing(self, dtype):
        call = call_of(dtype, 1, 50) | {"mask": np.arange(50) > 0}
        call["v"][:, :, 0] = 60000
        oracle = Oracle(**call)
        assert not oracle.judge(1.02 * oracle.out).passed

    @pytest.mark.parametrize("value", [np.nan, np.inf])
    def test_one_element_that_is_not_finite(self, dtype, value):
        oracle = Oracle(**call_of(dtype, 40, 50))
        out = oracle.out.copy()
        out[0, 1, 2, 3] = value
        assert not oracle.judge(out).passed

    def test_a_row_with_no_key_must_be_zero(self, dtype):
        oracle = Oracle(**call_of(dtype, 60, 50, causal=True))
        out = oracle.out.copy()
        out[0, 0, 0, 0] = 1e-30
        assert not oracle.judge(out).passed


@each_dtype
@pytest.mark.parametrize(
    "fault", [{"causal": False, "window": (None, 1)}, {"scale": 0.98 / 8}], ids=str
)
def test_a_small_mistake_in_the_options(dtype, fault):
    call = call_of(dtype, 40, 50, causal=True, lse=True)
    oracle, (out, lse) = Oracle(**call), fm.reference.attention(**call | fault)
    assert not oracle.judge(out).passed
    assert not oracle.judge_lse(lse).passed


@each_dtype
def test_an_lse_whose_sum_is_off_by_one_percent(dtype):
    oracle = Oracle(**call_of(dtype, 8, 4096))
    assert oracle.judge_lse(oracle.lse).passed
    assert not oracle.judge_lse(oracle.lse + np.log(1.01)).passed


@each_dtype
@pytest.mark.parametrize("keys", [50, 4096])
def test_a_mistake_in_dropout(dtype, keys):
    call = call_of(dtype, 40, keys, spread=1.0, dropout=0.1)
    oracle, (seed, offset) = Oracle(**call), call["seed"]
    results = {
        "right": oracle.out,
        "not scaled": oracle.out * 230 / 256,
        "no dropout": fm.reference.attention(**call | {"dropout": 0}),
        "threshold off by one": fm.reference.attention(**call | {"dropout": 0.1 + 1 / 256}),
        "the next head's mask": fm.reference.attention(**call | {"seed": (seed, offset + 64)}),
        "half of the seed": fm.reference.attention(**call | {"seed": (seed % 2**32, offset)}),
    }
    assert [x for x, out in results.items() if oracle.judge(out.astype(dtype)).passed] == ["right"]


@pytest.mark.parametrize(("dtype", "less"), [("float32", "float16"), ("float64", "float32")])
def test_keys_taken_in_less_precision(dtype, less):
    call = call_of(dtype, 40, 50)
    out = fm.reference.attention(**call | {"k": call["k"].astype(less)})
    assert not Oracle(**call).judge(out).passed


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_values_whose_squares_leave_the_range(size):
    call = call_of("float64", 40, 50)
    call["v"] *= size
    oracle = Oracle(**call)
    assert oracle.judge(fm.attention(**call, device="cpu")).passed
    assert not oracle.judge(1.02 * oracle.out).passed
