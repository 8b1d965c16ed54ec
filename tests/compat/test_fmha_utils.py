import dataclasses
import json

import ml_dtypes
import numpy as np
import pytest

import fmha_native as fm
import fmha_utils as fu
from fmha_native._bench.accuracy import Oracle
from fmha_native._bench.gradient_accuracy import GradientOracle

PROBLEM = fu.FmhaProblem(2, 4, 2, 37, 70, 64, 64)
NINE_SPECS = [
    *(("qr_async", m0, n0, 32) for m0 in (64, 128) for n0 in (64, 128)),
    *(("qr_async", m0, 128, 64) for m0 in (64, 128)),
    *(("qr", m0, n0, 32) for m0, n0 in ((128, 128), (64, 128), (128, 64))),
]


def arrays(dtype=np.float16):
    random = np.random.default_rng(0)
    shapes = (PROBLEM.q_shape(), PROBLEM.k_shape(), PROBLEM.v_shape())
    return [random.standard_normal(shape).astype(dtype) for shape in shapes]


def runner(**fields):
    setup = fu.setup_fmha_dispatcher(fu.FmhaKernelConfig(hdim_q=64, hdim_v=64, **fields))
    assert setup.success, setup.error
    return setup.runner


def assert_computes(result, operands, **options):
    assert result.success, result.error
    assert Oracle(*operands, **options).judge(result.output.astype(operands[0].dtype)).passed


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_nine_specs_are_nine_exact_kernels(dtype):
    registry = fu.FmhaRegistry()
    for spec in NINE_SPECS:
        registry.register_kernel(fu.spec_to_config(fu.FmhaKernelSpec("", 128, *spec), dtype, "cpu"))
    setups = registry.build()
    assert [(s.kernel.pipeline, *s.kernel.tile) for s in setups] == NINE_SPECS
    assert all(setup.exact and setup.runner and setup.kernel in fm.kernels() for setup in setups)
    for setup in setups:
        reopened = fu.FmhaRunner.from_library(setup.library_path)
        assert reopened.run(*arrays(), PROBLEM).kernel == setup.kernel


def test_without_an_exact_instance_the_nearest_runs():
    odd = runner(gfx_arch="cpu", tile_m0=48, tile_n0=64, pad_s=False, wave_m0=3, pipeline="v3")
    result = odd.run(*arrays(), PROBLEM)
    assert (result.kernel.tile, result.exact) == ((64, 64, 32), False)
    assert_computes(result, arrays())


each_flag = pytest.mark.parametrize(
    ("flags", "options"),
    [
        ({"window_left": 3}, {}),
        ({"mask_type": 1}, {"causal": True, "align": "top_left"}),
        ({"mask_type": 2}, {"causal": True}),
        ({"mask_type": "b", "window_left": 5}, {"window": (5, 0)}),
        ({"mask_type": 3, "window_left": 5}, {"window": (5, None)}),
        ({"mask_type": 3, "window_left": 0, "window_right": 2}, {"window": (0, 2)}),
        ({"bias_type": 1, "has_logits": 1, "is_group_mode": 1, "unknown": 1}, {}),
        ({"bias_type": 2, "alibi_slopes": [1, 0, 2, 1]}, {"alibi_slopes": [1, 0, 2, 1]}),
        ({"has_sink": 1, "api_family": "splitkv"}, {"sinks": np.zeros(4)}),
        ({"has_dropout": 1}, {"dropout": 0.2, "seed": 1}),
        ({"has_dropout": 1, "dropout": 0.5, "seed": (7, 3)}, {"dropout": 0.5, "seed": (7, 3)}),
        ({"dropout": 0.5, "seed": 7}, {"dropout": 0.5, "seed": 7}),
        ({"seed": 7}, {}),
    ],
)


@each_flag
def test_flags(flags, options):
    result = runner().run(*arrays(), PROBLEM, **flags)
    assert_computes(result, arrays(), **options)
    assert result.tflops == pytest.approx(2 * 2 * 4 * 37 * 70 * 128 / result.time_ms / 1e9)


