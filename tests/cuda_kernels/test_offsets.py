"""What `q_offset`, and rows outside the keys, ask of the CUDA kernels."""

import numpy as np
import pytest
from support.attention.cases import LONGEST, Case, arguments
from support.attention.fitting import check_or_skip, fittings
from support.attention.ramps import ramp
from support.checks import assert_same_bits

import fmha_native as fm

pytestmark = pytest.mark.large


@pytest.mark.parametrize(("rows", "keys"), [(70, 150), (1, 2300)], ids=["whole", "split"])
@pytest.mark.parametrize("side", [-1, 1], ids=["before", "after"])
def test_alibi_loses_nothing_far_from_the_keys(target, rows, keys, side):
    """Going further lowers a row's logits alike, which shows only in its LSE."""
    near = keys if side > 0 else -rows
    far = side * (LONGEST - rows - keys)
    call = arguments(fittings(target, Case((rows,), (keys,), alibi="h", q_offset=near))[-1])
    out, lse = target.run(fm.attention, **call)
    far_out, far_lse = target.run(fm.attention, **call | {"q_offset": far})
    assert_same_bits(far_out, out, "the distance changed the weights")
    lowered = lse - abs(far - near) * call["alibi_slopes"].astype(np.float64)[:, None]
    np.testing.assert_allclose(far_lse, lowered, rtol=4 * np.finfo(lse.dtype).eps)


@pytest.mark.parametrize("side", [-1, 1], ids=["before", "after"])
def test_alibi_weighs_alike_all_rows_on_one_side(target, side):
    """Each row is measured from its own nearest key, however long the sequence."""
    rows, keys = 3000, 40
    case = Case((rows,), (keys,), alibi="h", q_offset=keys - 1 if side > 0 else 1 - rows)
    call = arguments(fittings(target, case)[0])
    if "dropout" in call:
        pytest.skip("each row has its own dropout mask")
    call["q"] = np.repeat(call["q"][..., :1, :], rows, axis=-2)
    out, _ = target.run(fm.attention, **call)
    assert_same_bits(out, np.repeat(out[..., :1, :], rows, axis=-2), "the rows differ")


OUTSIDE = Case((100,), (4,), heads=(2, 1), seed=147, alibi="h", sinks=True)
AGAINST_A_SINK = {
    "after": OUTSIDE.but(causal=True, align="top_left"),
    "before": OUTSIDE,
    "split": OUTSIDE.but(q_lens=(3,), kv_lens=(2300,), q_offset=2390),
    "biased": OUTSIDE.but(
        dims=(17, 104), causal=True, align="top_left", bias="k", bias_dtype="float16", group=True
    ),
}


@pytest.mark.parametrize("name", AGAINST_A_SINK)
def test_rows_outside_the_keys_against_a_sink(target, name):
    """The sink takes nearly all the weight, so any error in the logits scales the whole row."""
    check_or_skip(target, AGAINST_A_SINK[name])


def test_offsets_that_the_previous_kernel_wrote(target):
    """On Hopper a kernel starts before the one before it ends, and must not read them till then."""
    if target.held != "all_gpu":
        pytest.skip("for offsets on the GPU")
    torch = pytest.importorskip("torch")
    dtype = getattr(torch, target.dtype.name)
    arrays = ramp(target, 1, 128).values()
    q, k, v = (torch.tensor(x.astype(np.float32), device="cuda").to(dtype) for x in arrays)

    # A long call on zeros, whose output is the offset 0.
    zeros = torch.zeros((1, 1, 2**18, 64), dtype=torch.float16, device="cuda")
    written = torch.empty_like(zeros[:, :, :1])
    offsets = written.view(torch.int32).flatten()[:1]
    for _ in range(5):
        offsets.fill_(100)
        fm.attention(zeros[:, :, :1], zeros, zeros, out=written)
        try:
            out = fm.attention(q, k, v, causal=True, q_offset=offsets, kernel=target.kernel)
        except fm.UnsupportedError as error:
            target.declined(error)
        assert (out == 1).all()
