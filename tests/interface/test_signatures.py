"""What programs rely on. A later release may add to these, and may change nothing in them."""

import dataclasses
import inspect
from importlib import import_module

import pytest

import ctypes_utils
import fmha_native as fm
import fmha_utils

ARRAYS = (
    "mask=None, bias=None, alibi_slopes=None, sinks=None, q_eff_lens=None, kv_eff_lens=None, "
    "seqstart_q=None, seqstart_k=None, page_table=None, out=None, stream=None"
)
OPTIONS = (
    f"{ARRAYS}, scale=None, causal=False, window=None, align='bottom_right', softcap=None, "
    "q_offset=None, max_seqlen_q=None, dropout=0.0, seed=None, key_ranges=None, mask_block=None, "
    "q_scale=None, k_scale=None, v_scale=None, out_dtype=None, batch_invariant=False, "
    "layout='bhsd', return_lse=False, device=None, kernel=None"
)
BACKWARD = (
    "dout, q, k, v, out, lse, *, dlse=None, wrt=('q', 'k', 'v'), into=None, deterministic=True, "
    + OPTIONS.replace("out=None, ", "").replace("return_lse=False, ", "")
)
SIGNATURES = {
    "attention": f"q, k, v, *, {OPTIONS}",
    "reference.attention": f"q, k, v, *, {OPTIONS}",
    "attention_backward": BACKWARD,
    "reference.attention_backward": BACKWARD,
    "append": (
        "k_cache, v_cache, k, v, *, at, q=None, rotary=None, interleaved=False, positions=None, "
        "seqstart=None, page_table=None, k_scale=None, v_scale=None, write_scales=False, "
        "layout='bhsd', device=None, kernel=None, stream=None"
    ),
    "masks.causal": "queries, keys=None",
    "masks.window": "queries, keys=None, *, left, right=0",
    "masks.leading_and_window": "queries, keys=None, *, leading, left",
    "masks.prefix_lm": "queries, keys=None, *, prefix",
    "masks.chunks": "queries, keys=None, *, size",
    "masks.left_padding": "padding",
    "masks.documents": "lengths",
    "masks.segments": "ids",
    "masks.tree": "parents, *, cached=0",
    "masks.neighbourhood": "grid, size, *, clipped=False",
    "masks.union": "first, *others",
    "masks.intersection": "first, *others",
    "masks.from_dense": "mask",
    "masks.to_dense": "ranges, keys",
    "masks.picture": "ranges, keys, *, size=32",
    "plan": "q, k, v, **options",
    "explain": "q, k, v, **options",
    "tune": "q, k, v, **options",
    "matmul": "a, b, *, out=None, device=None, kernel=None, stream=None",
    "merge": "outs, lses, *, layout='bhsd', out=None, device=None, kernel=None, stream=None",
    "kernels": "device=None",
    "devices": "",
    "pinned_empty": "shape, dtype",
    "to_device": "array, device",
    "set_num_threads": "n",
    "get_num_threads": "",
}
ADAPTERS = {
    "scaled_dot_product_attention": (
        "query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, "
        "enable_gqa=False"
    ),
    "register_transformers": "",
}
COMPAT = {
    "FmhaKernelSpec": "name, hdim=128, pipeline='qr_async', tile_m0=128, tile_n0=128, tile_k0=32",
    "FmhaProblem": (
        "batch=2, nhead_q=8, nhead_k=8, seqlen_q=128, seqlen_k=128, hdim_q=128, hdim_v=128"
    ),
    "FmhaKernelConfig": (
        "family='fwd', data_type='fp16', mode='batch', vlayout='r', hdim_q=128, hdim_v=128"
    ),
    "FmhaRegistry": "name='fmha'",
    "FmhaRegistry.build": "self, verbose=False, max_workers=None",
    "FmhaRegistry.register_kernel": "self, config",
    "FmhaResult": "success, output=None, time_ms=0.0, tflops=0.0, error=''",
    "FmhaRunner": "config",
    "FmhaRunner.run": (
        "self, Q, K, V, prob, mask_type=0, bias_type=0, has_lse=0, has_dropout=0, has_logits=0, "
        "has_sink=0, has_skip=0, api_family='fwd', data_type=None, **kwargs"
    ),
    "FmhaSetupResult": "success, config=None, runner=None, library_path='', error=''",
    "FmhaValidator": "rtol=0.01, atol=0.01",
    "FmhaValidator.check": "self, output, reference",
    "cpu_attention_bwd": "Q, K, V, out, dO, P, scale",
    "cpu_attention_fwd": "Q, K, V, scale, mask_type=0",
    "cpu_attention_fwd_with_intermediates": "Q, K, V, scale",
    "detect_gpu_arch": "fallback='cpu'",
    "setup_fmha_dispatcher": "config, output_dir=None, verbose=False",
    "setup_multiple_fmha_dispatchers": (
        "configs, output_dir=None, verbose=False, max_workers=None, executor=None, "
        "progress_callback=None"
    ),
    "spec_to_config": "spec, dtype='fp16', arch=None",
    "Dispatcher": "registry, lib=None",
    "Dispatcher.run": "self, A, B, M, N, K",
    "GemmResult": "output, time_ms, status, tflops, kernel_name",
    "GemmSetupResult": "success, dispatcher=None, lib=None, registry=None",
    "KernelConfig": "dtype_a='fp16', dtype_b='fp16', dtype_c='fp16', dtype_acc='fp32'",
    "Registry": "lib=None, name='default'",
    "Registry.build": "self, verbose=False, max_workers=None",
    "Registry.register_kernel": "self, config",
    "Validator": "rtol=0.001, atol=0.01",
    "Validator.check": "self, result, reference",
    "cleanup_gemm": "",
    "reset_for_example": "verbose=False",
    "setup_gemm_dispatcher": (
        "config, registry_name='gemm_registry', verbose=True, auto_rebuild=True"
    ),
    "setup_multiple_gemm_dispatchers": (
        "configs, registry_name='gemm_registry', verbose=True, max_workers=None"
    ),
}
FIELDS = {
    "Kernel": "name op backend platform arch dtype head_dim head_dim_v tile pipeline features",
    "Device": "name platform arch description usable reason",
    "Explanation": "kernel device reason alternatives rejected copies tuned",
}


