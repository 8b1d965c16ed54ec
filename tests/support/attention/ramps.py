"""Ramps: q = k = 0 and v[j] = j + 1, so a row's output is the mean of its visible j + 1."""

import numpy as np
import pytest

import fmha_native as fm
from fmha_native._bench.accuracy import epsilon

from ..checks import describe
from ..placement import blank
from .fitting import habits


def ramp(target, rows, keys, batch=1, heads=(1, 1), dims=None):
    if target.dtype.itemsize == 1 and keys > 16:
        pytest.skip("fp8 cannot count so far")
    d, dv = dims or habits(target).dims
    v = np.empty((batch, heads[1], keys, dv), target.dtype)
    v[...] = np.arange(1, keys + 1).astype(target.dtype)[:, None]
    q = np.zeros((batch, heads[0], rows, d), target.dtype)
    k = np.zeros((batch, heads[1], keys, d), target.dtype)
    if habits(target).v_in_k and dv <= d:
        k[..., :dv], v = v, k[..., :dv]
    return {"q": q, "k": k, "v": v}


def packed_ramp(target, q_lens, kv_lens, heads=(1, 1)):
    call = ramp(target, sum(q_lens), sum(kv_lens), heads=heads)
    call["v"][...] = np.concatenate([np.arange(1.0, n + 1) for n in kv_lens])[:, None]
    starts = [np.cumsum([0, *lens]).astype(np.int32) for lens in (q_lens, kv_lens)]
    return call | {"seqstart_q": starts[0], "seqstart_k": starts[1]}


def attend(target, call, **options):
    """Runs into an `out` full of NaN. For a kernel with only group mode, packs the batch."""
    call = call | options
    q, k, v = (call[name] for name in "qkv")
    shape = (*q.shape[:-1], v.shape[-1])
    if "batch" in target.features or "seqstart_q" in call:
        call = _idle_options(target, call) | call
        return target.run(fm.attention, **call, out=blank(shape, target.out_dtype))
    for name, x in (("seqstart_q", q), ("seqstart_k", k)):
        call[name] = np.arange(len(q) + 1, dtype=np.int32) * x.shape[2]
    if len(q) == 1:
        return attend(target, call)
    for name in "qkv":
        call[name] = np.concatenate(call[name], axis=1)[None]
    return np.stack(np.split(attend(target, call)[0], len(q), axis=1))


def _idle_options(target, call):
    """The options that the kernel demands, at values that leave the answer as it is."""
    sizes = call["q"].shape[2], call["k"].shape[2]
    idle = {
        "mask": lambda: {"mask": np.ones(sizes, bool)},
        "bias": lambda: {"bias": np.zeros(sizes, target.out_dtype)},
        "alibi": lambda: {"alibi_slopes": np.zeros(call["q"].shape[1], np.float32)},
        "softcap": lambda: {"softcap": 30.0},
    }
    return {n: x for f in idle.keys() & habits(target).features for n, x in idle[f]().items()}


def assert_rows(out, expected, by_head=False):
    """Each row holds one value, given as [row] or [batch, row], to two units of rounding."""
    __tracebackhide__ = True
    expected = np.atleast_2d(np.asarray(expected, np.float64))
    expected = expected[:, :, None, None] if by_head else expected[:, None, :, None]
    wrong = ~(np.abs(out.astype(np.float64) - expected) <= 2 * epsilon(out.dtype) * expected)
    if wrong.any():
        expected, axes = np.broadcast_to(expected, out.shape), ("batch", "head", "row", "channel")
        pytest.fail(describe("out", wrong, out, expected, axes), pytrace=False)
