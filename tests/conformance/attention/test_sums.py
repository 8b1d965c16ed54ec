"""What strains a row's sums: many keys, values near the limit, and one key with all the weight."""

import ml_dtypes
import numpy as np
import pytest
from support.attention.cases import Case
from support.attention.fitting import attend_changed, check_changed, check_or_skip, habits
from support.checks import assert_same_bits

large = pytest.mark.large
prefill_and_decode = pytest.mark.parametrize("rows", [1, 20], ids=["decode", "prefill"])


def one_head(rows, keys, **options):
    return Case((rows,), (keys,), heads=(1, 1), **options)


@pytest.fixture
def _not_reblocked(target, pytestconfig):
    if target.reblocked and not pytestconfig.getoption("long"):
        pytest.skip("needs --long: its code is another kernel's")


@pytest.fixture
def _no_dropout(target):
    if "dropout" in habits(target).features:
        pytest.skip("needs weights that add up to 1")


@pytest.fixture
def _own_values(target):
    if habits(target).v_in_k:
        pytest.skip("such values would overflow its keys, which they are a view of")


@prefill_and_decode
@pytest.mark.parametrize("keys", [50, 4096, pytest.param(131072, marks=large)])
def test_every_tile_counts(target, rows, keys):
    """The inputs on which tests/bench_helpers/test_accuracy.py plants its faults."""
    check_or_skip(target, one_head(rows, keys, spread=1.0))


@large
@pytest.mark.usefixtures("_not_reblocked")
def test_values_that_do_not_cancel(target):
    check_or_skip(target, one_head(20, 131072, spread=1.0, value_mean=8.0))


@pytest.mark.usefixtures("_not_reblocked", "_no_dropout", "_own_values")
@pytest.mark.parametrize(
    ("rows", "keys"),
    [(100, 40), pytest.param(1, 8192, marks=large), pytest.param(100, 8192, marks=large)],
)
@pytest.mark.parametrize("spread", [1.0, 5.0])
def test_largest_values(target, rows, keys, spread):
    """The limit is on max|v| times the keys, and weights that are rounded may add up to over 1."""
    sums = np.float64 if target.dtype == np.float64 else np.float32

    def fill(call):
        largest = float(ml_dtypes.finfo(call["v"].dtype).max)
        value = min(largest, float(np.finfo(sums).max) / keys / 1.01)
        call["v"][..., 0::2], call["v"][..., 1::2] = value, -value

    assert np.isfinite(check_changed(target, one_head(rows, keys, spread=spread), fill)).all()


@large
@pytest.mark.usefixtures("_not_reblocked")
@prefill_and_decode
def test_smallest_values(target, rows):
    def shrink(call):
        call["v"] *= ml_dtypes.finfo(target.dtype).tiny * target.dtype.type(2**13)

    check_changed(target, one_head(rows, 300, spread=1.0, value_mean=4.0), shrink)


@pytest.mark.usefixtures("_no_dropout", "_own_values")
def test_an_infinite_value_shows(target):
    if target.dtype.itemsize == 1 or habits(target).kv_dtype:
        pytest.skip("its dtype has no infinity")

    def overflow(call):
        call["v"][..., 7, :2] = np.inf, -np.inf

    out = attend_changed(target, one_head(20, 40, spread=1.0), overflow)[1]
    assert (out[..., :2] == (np.inf, -np.inf)).all()
    assert np.isfinite(out[..., 2:]).all()


@large
@pytest.mark.usefixtures("_not_reblocked")
@prefill_and_decode
@pytest.mark.parametrize("lead", [5.4, 6.8, 7.5, 8.9, 9.5, 16])
def test_a_late_key_takes_nearly_all_the_weight(target, rows, lead):
    """It leads one early key. Plain attention rounds its probability to 1, and is almost exact."""

    def plant(call):
        q, k = call["q"], call["k"]
        q[..., 0], k[..., 0] = q.shape[-1] ** 0.5, -20
        k[..., 0, 0], k[..., -1, 0] = 0, lead

    check_changed(target, one_head(4 * rows, 512, spread=0.1), plant)


@large
@pytest.mark.usefixtures("_not_reblocked")
@prefill_and_decode
def test_many_faint_keys_beside_a_strong_one(target, rows):
    """Their weights are subnormal in float16, and a tenth of the whole."""

    def plant(call):
        q, k = call["q"], call["k"]
        q[..., 0], k[..., 0] = q.shape[-1] ** 0.5, 0
        k[..., 0, 0] = 11

    check_changed(target, one_head(rows, 4096, spread=0.5, value_mean=4.0), plant)


@large
@pytest.mark.usefixtures("_not_reblocked")
@pytest.mark.parametrize("rise", [0.03, 1, 10])
def test_each_key_outweighs_the_last(target, rise):
    """Weights that were rounded anew whenever the maximum moved would drift."""

    def plant(call):
        q, k = call["q"], call["k"]
        q[..., 0] = np.linspace(0.5, 1, q.shape[2]) * q.shape[-1] ** 0.5
        k[..., 0] = np.linspace(0, rise, k.shape[2])

    check_changed(target, one_head(64, 512, spread=0.01), plant)


@pytest.mark.usefixtures("_not_reblocked", "_no_dropout")
@pytest.mark.parametrize("score", [100, 20000])
def test_a_key_with_all_the_weight_gives_its_value(target, score):
    def plant(call):
        q, k = call["q"], call["k"]
        q[..., 0], k[..., 0] = np.linspace(1, 1.5, q.shape[2]) * q.shape[-1] ** 0.5, 0
        k[..., -1, 0] = min(score, float(ml_dtypes.finfo(k.dtype).max))

    call, out, _ = attend_changed(target, one_head(64, 150, spread=0.1), plant)
    if call["softcap"]:
        pytest.skip("under a softcap no key has all the weight")
    value = call["v"][:, :, -1:].astype(out.dtype)
    assert_same_bits(out, value.repeat(out.shape[2], axis=2), "not that value")


@pytest.mark.parametrize("spread", [1.0, 40.0, 400.0])
@pytest.mark.parametrize("softcap", [50.0, 2048.0])
@pytest.mark.usefixtures("_not_reblocked")
def test_a_wide_softcap_multiplies_the_error_of_tanh(target, softcap, spread):
    always_drops = "dropout" in habits(target).features
    if always_drops and target.dtype == "bfloat16" and min(softcap, spread) > 50:
        pytest.skip("dropout would leave a row with only weights below 2^-116, which count as 0")
    check_or_skip(target, one_head(40, 100, spread=spread, softcap=softcap))
