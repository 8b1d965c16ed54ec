"""With `batch_invariant`, a sequence has the same gradients alone as in a batch."""

import pytest

import fmha_native as fm
from fmha_native._check.cases import attention_backward, invariance
from fmha_native._check.cases.attention_backward import BackwardCase
from fmha_native._check.cases.fitting import in_mode_of

# Far more keys than rows, and the reverse, so that both sides are split.
CASE = BackwardCase(
    (3, 2100, 300, *(40,) * 14), (4200, 30, 700, *(2100,) * 14), (4, 4), (32, 32), padding=(2, 70)
)


def differing_sequences(backward, case):
    def gradients(call):
        forward = {x: call[x] for x in call.keys() - {"dout", "wrt", "deterministic"}}
        out, lse = backward.choice_for("attention").run(fm.attention, **forward, return_lse=True)
        return backward.run(fm.attention_backward, **call, out=out, lse=lse)[:3]

    case = in_mode_of(backward, case)
    call = attention_backward.arguments(case)
    together = gradients(call)
    return [
        sequence
        for sequence in range(4)
        for side, whole, own in zip(
            (0, 1, 1), together, gradients(invariance.alone(case, call, sequence)), strict=True
        )
        if invariance.tokens_of(case, whole, sequence, side).tobytes() != own.tobytes()
    ]


@pytest.mark.large
@pytest.mark.usefixtures("_not_reblocked")
@pytest.mark.parametrize("options", [{}, {"group": True, "causal": True}], ids=["batch", "group"])
def test_gradients(backward, options):
    if "batch_invariant" not in backward.features:
        pytest.skip("it does not list batch_invariant")
    assert not differing_sequences(backward, CASE.but(batch_invariant=True, **options))


@pytest.mark.large
def test_without_the_option_that_comparison_fails(backward):
    if not backward.serves_everything or backward.dtype.itemsize < 4:
        pytest.skip("only the CPU's own choice is known to follow the batch")
    assert differing_sequences(backward, CASE)
