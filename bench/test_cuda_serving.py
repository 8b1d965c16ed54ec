"""Serving on CUDA, by the GPU's own clock. Each target is a ratio to a yardstick or a peer."""

from contextlib import suppress
from functools import partial
from importlib import import_module

import pytest
from test_cuda import agreeing, normal, sdpa_peers, torch

from fmha_native.tracking._yardsticks import Yardstick

# isort: split
from cuda_batches import Batch, CudaBatch, check_last_rows, integers
from test_cuda_zoo import measure_on_gpu

import fmha_native as fm
from fmha_native._check.cases import invariance
from fmha_native._check.cases.attention import Case

UNEVEN = [
    Batch(((1, 1, 131072), (1, 2048, 2048))),
    Batch(((128, 1, 2048), (1, 512, 4096))),
    Batch(((64, 1, 4096), (1, 128, 32768))),
    Batch(((255, 1, 512), (1, 1, 131072))),
    Batch(((16, 4, 5000), (3, 700, 700), (2, 40, 9000))),
    Batch(((90, 1, 1700), (7, 1, 23000), (2, 900, 3100)), (28, 4)),
]
PREFILLS = [
    Batch(((4, 4096, 4096),)),
    Batch(((3, 1500, 7000),), (40, 8)),
    Batch(((4, 4096, 4096),), dim=64),
    Batch(((2, 4096, 4096),), (16, 8), 256),
]
DECODES = [Batch(((32, 1, 4096),)), Batch(((64, 1, 16384),)), Batch(((50, 1, 6100),), (28, 4))]
SMALL_DECODES = [Batch(((128, 1, 1024),)), Batch(((1, 1, 32768),)), Batch(((1, 1, 2048),))]
# B, Hq, Hk and Sk.
ODD_GROUPS = [(32, 40, 8, 3000), (16, 28, 4, 5000), (24, 48, 8, 7001), (8, 56, 8, 11000)]
ODD_GROUPS += [(48, 28, 4, 1500), (3, 40, 8, 20000), (64, 12, 2, 3333), (20, 40, 8, 2500)]


def race(benchmark, call, flops, yardstick, peers=dict):
    run = partial(fm.attention, **call)
    measure_on_gpu(
        benchmark,
        run,
        kernel=fm.explain(**call).kernel.name,
        flops=flops,
        rivals=lambda: (peers(), [yardstick]),
    )


def flash_attention_3(*arrays, **options):
    """As a peer, if it is installed. It takes and returns "bshd"."""
    with suppress(ModuleNotFoundError):
        return {
            "FA3": partial(import_module("fa3_fwd_interface").flash_attn_func, *arrays, **options)
        }
    return {}


def race_pages(benchmark, batch, page_size):
    on_gpu = CudaBatch(batch)
    call = on_gpu.in_pages(page_size)
    on_gpu.check(fm.attention(**call))
    race(benchmark, call, batch.flops, Yardstick("contiguous calls", on_gpu.separately))


@pytest.mark.parametrize("batch", UNEVEN, ids=str)
def test_uneven_batch(benchmark, batch):
    race_pages(benchmark, batch, 16)


@pytest.mark.parametrize("page_size", [16, 1])
@pytest.mark.parametrize("batch", PREFILLS, ids=str)
def test_paged_prefill(benchmark, batch, page_size):
    race_pages(benchmark, batch, page_size)


@pytest.mark.parametrize("batch", [*UNEVEN, PREFILLS[0], *DECODES, *SMALL_DECODES], ids=str)
def test_batch_invariant(benchmark, batch):
    on_gpu = CudaBatch(batch)
    usual = on_gpu.in_pages(16)
    call = usual | {"batch_invariant": True}
    on_gpu.check(fm.attention(**call))
    race(benchmark, call, batch.flops, Yardstick("usual", partial(fm.attention, **usual)))


@pytest.mark.parametrize("case", ["fp8_prefill", "fp8_latent_cache"])
def test_batch_invariant_that_the_usual_kernel_declines(benchmark, case):
    if case == "fp8_prefill":
        usual = {name: normal(4, 16, 4096, 128).to(torch.float8_e4m3fn) for name in "qkv"}
    else:
        cache = normal(128, 1, 4096, 576).to(torch.float8_e4m3fn)
        usual = {"q": normal(128, 16, 1, 576), "k": cache, "v": cache[..., :512]}
    call = usual | {"batch_invariant": True}
    check_last_rows(fm.attention(**call), usual)
    flops = 2 * usual["q"][..., 0].numel() * 4096 * (usual["k"].shape[3] + usual["v"].shape[3])
    race(benchmark, call, flops, Yardstick("usual", partial(fm.attention, **usual)))


def test_a_thousand_sequences_keep_their_bits():
    case = Case((), (), (8, 2), (128, 128), "bfloat16", batch_invariant=True)
    attend = partial(fm.attention, device="cuda")
    assert not invariance.differences_in_random_batches(attend, case, 1000)


