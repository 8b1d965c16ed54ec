"""Random backward problems agree with the oracle, and with themselves in other forms."""

import pytest
from support.attention.cases import by_sequence
from support.attention_backward.cases import cached_arguments, with_results
from support.attention_backward.checks import assert_matches, cached_oracle, check_case, run
from support.checks import assert_same_bits
from support.guard_pages import all_guarded

import fmha_native as fm

pytestmark = pytest.mark.large
OP = "attention_backward"


def test_oracle(for_random_cases):
    for_random_cases(check_case, share=0.2, op=OP)


@pytest.mark.parametrize("side", ["first", "last"])
def test_it_stays_within_its_arrays(for_random_cases, side):
    """A fault here is a crash: -s shows the case."""

    def check(target, case):
        print(target, case)
        oracle = cached_oracle(case)
        call = all_guarded(with_results(case, cached_arguments(case), oracle.out, oracle.lse), side)
        gradients = target.call(fm.attention_backward, **call)
        assert_matches(oracle, gradients, case.layout, f"{target} on {case}")

    for_random_cases(check, share=0.05, op=OP)


def test_group_equals_batch(for_random_cases):
    """The packed form's gradients meet the bound of the batch."""

    def check(target, case):
        batch = case.but(group=False, layout="bhsd", rank=4, wrt=("q", "k", "v"))
        packed = case.but(group=True, wrt=batch.wrt)
        gradients, others = check_case(target, batch), check_case(target, packed)
        for name, side in (("q", 0), ("k", 1), ("v", 1)):
            rows, first = by_sequence(packed, getattr(others, name), side), 0
            for b, _, length in batch.slots(side)[1]:
                getattr(gradients, name)[b, :, :length] = rows[:, first : first + length]
                first += length
        assert_matches(cached_oracle(batch), gradients, context=f"{target} on {packed}")

    for_random_cases(check, share=0.02, needs={"batch", "group", "eff_lens"}, op=OP)


@pytest.mark.usefixtures("restored_threads")
def test_the_same_bits_on_any_number_of_threads(for_random_cases):
    def check(target, case):
        case = case.but(deterministic=True)
        call, oracle, results = cached_arguments(case), cached_oracle(case), []
        for threads in 1, 2 + case.seed % 6:
            fm.set_num_threads(threads)
            results.append(run(target, case, call, oracle.out, oracle.lse))
        for name in case.wanted:
            assert_same_bits(*(getattr(x, name) for x in results), f"d{name} of {target} on {case}")

    for_random_cases(check, share=0.03, needs={"deterministic"}, op=OP)
