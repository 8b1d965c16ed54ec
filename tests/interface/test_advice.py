"""Errors that say what to write instead, and words that fit the machine."""

import re
import typing

import numpy as np
import pytest

import fmha_native as fm
from fmha_native._keywords import _ADVICE

from .helpers import append_operands, backward_operands, normal, operands, run_python

KEYWORDS = {
    "is_causal": "write causal=True, with align='top_left'",
    "attn_mask": "write mask= for booleans, or bias=",
    "softmax_scale": "write scale=",
    "cu_seqlens_q": "write seqstart_q=",
    "cu_seqlens_k": "write seqstart_k=",
    "cu_seqlen_k": "if you mean cu_seqlens_k, write seqstart_k=",
    "seq_lens": "write kv_eff_lens=",
    "cache_seqlens": "write kv_eff_lens=",
    "casual": "did you mean 'causal'?",
    "Mask": "did you mean 'mask'?",
    "kv_lens": "did you mean 'kv_eff_lens'?",
}


@pytest.mark.parametrize("keyword", KEYWORDS)
def test_a_keyword_names_ours(keyword):
    calls = [(x, operands()) for x in (fm.attention, fm.plan, fm.explain, fm.tune)]
    for function, call in *calls, (fm.attention_backward, backward_operands()):
        with pytest.raises(TypeError, match=re.escape(f"{keyword!r}; {KEYWORDS[keyword]}")):
            function(**call, **{keyword: None})


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_so_it_does_in_a_framework(framework):
    pytest.importorskip(framework)
    attention = pytest.importorskip(f"fmha_native.{framework}").attention
    assert "causal" in typing.get_type_hints(attention)
    for keyword, advice in KEYWORDS.items():
        with pytest.raises(TypeError, match=re.escape(advice)):
            attention(**operands(), **{keyword: None})


def test_advice_fits_the_function():
    with pytest.raises(TypeError, match=r"append\(\) got .* 'cache_seqlens'; write at=$"):
        fm.append(*list(append_operands().values())[:4], cache_seqlens=3)
    with pytest.raises(TypeError, match="at is None or missing"):
        fm.append(*list(append_operands().values())[:4])
    with pytest.raises(TypeError, match=r"argument 'is_causal'$"):
        fm.matmul(normal(2, 2), normal(2, 2), is_causal=True)
    with pytest.raises(TypeError, match=r"argument 'colour'$"):
        fm.attention(**operands(), colour=1)
    with pytest.raises(TypeError, match=r"the plan got .*; write page_table="):
        fm.plan(**operands())(**operands(), block_table=[[0]])


def test_all_advice_is_in_keywords_that_exist():
    ours = {name for x in (fm.attention, fm.append) for name in x.__signature__.parameters}
    for _, needed, advice in _ADVICE:
        assert {needed, *re.findall(r"(\w+)=", advice)} <= ours


@pytest.mark.parametrize(
    ("width", "options"),
    [(64, {"kv_eff_lens": [5, 6, 7]}), (64, {"mask": np.ones((3, 1, 1, 9), bool)}), (2048, {})],
    ids=["lengths", "mask", "every head in one axis"],
)
def test_three_axes_that_were_meant_as_a_batch(width, options):
    x = normal(3, 9, width)
    with pytest.raises(
        ValueError, match=re.escape("A 3-D q is one sequence, [H, S, D]. For [B, S")
    ):
        fm.attention(x, x, x, **options)
    with pytest.raises(ValueError, match=re.escape("[S, H, D]")):
        fm.attention(x, x, x, **options, layout="bshd")
    x = x.reshape(3, 9, -1, 64)
    assert fm.attention(x, x, x, **options, layout="bshd").shape == x.shape


def test_three_axes_in_append():
    with pytest.raises(ValueError, match="A 3-D k is one sequence"):
        fm.append(normal(3, 9, 8), None, normal(3, 1, 8), None, at=[1, 2, 3])


def test_packed_tokens_are_meant_to_have_three_axes():
    x = normal(9, 2, 8)
    with pytest.raises(ValueError, match=r"as long as seqstart_q$"):
        fm.attention(x, x, x, seqstart_q=[0, 4, 9], seqstart_k=[0, 9], layout="bshd")


def test_a_tensor_that_needs_gradients_is_sent_to_the_adapter():
    q = pytest.importorskip("torch").ones(2, 8, requires_grad=True)
    with pytest.raises(TypeError, match=r"use fmha_native\.torch for gradients"):
        fm.attention(q, q, q)


def test_explain_speaks_of_no_gpu_that_is_absent():
    code = """
    for n in 8, 2**16:
        x = np.broadcast_to(np.float32(0), (32, n, 128))
        print(fm.explain(x, x, x).reason)
    """
    hidden = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1", "FMHA_NATIVE_DEVICE": ""}
    reasons = run_python(code, **hidden).splitlines()
    assert ["other" in reason and "GPU" not in reason for reason in reasons] == [True, True]