@pytest.mark.parametrize("page_size", [None, 64])
@pytest.mark.parametrize(
    ("sequences", "heads", "keys"), [(128, 16, 4096), (128, 128, 4096), (40, 64, 7040)]
)
def test_latent_decode(benchmark, sequences, heads, keys, page_size):
    q, cache = normal(sequences, 1, heads, 576), normal(sequences, keys, 1, 576)
    call = {"q": q, "k": cache, "layout": "bshd"}
    if page_size:
        table = torch.randperm(sequences * keys // page_size, device="cuda")
        call["k"] = cache.view(-1, page_size, 1, 576)[table.argsort()]
        call |= {
            "page_table": table.view(sequences, -1),
            "kv_eff_lens": integers([keys] * sequences),
        }
    call["v"] = call["k"][..., :512]
    out = fm.attention(**call)
    arrays = {"q": q, "k": cache, "v": cache[..., :512]}
    check_last_rows(out.transpose(1, 2), {name: x.transpose(1, 2) for name, x in arrays.items()})
    theirs = q[..., 512:], cache[..., 512:], cache[..., :512]
    peers = flash_attention_3(*theirs, qv=q[..., :512], softmax_scale=576**-0.5, num_splits=0)
    reading = Yardstick("reading the cache", cache.view(torch.float32).sum)
    race(benchmark, call, 2176 * sequences * heads * keys, reading, partial(agreeing, out, peers))


def quantised(arrays, dtype, by_token):
    narrow = {"q": arrays["q"]}
    for name in "kv":
        if not by_token:
            narrow[name] = arrays[name].to(dtype)
            continue
        narrow[f"{name}_scale"] = arrays[name].abs().amax(-1, keepdim=True).float() / 127
        narrow[name] = (arrays[name] / narrow[f"{name}_scale"]).round().to(dtype)
    return narrow


@pytest.mark.parametrize(("dtype", "by_token"), [("float8_e4m3fn", False), ("int8", True)])
@pytest.mark.parametrize("batch", [*DECODES, PREFILLS[0]], ids=str)
def test_eight_bit_cache(benchmark, batch, dtype, by_token):
    on_gpu = CudaBatch(batch)
    arrays = quantised(on_gpu.groups[0], getattr(torch, dtype), by_token)
    check_last_rows(fm.attention(**arrays, causal=True), arrays, causal=True)
    race(
        benchmark, arrays | {"causal": True}, batch.flops, Yardstick("bfloat16", on_gpu.separately)
    )


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "shape", [(4, 16, 4096, 128), (1, 16, 16384, 128), (4, 8, 4096, 256)], ids=str
)
def test_fp8_prefill(benchmark, shape, causal):
    wide = {name: normal(*shape) for name in "qkv"}
    arrays = {name: x.to(torch.float8_e4m3fn) for name, x in wide.items()}
    check_last_rows(fm.attention(**arrays, causal=causal), arrays, causal=causal)
    theirs = (x.transpose(1, 2).contiguous().to(torch.float8_e4m3fn) for x in wide.values())
    batch, heads, length, dim = shape
    race(
        benchmark,
        arrays | {"causal": causal},
        4 * batch * heads * length * (length + causal) * dim // (1 + causal),
        Yardstick("bfloat16", partial(fm.attention, **wide, causal=causal)),
        partial(flash_attention_3, *theirs, causal=causal),
    )


@pytest.mark.parametrize(("batch", "heads", "kv_heads", "keys"), ODD_GROUPS)
def test_odd_group(benchmark, batch, heads, kv_heads, keys):
    arrays = CudaBatch(Batch(((batch, 1, keys),), (heads, kv_heads))).groups[0]
    check_last_rows(out := fm.attention(**arrays), arrays)
    peers = agreeing(out, {"cuDNN": sdpa_peers(**arrays)["cuDNN"]})
    race(
        benchmark,
        arrays,
        512 * batch * heads * keys,
        Yardstick("cuDNN", peers["cuDNN"]),
        lambda: peers,
    )


@pytest.mark.parametrize("clock", ["gpu", "host"])
def test_append(benchmark, clock):
    """One token for each of 32 sequences, with rotary. By the host's clock, launches count too."""
    batch, capacity, half = 32, 4096, 64
    q, k, v = (normal(batch, heads, 1, 2 * half) for heads in (32, 8, 8))
    caches, their_caches = torch.zeros(
        (2, 2, batch, 8, capacity, 2 * half), dtype=q.dtype, device="cuda"
    )
    angles = torch.rand((capacity, half), device="cuda")
    cos, sin, sequences = angles.cos(), angles.sin(), torch.arange(batch, device="cuda")
    at = torch.randint(capacity, (batch,), device="cuda")

    def eagerly():
        own_cos, own_sin = cos[at][:, None, None], sin[at][:, None, None]

        def turned(x):
            first, second = x.chunk(2, -1)
            halves = first * own_cos - second * own_sin, second * own_cos + first * own_sin
            return torch.cat(halves, -1).to(x.dtype)

        their_caches[0][sequences, :, at] = turned(k)[:, :, 0]
        their_caches[1][sequences, :, at] = v[:, :, 0]
        return turned(q)

    call = {"k_cache": caches[0], "v_cache": caches[1], "k": k, "v": v, "at": at, "q": q}
    call["rotary"] = cos, sin
    run = partial(fm.append, **call)
    torch.testing.assert_close(run(), eagerly())
    torch.testing.assert_close(caches, their_caches)
    measure_on_gpu(
        benchmark,
        run,
        kernel=fm.append.explain(**call).kernel.name,
        flops=3 * (q.numel() + k.numel()),
        rivals=lambda: ({"torch": eagerly}, [Yardstick("torch", eagerly)]),
        **({"timer": None} if clock == "host" else {}),
    )
