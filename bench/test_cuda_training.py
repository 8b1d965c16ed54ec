"""The backward pass and dropout on arrays held by the GPU, beside cuDNN, FlashAttention-2, torch's
"efficient" kernel and, where it is installed, FlashAttention-4."""

from functools import partial

import pytest
from test_cuda import SDPBackend, normal, sdpa, sdpa_kernel, tensors, torch
from training import SEED, check_gradients, step
from workloads import GPU_DENSE, GPU_RAGGED, GPU_WINDOW, Workload

import fmha_native as fm
from fmha_native.tracking._measuring import measure
from fmha_native.tracking._yardsticks import gpu_product

BACKENDS = {
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "FA2": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}
MIDDLE_LENGTH = [workload for workload in GPU_DENSE if workload.shape[3] == 4096]
OTHER_SHAPES = [
    Workload("short", (128, 12, 12, 128, 128, 64)),
    Workload("encoder", (32, 12, 12, 512, 512, 64)),
    Workload("odd_length", (7, 20, 20, 1500, 1500, 64)),
    Workload("grouped_causal", (2, 32, 8, 3000, 3000, 128), causal=True),
    Workload("one_kv_head_causal", (1, 16, 1, 4096, 4096, 128), causal=True),
    Workload("few_keys", (4, 8, 8, 4096, 77, 64)),
    Workload("few_rows", (1, 8, 8, 256, 32768, 128)),
]
BIASES = [
    (Workload("shared_d64", (16, 32, 32, 1024, 1024, 64)), 1),
    (Workload("shared_d128", (4, 16, 16, 4096, 4096, 128)), 1),
    (Workload("own_d64", (8, 16, 16, 1024, 1024, 64)), 8),
    (Workload("own_d128", (4, 16, 16, 2048, 2048, 128)), 4),
]


def inputs(workload):
    """dout, q, k and v, as "bhsd" views of the "bshd" arrays that models have."""
    q, k, v = tensors(workload)
    return [x.transpose(1, 2).contiguous().transpose(1, 2) for x in (normal(*q.shape), q, k, v)]


def options_of(workload):
    options = workload.options()
    if workload.lengths:
        starts = torch.from_numpy(options["seqstart_q"]).cuda()
        longest = max(workload.lengths)
        options |= {"seqstart_q": starts, "seqstart_k": starts, "max_seqlen_q": longest}
    return options


def backward_of(forward, dout, *arrays):
    leaves = [x.detach().requires_grad_() for x in arrays]
    return partial(torch.autograd.grad, forward(*leaves), leaves, dout, retain_graph=True)


def on_backend(name, q, k, v, bias=None, **options):
    with sdpa_kernel(BACKENDS[name]):
        return sdpa(q, k, v, bias, enable_gqa=q.shape[1] != k.shape[1], **options)


def flash_attention_4(workload, deterministic):
    cute = pytest.importorskip("flash_attn.cute")
    options = {"causal": workload.causal, "window_size": workload.window or (None, None)}
    if workload.lengths:
        starts, longest = options_of(workload)["seqstart_q"], max(workload.lengths)
        options |= {"cu_seqlens_q": starts, "cu_seqlens_k": starts}
        options |= {"max_seqlen_q": longest, "max_seqlen_k": longest}

    def forward(*arrays):
        attend = cute.flash_attn_varlen_func if workload.lengths else cute.flash_attn_func
        arrays = [x.transpose(1, 2) for x in arrays]
        arrays = [x.squeeze(0) for x in arrays] if workload.lengths else arrays
        out = attend(*arrays, deterministic=deterministic, **options)[0]
        return (out[None] if workload.lengths else out).transpose(1, 2)

    return forward


def agreeing(gradients, peers):
    """The peers, once each has been seen to give the same gradients."""
    for name, run in peers.items():
        for theirs, ours in zip(run(), (x for x in gradients if x is not None), strict=True):
            error = (theirs - ours).float().norm() / ours.float().norm()
            assert error < 0.02, f"{name} is off by {error:.1%}"
    return peers