def both_passes(one, operands, **flags):
    """The result of `run_bwd`, and its dO."""
    forward = one.run(*operands, PROBLEM, has_lse=1, **flags)
    d_out = np.random.default_rng(1).standard_normal(PROBLEM.o_shape(), np.float32)
    result = one.run_bwd(*operands, forward.output, forward.lse, d_out, PROBLEM, **flags)
    assert result.success, result.error
    assert result.kernel.op == "attention_backward"
    return result, d_out.astype(result.kernel.dtype)


def assert_gradients(result, d_out, operands, **options):
    gradients = [x.astype(d_out.dtype) for x in result.output]
    assert not GradientOracle(d_out, *operands, **options).faults([*gradients, result.dbias])


@each_flag
def test_flags_of_the_backward_pass(flags, options):
    result, d_out = both_passes(runner(), arrays(), **flags)
    assert_gradients(result, d_out, arrays(), **options)
    assert result.tflops == pytest.approx(2.5 * PROBLEM.num_ops / result.time_ms / 1e9)


@pytest.mark.parametrize("family", ["bwd_dot_do_o", "bwd_dq_dk_dv", "bwd_convert_dq"])
def test_backward_families(family):
    wanted = {"bias": "bias", "dbias": True, "dropout_variant": "dropout_wg16"}
    one = runner(family=family, data_type="bf16", deterministic=True, **wanted)
    assert {"bias", "dropout", "deterministic"} <= one.kernel.features
    bias = np.random.default_rng(2).standard_normal((4, 1, 70), np.float32)
    flags = {"bias": bias, "has_dbias": True, "has_dropout": True, "is_deterministic": True}
    reopened = fu.FmhaRunner.from_library(one.library_path)
    result, d_out = both_passes(reopened, arrays(np.float32), **flags)
    assert (result.kernel, result.output[0].dtype) == (one.kernel, np.float32)
    rounded = [x.astype(ml_dtypes.bfloat16) for x in arrays(np.float32)]
    wrt = "q", "k", "v", "bias"
    assert_gradients(result, d_out, rounded, bias=bias, dropout=0.2, seed=1, wrt=wrt)


@pytest.mark.parametrize(
    ("perm", "row_major", "v_axes"),
    [(0, 1, (0, 2, 1, 3)), (1, 0, (0, 1, 3, 2)), (0, 0, (0, 3, 1, 2))],
)
def test_layouts(perm, row_major, v_axes):
    q, k, v = arrays()
    q, k = (x if perm else x.swapaxes(1, 2).copy() for x in (q, k))
    v = v.transpose(v_axes).copy()
    flags = {"perm": perm, "is_v_rowmajor": row_major}
    assert_computes(runner().run(q, k, v, PROBLEM, **flags), arrays())
    assert_gradients(*both_passes(runner(), (q, k, v), **flags), arrays())


def test_v_layout_defaults_to_the_configurations():
    q, k, v = arrays()
    by_column = runner(vlayout="c")
    assert_computes(by_column.run(q, k, v.swapaxes(2, 3).copy(), PROBLEM), arrays())
    assert_computes(by_column.run(q, k, v, PROBLEM, is_v_rowmajor=1), arrays())


def test_long_spellings_are_accepted():
    spelled = runner(mask="window_generic", bias="elementwise_bias", qscale="no_scale")
    result = spelled.run(*arrays(), PROBLEM, mask_type="bottom_right")
    assert_computes(result, arrays(), causal=True)


def test_a_library_that_cannot_run_here_is_not_replaced(monkeypatch):
    path = runner().library_path
    monkeypatch.setattr(fm.Kernel, "unavailable", "its device is absent")
    with pytest.raises(fm.DeviceError, match="its device is absent"):
        fu.FmhaRunner.from_library(path)


