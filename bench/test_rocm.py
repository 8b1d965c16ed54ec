"""The CK back end on arrays held by an AMD GPU, beside CK's own matrix product and, where torch
sees that GPU, torch's attention."""

from contextlib import suppress
from functools import cache, partial

import numpy as np
import pytest
from harness import check, to_numpy
from training import SEED, check_gradients, step
from workloads import GPU_DECODE, GPU_DENSE, GPU_RAGGED, GPU_WINDOW, Workload, ragged

import fmha_native as fm
from fmha_native._bench.append_accuracy import AppendOracle
from fmha_native._check.cases import append
from fmha_native.tracking._measuring import measure
from fmha_native.tracking._yardsticks import Yardstick

torch = None
with suppress(ImportError):
    import torch  # before any GPU is wanted, so that both use its HIP runtime

PLATFORM = "rocm"
PRODUCT_SIZE = 8192
PAGE_SIZE = 16
PREFILL = Workload("grouped_causal", (2, 32, 8, 4096, 4096, 128), causal=True)
HEAD_DIMS = [Workload(f"d{d}", (4, 16, 16, 4096, 4096, d)) for d in (32, 96)]
FLOAT32 = [Workload(f"d{d}", (2, 8, 8, 4096, 4096, d)) for d in (64, 128)]
DOCUMENTS = ragged("documents", 12, 6.5, 4096, 16, 128, causal=True)
TRAINED = [*(w for w in GPU_DENSE if w.shape[3] == 4096), PREFILL, GPU_RAGGED, GPU_WINDOW]


def on_gpu(array):
    return fm.to_device(array, PLATFORM)


@pytest.fixture
def race(benchmark):
    if not any(d.usable and d.platform == PLATFORM for d in fm.devices()):
        pytest.skip("no usable AMD GPU")
    # A copy to the host waits for the work before it on the default stream.
    timed = partial(measure, benchmark, synchronize=on_gpu(np.zeros(1, np.float32)).numpy)

    def run_race(run, explanation, flops, peers, bytes=None):
        name = explanation.kernel.name
        timed(run, kernel=name, flops=flops, bytes=bytes, rivals=lambda: (peers(), [product()]))

    return run_race


@cache
def product():
    a = np.random.default_rng(0).standard_normal((PRODUCT_SIZE,) * 2, np.float32).astype("bfloat16")
    run = partial(fm.matmul, on_gpu(a), on_gpu(a), out=on_gpu(a))
    return Yardstick("matmul", run, flops=2 * PRODUCT_SIZE**3)


def explained(function, *arrays, **options):
    try:
        return function.explain(*arrays, **options)
    except fm.UnsupportedError as error:
        pytest.skip(str(error).partition("\n")[0])


def torch_sees_gpu():
    return torch is not None and torch.cuda.is_available()


def torch_attention(workload, dropout=0.0):
    """None where torch cannot solve the workload in one call on this GPU."""
    if not torch_sees_gpu() or workload.lengths or workload.window:
        return None
    options = {"is_causal": workload.causal, "enable_gqa": workload.shape[1] != workload.shape[2]}
    return partial(torch.nn.functional.scaled_dot_product_attention, dropout_p=dropout, **options)


def forward_peers(workload, arrays):
    if (attend := torch_attention(workload)) is None:
        return {}
    run = partial(attend, *(torch.from_dlpack(on_gpu(x)) for x in arrays))
    ours = fm.attention(*arrays, **workload.options(), device=PLATFORM).astype(np.float32)
    error = np.linalg.norm(to_numpy(run()).astype(np.float32) - ours) / np.linalg.norm(ours)
    assert error < 0.02, f"torch is off by {error:.1%}"
    return {"torch": run}


def race_forward(race, workload, arrays, pools=None, **options):
    """`pools` stand in for k and v in our own call."""
    held = [on_gpu(x) for x in (arrays[0], *(pools or arrays[1:]))]
    options |= workload.options() | {"out": on_gpu(arrays[0])}
    explanation = explained(fm.attention, *held, **options)
    run = partial(fm.attention, *held, **options)
    check(workload, *arrays, run().numpy())
    peers = partial(forward_peers, workload, arrays)
    race(run, explanation, workload.flops, peers, workload.kv_bytes(arrays[1].dtype))


@pytest.mark.parametrize(
    "workload", [*GPU_DENSE, GPU_RAGGED, GPU_WINDOW, *GPU_DECODE, PREFILL, *HEAD_DIMS], ids=str
)
def test_attention(race, workload):
    race_forward(race, workload, workload.arrays("bfloat16"))


@pytest.mark.parametrize("workload", FLOAT32, ids=str)
def test_float32(race, workload):
    race_forward(race, workload, workload.arrays("float32"))