def assert_still_accepts(function, released):
    promised = inspect.signature(eval(f"lambda {released}: None")).parameters
    actual = inspect.signature(function).parameters
    for place, (name, old) in enumerate(promised.items()):
        assert actual[name].kind == old.kind
        assert old.default is old.empty or actual[name].default == old.default
        assert old.kind != old.POSITIONAL_OR_KEYWORD or list(actual)[place] == name
    added = [actual[name] for name in actual.keys() - promised.keys()]
    assert all(parameter.default is not parameter.empty for parameter in added)


@pytest.mark.parametrize("name", SIGNATURES)
def test_function(name):
    assert_still_accepts(eval(name, vars(fm)), SIGNATURES[name])


@pytest.mark.parametrize("name", ADAPTERS)
def test_adapter(name):
    pytest.importorskip("torch")
    assert_still_accepts(getattr(import_module("fmha_native.torch"), name), ADAPTERS[name])


@pytest.mark.parametrize("name", COMPAT)
def test_compat(name):
    assert_still_accepts(eval(name, vars(fmha_utils) | vars(ctypes_utils)), COMPAT[name])


@pytest.mark.parametrize("name", FIELDS)
def test_record(name):
    assert {f.name for f in dataclasses.fields(getattr(fm, name))} >= set(FIELDS[name].split())


def test_plan_takes_every_array_by_name():
    call = {"q": [[1.0]], "k": [[1.0]], "v": [[2.0]]}
    assert fm.plan(**call)(**call, **eval(f"dict({ARRAYS})")) == 2


def test_gradients():
    assert fm.Gradients._fields == ("q", "k", "v", "bias", "sinks")


def test_timing():
    assert fm.Timing._fields == ("kernel", "seconds")


def test_errors():
    assert issubclass(fm.UnsupportedError, NotImplementedError)
    assert issubclass(fm.DeviceError, RuntimeError)


def test_every_public_name_is_pinned_here():
    functions = {name.partition(".")[0] for name in SIGNATURES}
    classes = {*FIELDS, "Gradients", "Timing", "Plan", "DeviceArray"}
    classes |= {"UnsupportedError", "DeviceError"}
    assert set(fm.__all__) == functions | classes
    assert {f"masks.{name}" for name in fm.masks.__all__} <= SIGNATURES.keys()
    compat = {name.partition(".")[0] for name in COMPAT}
    assert {*fmha_utils.__all__, *ctypes_utils.__all__} == compat
