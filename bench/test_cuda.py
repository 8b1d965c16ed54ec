"""The CUDA back end on arrays held by the GPU, beside cuDNN, FlashAttention and FlexAttention."""

from contextlib import suppress
from functools import partial
from importlib import import_module

import pytest
from harness import check
from workloads import CPU_DENSE, GPU_DENSE, GPU_RAGGED, GPU_WINDOW

import fmha_native as fm
from fmha_native.tracking._measuring import measure
from fmha_native.tracking._yardsticks import Yardstick, gpu_product

torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("torch sees no CUDA device", allow_module_level=True)

from torch.nn.attention import SDPBackend, sdpa_kernel  # noqa: E402
from torch.nn.attention.flex_attention import create_block_mask, flex_attention  # noqa: E402

sdpa = torch.nn.functional.scaled_dot_product_attention
LATER_FLASH_ATTENTIONS = {"FA3": "fa3_fwd_interface", "FA4": "flash_attn.cute"}
SPREAD_CASES = ("d64_s1024", "d128_s1024_causal", "d128_s4096")


def normal(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def tensors(workload):
    torch.manual_seed(0)
    return [normal(*shape) for shape in workload.shapes()]


def sdpa_peers(q, k, v, **options):
    def on(backend):
        with sdpa_kernel(backend):
            return sdpa(q, k, v, enable_gqa=q.shape[1] != k.shape[1], **options)

    backends = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FA2": SDPBackend.FLASH_ATTENTION}
    return {name: partial(on, backend) for name, backend in backends.items()}


def later_flash_attentions(q, k, v, names=LATER_FLASH_ATTENTIONS, **options):
    """Those that are installed, on copies in their own layout."""
    is_packed = "cu_seqlens_q" in options
    arrays = [x.transpose(1, 2).contiguous()[0 if is_packed else ...] for x in (q, k, v)]

    def by_head(module):
        attend = module.flash_attn_varlen_func if is_packed else module.flash_attn_func
        result = attend(*arrays, **options)
        out = result[0] if isinstance(result, tuple) else result
        return (out[None] if is_packed else out).transpose(1, 2)

    peers = {}
    for name in names:
        with suppress(ModuleNotFoundError):
            peers[name] = partial(by_head, import_module(LATER_FLASH_ATTENTIONS[name]))
    return peers


def agreeing(out, peers):
    """The peers, once each has been seen to solve the same problem."""
    for name, run in peers.items():
        error = (run() - out).float().norm() / out.float().norm()
        assert error < 0.02, f"{name} is off by {error:.1%}"
    return peers


def race(benchmark, workload, arrays, peers, ceiling=gpu_product, paged=None, **options):
    """`paged` stands in for `arrays` in our own call."""
    ours = paged or arrays
    run = partial(fm.attention, *ours, **options)
    out = run()
    check(workload, *arrays, out)
    measure(
        benchmark,
        run,
        kernel=fm.explain(*ours, **options).kernel.name,
        flops=workload.flops,
        bytes=workload.kv_bytes("bfloat16"),
        rivals=lambda: (agreeing(out, peers()), [ceiling()]),
        synchronize=torch.cuda.synchronize,
    )


def race_dense(benchmark, workload, arrays):
    def peers():
        later = later_flash_attentions(*arrays, causal=workload.causal)
        return sdpa_peers(*arrays, is_causal=workload.causal) | later

    race(benchmark, workload, arrays, peers, causal=workload.causal)


@pytest.mark.parametrize("workload", GPU_DENSE, ids=str)
def test_dense(benchmark, workload):
    race_dense(benchmark, workload, tensors(workload))


@pytest.mark.parametrize("spread", [3, 6])
@pytest.mark.parametrize("workload", [w for w in GPU_DENSE if w.name in SPREAD_CASES], ids=str)
def test_wide_scores(benchmark, workload, spread):
    """Trained models' scores spread further than unit normal ones, and move the maximum more."""
    q, k, v = tensors(workload)
    arrays = spread * q, k, v
    race_dense(benchmark, workload, arrays)


def test_ragged(benchmark):
    packed = [x[0].transpose(0, 1).contiguous() for x in tensors(GPU_RAGGED)]
    starts = torch.from_numpy(GPU_RAGGED.options()["seqstart_q"]).cuda()
    longest = max(GPU_RAGGED.lengths)

    def by_head(x):
        return x.transpose(0, 1)[None]

    def varlen():
        attend = torch.ops.aten._flash_attention_forward
        return by_head(attend(*packed, starts, starts, longest, longest, 0.0, True, False)[0])

    def peers():
        theirs = {"cu_seqlens_q": starts, "cu_seqlens_k": starts, "causal": True}
        theirs |= {"max_seqlen_q": longest, "max_seqlen_k": longest}
        return {"FA2 varlen": varlen} | later_flash_attentions(*map(by_head, packed), **theirs)

    options = {"seqstart_q": starts, "seqstart_k": starts, "max_seqlen_q": longest, "causal": True}
    race(benchmark, GPU_RAGGED, [*map(by_head, packed)], peers, **options)


def in_window(batch, head, row, key):
    return (key <= row) & (key >= row - GPU_WINDOW.window[0])


def test_window(benchmark):
    arrays = tensors(GPU_WINDOW)

    def peers():
        blocks = create_block_mask(in_window, None, None, *GPU_WINDOW.shape[3:5])
        flex = torch.compile(flex_attention)
        later = later_flash_attentions(*arrays, ["FA4"], window_size=GPU_WINDOW.window)
        return {"FlexAttention": partial(flex, *arrays, block_mask=blocks)} | later

    race(benchmark, GPU_WINDOW, arrays, peers, window=GPU_WINDOW.window)


def test_window_as_mask(benchmark):
    arrays = tensors(GPU_WINDOW)
    positions = torch.arange(GPU_WINDOW.shape[3], device="cuda")
    mask = in_window(None, None, positions[:, None], positions)
    race(benchmark, GPU_WINDOW, arrays, lambda: {"SDPA": partial(sdpa, *arrays, mask)}, mask=mask)


def test_host_time(benchmark):
    """So little work that the GPU waits for the host."""
    workload = CPU_DENSE[0]
    arrays = tensors(workload)
    theirs = partial(sdpa, *arrays)
    race(benchmark, workload, arrays, lambda: {"SDPA": theirs}, lambda: Yardstick("SDPA", theirs))


@pytest.mark.parametrize("size", [1024, 4096])
def test_matmul(benchmark, size):
    a, b = normal(size, size), normal(size, size)
    run = partial(fm.matmul, a, b)
    exact = a[-64:].double() @ b.double()
    torch.testing.assert_close(run()[-64:].double(), exact, rtol=2**-7, atol=1e-2)
    measure(
        benchmark,
        run,
        kernel=fm.matmul.explain(a, b).kernel.name,
        flops=2 * size**3,
        rivals=lambda: ({"torch": partial(torch.matmul, a, b)}, [gpu_product()]),
        synchronize=torch.cuda.synchronize,
    )