def test_data_type_defaults_to_the_configurations():
    bf16 = runner(data_type="bf16")
    result = bf16.run(*arrays(np.float32), PROBLEM, has_lse=1)
    assert (result.kernel.dtype, result.output.dtype) == (ml_dtypes.bfloat16, np.float32)
    assert result.lse.shape == (2, 4, 37)
    assert_computes(result, [x.astype(ml_dtypes.bfloat16) for x in arrays(np.float32)])
    assert bf16.run(*arrays(), PROBLEM, data_type="fp16").kernel.dtype == np.float16


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"family": "bwd_dq_dk_dv", "dbias": True}, "wrt names bias, which was not given"),
        ({"data_type": "fp8bf16"}, "fp8"),
        ({"gfx_arch": "gfx1"}, "arch 'gfx1' is not available: "),
        ({"gfx_arch": "mi300"}, "arch is 'mi300'"),
        ({"hdim_q": 2048}, "1 to 1024"),
    ],
)
def test_setup_fails_with_the_reason(fields, words):
    setup = fu.setup_fmha_dispatcher(fu.FmhaKernelConfig(**fields))
    assert (setup.success, setup.runner, setup.kernel) == (False, None, None)
    assert words in setup.error


def test_run_fails_with_the_reason():
    q, k, v = arrays()
    results = {
        "dropout is 2": runner().run(q, k, v, PROBLEM, has_dropout=1, dropout=2),
        "fp8": runner().run(q, k, v, PROBLEM, data_type="fp8fp32"),
        "appendkv": runner().run(q, k, v, PROBLEM, api_family="appendkv"),
        "mask_type is 4": runner().run(q, k, v, PROBLEM, mask_type=4),
        "K has shape (2, 70, 2, 64)": runner().run(q, k.swapaxes(1, 2), v, PROBLEM),
        "call run_bwd": runner().run(q, k, v, PROBLEM, api_family="bwd"),
        "LSE has shape": runner().run_bwd(q, k, v, q, q, q, PROBLEM),
    }
    for words, result in results.items():
        assert (result.success, result.output, words in result.error) == (False, None, True)


def test_detected_arch_is_the_default_and_runs(monkeypatch):
    arch = fu.detect_gpu_arch(fallback="gfx942")
    assert fu.FmhaKernelConfig().gfx_arch == arch
    assert (runner().kernel.platform == "cpu") == (arch == "cpu")
    monkeypatch.setenv("FMHA_NATIVE_DEVICE", "cpu")
    assert fu.detect_gpu_arch() == "cpu"


def test_names_and_json():
    config = fu.FmhaKernelConfig(gfx_arch="gfx942")
    tail = "qr_async_t128x128x32x128x32x128{}_w32x32x16_pad{}111_mask=no_bias=no_{}bpc=-1"
    assert config.name == "fmha_fwd_fp16_batch_h128_" + tail.format("", 1, "")
    config = dataclasses.replace(
        config, hdim_v=64, tile_tag="a", pad_s=False, lse=True, page_size=16
    )
    assert config.name == "fmha_fwd_fp16_batch_h128x64_" + tail.format(".a", 0, "lse=1_ps=16_")
    document = json.loads(config.to_codegen_json())
    assert (document["arch"], document["signature"]["hdim_v"]) == ("gfx942", 64)
    assert document["algorithm"]["wave"] == [4, 1, 1, 4, 1, 1, 1, 1, 1]


@pytest.mark.parametrize("mask_type", [0, 1, 2])
def test_forward_reference(mask_type):
    align = "top_left" if mask_type == 1 else "bottom_right"
    expected = fm.reference.attention(*arrays(), causal=mask_type > 0, align=align)
    result = fu.cpu_attention_fwd(*arrays(), PROBLEM.scale, mask_type)
    np.testing.assert_allclose(result, expected, atol=1e-5)


def test_backward_reference_against_finite_differences():
    q, k, v, d_out, step = np.random.default_rng(0).standard_normal((5, 1, 2, 6, 4))
    out, weights = fu.cpu_attention_fwd_with_intermediates(q, k, v, 0.5)
    for index, gradient in enumerate(fu.cpu_attention_bwd(q, k, v, out, d_out, weights, 0.5)):
        moved = [x + 1e-7 * step * (place == index) for place, x in enumerate((q, k, v))]
        change = ((fu.cpu_attention_fwd(*moved, 0.5) - out) * d_out).sum() / 1e-7
        assert change == pytest.approx((gradient * step).sum(), rel=1e-4)


def test_validator():
    assert fu.FmhaValidator().check([1, 2.5], [1, 2]) == (False, 0.5, pytest.approx(0.25))
    assert fu.FmhaValidator().check([1.01], [1])[0]
    assert not fu.FmhaValidator().check([np.nan], [1])[0]
