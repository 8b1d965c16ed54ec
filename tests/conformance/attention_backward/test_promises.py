"""What is promised beyond accuracy on ordinary inputs: containment, range and repeatability."""

import numpy as np
import pytest
from support.attention.catalogue import everything
from support.attention_backward.cases import BackwardCase, arguments, cached_arguments
from support.attention_backward.checks import (
    accepted_or_skip,
    assert_matches,
    cached_oracle,
    check_case,
    check_changed,
    forward_results,
    run,
)
from support.checks import assert_same_bits

import fmha_native as fm

large = pytest.mark.large
pytestmark = pytest.mark.usefixtures("_not_reblocked")
MODEST = BackwardCase((70, 70), (150, 150), heads=(2, 1), causal=True)


def one_head(rows, keys, **options):
    return BackwardCase((rows,), (keys,), heads=(1, 1), **options)


def needs_same_bits(target):
    if "deterministic" not in target.features:
        pytest.skip("it does not promise the same bits")


def assert_same_gradients(actual, expected, title):
    for name, gradient in actual._asdict().items():
        if gradient is not None:
            assert_same_bits(gradient, getattr(expected, name), f"d{name} {title}")


@pytest.mark.parametrize("options", ["few", "all"])
def test_after_the_library_s_own_forward_pass(backward, options):
    """With no `into`, and with the order of sums left free."""
    case = everything(backward, MODEST.but(dlse=True)) if options == "all" else MODEST
    case = accepted_or_skip(backward, case.but(deterministic=False))
    call = cached_arguments(case)
    out, lse = forward_results(backward, call)
    gradients = backward.run(fm.attention_backward, **call, out=out, lse=lse)
    for name, gradient in gradients._asdict().items():
        assert (gradient is not None) == (name in case.wanted)
        assert gradient is None or gradient.dtype == call[name].dtype
    assert_matches(cached_oracle(case), gradients, context=f"{backward} on {case}")


@large
@pytest.mark.usefixtures("restored_threads")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": True},
        {"bias": "k", "sinks": True},
        {"bias": "qk", "dropout": 0.1},
        {"mask": "qk", "mask_block": (90, 100), "ranges": "q", "blocky": True},
    ],
    ids=["plain", "causal", "key bias and sinks", "bias and dropout", "sparse"],
)
def test_same_bits_every_time(backward, options):
    """Many tiles add to each gradient: on a GPU, more than run at once."""
    needs_same_bits(backward)
    batch, rows, keys, heads = (2, 700, 2100, (8, 2))
    if backward.platform == "cpu":
        batch, rows, keys, heads = (1, 200, 1100, (2, 1))
    case = BackwardCase((rows,) * batch, (keys,) * batch, heads, spread=1.0, **options)
    case = accepted_or_skip(backward, case)
    call = cached_arguments(case)
    results = forward_results(backward, call)
    fm.set_num_threads(1)
    first = run(backward, case, call, *results)
    for threads in (2, 5):
        fm.set_num_threads(threads)
        again = run(backward, case, call, *results)
        assert_same_gradients(again, first, f"differs with {threads} threads")


@large
@pytest.mark.parametrize("causal", [False, True], ids=["plain", "causal"])
@pytest.mark.parametrize("deterministic", [True, False], ids=["ordered", "free"])
def test_more_tiles_than_run_at_once(backward, causal, deterministic):
    """Copies of one problem, each with `dout` times a power of 2, need only one oracle."""
    case = BackwardCase((200,), (330,), (2, 1), causal=causal, deterministic=deterministic)
    case = accepted_or_skip(backward, case)
    if backward.platform == "cpu" or case.features - {"batch", "causal", "deterministic"}:
        pytest.skip("needs a plain batch on a GPU")
    count = 353 if causal else 101  # enough triangles for several to follow each other
    oracle, factors = cached_oracle(case), np.resize([1, -2, 4, -1, 2], (count, 1, 1, 1))
    call = cached_arguments(case) | {"out": oracle.out, "lse": oracle.lse}
    call |= {x: call[x].repeat(len(factors), axis=0) for x in ("dout", "q", "k", "v", "out", "lse")}
    call["dout"] *= factors.astype(backward.dtype)
    wide = np.result_type(np.float32, backward.dtype)
    furthest = {}
    for name, gradient in zip("qkv", backward.run(fm.attention_backward, **call), strict=False):
        copies = gradient.astype(wide) / factors.astype(wide)
        errors = ((copies - getattr(oracle.gradients, name).astype(wide)) ** 2).sum(axis=(1, 2, 3))
        furthest[name] = copies[[errors.argmax()]]  # which is a NaN, if there is one
    assert_matches(oracle, fm.Gradients(**furthest), context=f"{backward} on copies of {case}")


