"""With `batch_invariant`, a sequence has the same bits alone as in any batch, however that lies."""

from functools import partial
from random import Random

import numpy as np
import pytest
from support.attention.cases import Case, arguments
from support.attention.fitting import accepted_form, accepts, habits
from support.checks import assert_same_bits

import fmha_native as fm
from fmha_native._check.cases import invariance
from fmha_native._check.cases.fitting import in_eight_bits, in_mode_of, within_record

BASE = Case((), (), heads=(8, 2), batch_invariant=True)
PAGE_SIZES = (None, None, 1, 16, 256)
KINDS = {
    "causal": {"causal": True},
    "all_keys": {"heads": (3, 3)},
    "window": {"window": (900, 0), "heads": (5, 1)},
    "softcap_and_sinks": {"causal": True, "softcap": 20.0, "sinks": True, "heads": (4, 1)},
}


@pytest.fixture
def random(target, request, pytestconfig):
    if "batch_invariant" not in target.features:
        pytest.skip("it does not list batch_invariant")
    if target.reblocked and "short" not in request.node.name and not pytestconfig.getoption("long"):
        pytest.skip("needs --long: its code is another kernel's")
    return Random(f"{request.node.name} {pytestconfig.getoption('seed')}")


def differences(target, random, case, count=8, most_keys=3000, page_sizes=PAGE_SIZES):
    """Among the forms that the target accepts."""
    case = habits(target).applied_to(invariance.with_random_lengths(random, case, count, most_keys))
    if "paged" not in target.features:
        page_sizes = (None, None)
    forms = [in_mode_of(target, form) for form in invariance.forms(random, case, page_sizes)]
    if not target.serves_everything:
        forms = [form for form in forms if within_record(target, form) and accepts(target, form)]
    if not forms:
        pytest.skip("it declined every form of the batch")
    return invariance.differences(partial(target.run, fm.attention), random.choice(forms), forms)


def test_a_few_short_sequences(target, random):
    case = BASE.but(heads=(2, 1), causal=True)
    assert not differences(target, random, case, 3, 500, (None, 16))


@pytest.mark.large
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.usefixtures("slow_on_each_cpu_kernel")
def test_random_batches(target, random, kind):
    assert not differences(target, random, BASE.but(**KINDS[kind]))


@pytest.mark.large
@pytest.mark.parametrize(("dtype", "scales"), [("int8", "token"), ("float8_e4m3fn", "number")])
def test_eight_bit_caches(target, random, dtype, scales):
    if "narrow_kv" not in target.features and target.dtype.itemsize > 1:
        pytest.skip("it does not list narrow_kv")
    case = in_eight_bits(target, BASE.but(heads=(4, 1), causal=True), scales, dtype)
    assert not differences(target, random, case, page_sizes=(None, 1, 16))


@pytest.mark.large
@pytest.mark.parametrize(
    "terms",
    [
        {"mask": "bhqk", "blocky": True},
        {"bias": "bhqk", "bias_hides": True, "blocky": True, "alibi": "bh"},
        {"ranges": "bhq", "range_count": 2, "blocky": True},
        {"mask": "bhqk", "mask_block": (24, 100)},
    ],
    ids=["mask", "bias", "ranges", "mask_block"],
)
def test_terms_that_hide_blocks(target, random, terms):
    case = BASE.but(heads=(2, 1), **terms)
    assert not differences(target, random, case, 4, 900, (None, None, 16))


@pytest.mark.large
@pytest.mark.parametrize("name", ["mask", "bias"])
@pytest.mark.parametrize(
    ("rows", "hidden"),
    [(20, np.s_[..., :20, :64]), (40, np.s_[..., 40:, :128])],
    ids=["from-its-rows", "from-its-padding"],
)
def test_a_shared_term_s_padding_changes_nothing(target, random, name, rows, hidden):
    """The first keys are hidden from the short sequence's rows alone, or from all the others."""
    if name not in target.features:
        pytest.skip(f"it does not list {name}")
    case = accepted_form(target, BASE.but(q_lens=(rows, 90), kv_lens=(300, 400), heads=(1, 1)))
    call = arguments(case.but(lse=False))
    visible = np.ones((1, 1, 90, 400), bool)
    visible[hidden] = False
    term = visible if name == "mask" else np.where(visible, 0, -np.inf).astype(target.out_dtype)
    batch = target.run(fm.attention, **call, **{name: term})
    own = invariance.alone(case, call | {name: term}, 0)
    assert_same_bits(invariance.tokens_of(case, batch, 0), target.run(fm.attention, **own), name)


@pytest.mark.large
def test_a_thousand_sequences(target, random, pytestconfig):
    if target.kernel or not pytestconfig.getoption("long"):
        pytest.skip("needs --long, and the library's own choice")
    case = in_mode_of(target, BASE.but(dims=habits(target).dims))
    attend = partial(target.call, fm.attention)
    assert not invariance.differences_in_random_batches(attend, case, 1000, random.getrandbits(32))


@pytest.mark.large
def test_without_the_option_these_comparisons_fail(target, random):
    if not target.serves_everything or target.dtype.itemsize < 4:
        pytest.skip("only the CPU's own choice is known to follow the batch")
    assert differences(target, random, BASE.but(causal=True, batch_invariant=False))