def race_backward(benchmark, workload, peers, deterministic=False, kernel=None):
    """`peers` names torch's back ends, and "FA4"."""
    dout, *qkv = arrays = inputs(workload)
    options = options_of(workload)
    results = fm.attention(*qkv, return_lse=True, **options)
    options |= {"deterministic": deterministic, "kernel": kernel}

    def run(dout=dout):
        return fm.attention_backward(dout, *qkv, *results, **options)

    def forward(name):
        if name == "FA4":
            return flash_attention_4(workload, deterministic)
        return partial(on_backend, name, is_causal=workload.causal)

    def rivals():
        runs = {name: backward_of(forward(name), *arrays) for name in peers}
        return agreeing(run(), runs), [gpu_product()]

    check_gradients(workload, *arrays, run)
    measure(
        benchmark,
        run,
        kernel=fm.attention_backward.explain(*arrays, *results, **options).kernel.name,
        flops=2.5 * workload.flops,
        rivals=rivals,
        synchronize=torch.cuda.synchronize,
    )


def race_step(benchmark, workload, dropout=0.0, bias=None):
    dout, *qkv = arrays = inputs(workload)
    terms = [] if bias is None else [bias]
    options = {"causal": workload.causal, "dropout": dropout, "seed": SEED, "bias": bias}
    wrt = ("q", "k", "v", "bias")[: 3 + len(terms)]
    q, k, v = qkv
    run = partial(step, q=q, k=k, v=v, wrt=wrt, deterministic=False, **options)

    def their_step(name):
        forward = partial(on_backend, name, is_causal=workload.causal, dropout_p=dropout)
        return backward_of(forward, dout, *qkv, *terms)()

    def serves(name):
        try:
            return bool(their_step(name))
        except RuntimeError:
            return False

    def rivals():
        runs = {name: partial(their_step, name) for name in BACKENDS if serves(name)}
        return runs if dropout else agreeing(run(dout), runs), [gpu_product()]

    check_gradients(workload, *arrays, run, dropout, bias)
    measure(
        benchmark,
        partial(run, dout),
        kernel=fm.explain(*qkv, **options).kernel.name,
        flops=3.5 * workload.flops,
        rivals=rivals,
        synchronize=torch.cuda.synchronize,
    )


@pytest.mark.parametrize("workload", GPU_DENSE + OTHER_SHAPES, ids=str)
def test_backward(benchmark, workload):
    race_backward(benchmark, workload, ["FA4", "cuDNN"])


@pytest.mark.parametrize("workload", GPU_DENSE, ids=str)
def test_deterministic(benchmark, workload):
    race_backward(benchmark, workload, ["FA4"], deterministic=True)


@pytest.mark.parametrize("workload", [GPU_RAGGED, GPU_WINDOW], ids=str)
def test_irregular(benchmark, workload):
    race_backward(benchmark, workload, ["FA4"])


@pytest.mark.parametrize("workload", MIDDLE_LENGTH, ids=str)
def test_sm80_backward(benchmark, workload):
    wanted = ("attention_backward", "sm80", "bfloat16", workload.shape[5])
    names = [k.name for k in fm.kernels("cuda") if (k.op, k.arch, k.dtype, k.head_dim) == wanted]
    if not names:
        pytest.skip("the sm80 library is not installed")
    race_backward(benchmark, workload, ["FA2"], kernel=names[0])


@pytest.mark.parametrize("workload", [w for w in GPU_DENSE if w.shape[3] <= 4096], ids=str)
def test_dropout(benchmark, workload):
    race_step(benchmark, workload, dropout=0.1)


@pytest.mark.filterwarnings("ignore::UserWarning")  # torch's, on each back end that declines
@pytest.mark.parametrize(("workload", "batch"), BIASES, ids=[str(w) for w, _ in BIASES])
def test_bias(benchmark, workload, batch):
    _, heads, _, rows, keys, _ = workload.shape
    race_step(benchmark, workload, bias=normal(batch, heads, rows, keys))