@large
@pytest.mark.parametrize("garbage", [np.nan, np.inf])
def test_another_sequence_changes_nothing(backward, garbage):
    """The middle one of three packed sequences is all garbage."""
    needs_same_bits(backward)
    case = BackwardCase((3, 20, 4), (37, 150, 9), (2, 1), group=True, wrt=("q", "k", "v"))
    case = accepted_or_skip(backward, case)
    call, clean, oracle = arguments(case), check_case(backward, case), cached_oracle(case)
    call |= {"out": oracle.out.copy(), "lse": oracle.lse.copy()}

    def places(name):
        slots = case.slots(name in ("k", "v"))[1]
        return [np.s_[b, :, start : start + length] for b, start, length in slots]

    for name in ("dout", "q", "k", "v", "out", "lse"):
        call[name][places(name)[1]] = garbage
    gradients = backward.run(fm.attention_backward, **call)
    for name in "qkv":
        for place in places(name)[::2]:
            actual, expected = (getattr(x, name)[place] for x in (gradients, clean))
            assert_same_bits(actual, expected, f"a neighbour's garbage changed d{name}")


@large
def test_garbage_is_not_left_for_the_next_call(backward):
    """As it would be in a workspace that is not cleared."""
    for case in MODEST, MODEST.but(deterministic=False):
        case = accepted_or_skip(backward, case)
        call, oracle = arguments(case), cached_oracle(case)
        call["dout"].fill(np.nan)
        assert np.isnan(run(backward, case, call, oracle.out, oracle.lse).v).any()
        check_case(backward, case)


@large
@pytest.mark.parametrize(("rows", "keys"), [(8192, 12), (12, 8192)])
def test_long_sums(backward, rows, keys):
    """Of terms that do not cancel, so that a sum in the input dtype would stall."""
    side = "dout" if rows > keys else "k"

    def shift(call):
        call[side] += backward.dtype.type(2)

    case = one_head(rows, keys, spread=1.0)
    if not backward.kernel:
        case = case.but(dims=(16, 16))
    check_changed(backward, case, shift)


@large
@pytest.mark.parametrize("offset", [-300.0, 300.0])
def test_scores_all_far_from_zero(backward, offset):
    def shift(call):
        call["q"][..., 0], call["k"][..., 0] = call["q"].shape[-1] ** 0.5, offset

    check_changed(backward, one_head(20, 150), shift)


@large
@pytest.mark.parametrize("factor", [2.0**-8, 2.0**8])
def test_a_scaled_loss(backward, factor):
    def scale(call):
        call["dout"] *= backward.dtype.type(factor)

    check_changed(backward, one_head(70, 150), scale)


@large
@pytest.mark.parametrize(
    "options",
    [{"spread": 20.0}, {"value_mean": 8.0}, {"softcap": 50.0, "spread": 40.0}, {"scale": 0.0}],
    ids=["one key has each row's weight", "dP nearly cancels", "a softcap saturates", "no scale"],
)
def test_differences_of_nearly_equal_terms(backward, options):
    check_case(backward, accepted_or_skip(backward, one_head(70, 150, **options)))