@pytest.mark.parametrize("workload", [*GPU_DECODE, PREFILL], ids=str)
def test_pages(race, workload):
    """torch reads the same keys from a contiguous cache."""
    arrays = workload.arrays("bfloat16")
    batch, _, heads, _, keys, dim = workload.shape
    order = np.random.default_rng(0).permutation(batch * keys // PAGE_SIZE)

    def pool(x):
        pages = x.reshape(batch, heads, -1, PAGE_SIZE, dim).swapaxes(1, 2)
        return pages.reshape(-1, heads, PAGE_SIZE, dim)[order]

    table, lengths = on_gpu(order.argsort().reshape(batch, -1)), on_gpu(np.full(batch, keys))
    pools = [pool(x) for x in arrays[1:]]
    race_forward(race, workload, arrays, pools, page_table=table, kv_eff_lens=lengths)


@pytest.mark.parametrize("workload", [*GPU_DECODE, PREFILL], ids=str)
def test_fp8(race, workload):
    """In the arch's own flavour. torch has the same numbers in bfloat16."""
    flavours = [k.dtype for k in fm.kernels(PLATFORM) if k.dtype.itemsize == 1]
    if not flavours:
        pytest.skip("no fp8 kernel runs on this GPU")
    arrays = workload.arrays(flavours[0])
    held, wide = [on_gpu(x) for x in arrays], [x.astype("bfloat16") for x in arrays]
    options = workload.options() | {"out": on_gpu(wide[0])}
    explanation = explained(fm.attention, *held, **options)
    run = partial(fm.attention, *held, **options)
    check(workload, *arrays, run().numpy())
    peers = partial(forward_peers, workload, wide)
    race(run, explanation, workload.flops, peers, workload.kv_bytes(flavours[0]))


def test_documents_as_key_ranges(race):
    """Packed sequences, posed as one. torch gets them as a mask."""
    workload, lengths = DOCUMENTS, DOCUMENTS.lengths
    arrays, ends = workload.arrays("bfloat16"), np.cumsum(lengths)
    ranges = np.stack([ends - lengths, ends], axis=-1).repeat(lengths, axis=0)[:, None]
    held = [on_gpu(x) for x in arrays]
    options = {"key_ranges": on_gpu(ranges), "causal": True, "out": on_gpu(arrays[0])}
    explanation = explained(fm.attention, *held, **options)
    run = partial(fm.attention, *held, **options)
    check(workload, *arrays, run().numpy())

    def peers():
        if not torch_sees_gpu():
            return {}
        mask = np.tri(ends[-1], dtype=bool) & (np.arange(ends[-1]) >= ranges[..., 0])
        tensors = map(torch.from_dlpack, (*held, on_gpu(mask)))
        return {"torch": partial(torch.nn.functional.scaled_dot_product_attention, *tensors)}

    race(run, explanation, workload.flops, peers)


def test_append(race):
    """One token for each of 32 sequences, with rotary, beside the same work in eager torch."""
    case = append.Case((1,) * 32, tuple(range(32)), 64, (32, 8), (128, 128), "bfloat16", rotary=128)
    call = append.arguments(case)
    held = {name: on_gpu(x) for name, x in call.items() if isinstance(x, np.ndarray)}
    held["rotary"] = tuple(map(on_gpu, call["rotary"]))
    explanation = explained(fm.append, **held)
    q = fm.append(**held).numpy()
    verdicts = AppendOracle(**call).verdicts(q, **{x: held[x].numpy() for x in case.updated})
    assert all(verdict.passed for verdict in verdicts.values())

    def peers():
        if not torch_sees_gpu():
            return {}
        arrays = (*(held[x] for x in ("k_cache", "v_cache", "k", "v", "q", "at")), *held["rotary"])
        return {"torch": partial(eager_append, *map(torch.from_dlpack, arrays))}

    race(partial(fm.append, **held), explanation, 3 * (q.size + call["k"].size), peers)


def eager_append(k_cache, v_cache, k, v, q, at, cos, sin):
    cos, sin = cos[at, None, None], sin[at, None, None]

    def rotated(x):
        first, second = x.chunk(2, dim=-1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)

    slots = torch.arange(len(at), device=at.device), slice(None), at
    k_cache[slots], v_cache[slots] = rotated(k)[:, :, 0], v[:, :, 0]
    return rotated(q)


@pytest.mark.parametrize(
    ("deterministic", "dropout"),
    [(False, 0.0), (True, 0.0), (False, 0.1)],
    ids=["free", "ordered", "dropout"],
)
@pytest.mark.parametrize("workload", TRAINED, ids=str)
def test_training_step(race, workload, deterministic, dropout):
    """Forward plus backward. torch's sums are in a free order."""
    qkv = workload.arrays("bfloat16")
    dout = qkv[0][..., ::-1].copy()
    held = [on_gpu(x) for x in (dout, *qkv)]
    options = workload.options() | {"dropout": dropout, "seed": SEED}
    results = fm.attention(*held[1:], return_lse=True, **options)
    options["deterministic"] = deterministic
    explanation = explained(fm.attention_backward, *held, *results, **options)

    def gradients(dout):
        return [x if x is None else x.numpy() for x in step(on_gpu(dout), *held[1:], **options)]

    def peers():
        if (attend := torch_attention(workload, dropout)) is None:
            return {}
        dout, *leaves = map(torch.from_dlpack, held)
        leaves = [x.requires_grad_() for x in leaves]
        return {"torch": lambda: torch.autograd.grad(attend(*leaves), leaves, dout)}

    check_gradients(workload, dout, *qkv, gradients, dropout)
    race(partial(step, *held, **options), explanation, 3.5 * workload.flops, peers)
