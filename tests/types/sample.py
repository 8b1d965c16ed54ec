"""What mypy and pyright must make of a user's program. .ci/lint runs both.

Each checker reports an `ignore` that it has no use for, so those lines must be errors.
"""

from typing import Any

import jax
import numpy as np
import torch
from numpy.typing import NDArray
from typing_extensions import assert_type

import fmha_native as fm
import fmha_native.jax as fj
import fmha_native.torch as ft

Array = NDArray[Any]


def with_numpy(flag: bool) -> None:
    q = np.zeros((2, 8, 100, 64), np.float32)
    assert_type(fm.attention(q, q, q, causal=True, kv_eff_lens=50, window=(9, None)), Array)
    assert_type(fm.attention([[1.0]], [[1.0]], [[2.0]]), Array)
    assert_type(fm.attention(q, q, q, return_lse=flag), Array | tuple[Array, Array])
    out, lse = assert_type(fm.attention(q, q, q, return_lse=True), tuple[Array, Array])
    assert_type(fm.reference.attention(q, q, q, return_lse=True), tuple[Array, Array])
    assert_type(fm.plan(q, q, q, causal=True)(q, q, q), Array)
    assert_type(fm.plan(q, q, q, return_lse=True)(q, q, q), tuple[Array, Array])
    assert_type(fm.explain(q, q, q, device="cpu").kernel, fm.Kernel)
    assert_type(fm.tune(q, q, q)[0].seconds, float)
    assert_type(fm.attention_backward(out, q, q, q, out, lse).k, Array)
    assert_type(fm.attention_backward(out, q, q, q, out, lse, wrt=["bias"]).bias, Array | None)
    assert_type(fm.merge([out, out], [lse, lse]), tuple[Array, Array])
    assert_type(fm.append(q, q, q, q, at=0), None)
    assert_type(fm.append(q, q, q, q, at=[0, 1], q=q), Array)
    assert_type(fm.matmul(np.eye(2, dtype=np.float32), np.eye(2, dtype=np.float32)), Array)


def with_other_arrays(q: Array, held: fm.DeviceArray, t: torch.Tensor, j: jax.Array) -> None:
    assert_type(fm.attention(held, held, held), fm.DeviceArray)
    assert_type(fm.attention(q, held, held), Array)
    assert_type(fm.attention(q, q, q, out=held), fm.DeviceArray)
    assert_type(fm.attention(t, t, t, return_lse=True), tuple[torch.Tensor, torch.Tensor])
    assert_type(fm.attention(j, j, j), jax.Array)
    assert_type(fm.attention_backward(t, t, t, t, t, t).q, torch.Tensor)
    assert_type(ft.attention(t, t, t, causal=True), torch.Tensor)
    assert_type(ft.attention(t, t, t, return_lse=True), tuple[torch.Tensor, torch.Tensor])
    assert_type(ft.append(t, t, t, t, at=0, q=t), torch.Tensor)
    assert_type(fm.plan(q, q, q, out=held)(q, q, q, out=held), fm.DeviceArray)
    assert_type(fm.attention(q, q, q, device=t.device, window=[3, 0], causal=np.True_), Array)
    assert_type(fj.attention(j, j, j, kv_eff_lens=j), jax.Array)


def mistakes(q: Array, t: torch.Tensor, j: jax.Array) -> None:
    fm.attention(q, q, q, is_causal=True)  # type: ignore
    fm.attention(q, q, q, layout="bsdh")  # type: ignore
    fm.attention(q, q, q, window=256)  # type: ignore
    fm.attention(q, q, q, return_lse=True).sum()  # type: ignore
    fm.plan(q, q, q, casual=True)  # type: ignore
    fm.explain(q, q, q, softmax_scale=0.1)  # type: ignore
    fm.tune(q, q, q, attn_mask=q)  # type: ignore
    fm.attention.explain(q, q, q, casual=True)  # type: ignore
    fm.attention_backward(q, q, q, q, q, q).bias.sum()  # type: ignore
    fm.attention_backward.plan(q, q, q, q, q, q, return_lse=True)  # type: ignore
    fm.append.explain(q, q, q, q, at=0, rotary_cos=q)  # type: ignore
    fm.merge.plan([q], [q], layuot="bshd")  # type: ignore
    ft.attention(t, t, t, dropout_p=0.1)  # type: ignore
    ft.append(t, t, t, t, at=0, cache_seqlens=t)  # type: ignore
    fj.attention(j, j, j, is_causal=True)  # type: ignore
