"""An engine's step, `append` and attention over pages, on each library's arrays and in a graph."""

import numpy as np
import pytest

import fmha_native as fm

from ..helpers import check, normal

PAGE, PAGES, HEADS, DIM = 16, 300, (8, 2), 64
TABLE = np.random.default_rng(0).permutation(3 * PAGES).astype(np.int32).reshape(3, PAGES)
ANGLES = np.outer(np.arange(PAGE * PAGES), 1e4 ** -np.linspace(0, 1, DIM // 2, endpoint=False))
ROTARY = np.cos(ANGLES).astype(np.float32), np.sin(ANGLES).astype(np.float32)
# Each sequence's length before a step, and its new tokens.
MIXTURES = [
    ((4700, 0, 30), (1, 118, 1)),
    ((5, 4000, 9), (1, 1, 0)),
    ((2000, 0, 4000), (40, 20, 60)),
]


def pools(dtype):
    """The caches and their scales, full of earlier tokens."""
    k, v = (normal(3 * PAGES, PAGE, HEADS[1], DIM, seed=seed) for seed in (1, 2))
    if dtype != "int8":
        return {"k_cache": k, "v_cache": v}
    scale = np.full((*k.shape[:3], 1), 1 / 25, np.float32)
    k, v = ((25 * x).astype(np.int8) for x in (k, v))
    return {"k_cache": k, "v_cache": v, "k_scale": scale, "v_scale": scale.copy()}


def step(caches, q, k, v, at, lengths, starts, table, rotary):
    scales = {name: caches[name] for name in caches if name.endswith("scale")}
    common = {"page_table": table, "layout": "bshd", **scales}
    k_cache, v_cache = caches["k_cache"], caches["v_cache"]
    options = {"at": at, "rotary": rotary, "seqstart": starts, "write_scales": bool(scales)}
    q = fm.append(k_cache, v_cache, k, v, q=q, **options, **common)
    return q, fm.attention(
        q, k_cache, v_cache, kv_eff_lens=lengths, seqstart_q=starts, causal=True, **common
    )


def indices(at, new):
    return [np.array(x, np.int32) for x in (at, np.add(at, new), np.cumsum([0, *new]))]


def check_step(dtype, after, results, tokens, at, new):
    """`after` are the caches, which were `pools(dtype)` before the step."""
    at, lengths, starts = indices(at, new)
    expected = pools(dtype)
    rotated = step(expected, *tokens, at, lengths, starts, TABLE, ROTARY)[0]
    np.testing.assert_allclose(results[0], rotated, atol=2**-8)
    for name, cache in after.items():
        np.testing.assert_allclose(cache, expected[name], atol=1 if cache.itemsize == 1 else 2**-8)
    k, v = after.pop("k_cache"), after.pop("v_cache")
    options = {"kv_eff_lens": lengths, "seqstart_q": starts, "page_table": TABLE, **after}
    check(results[1], results[0], k, v, causal=True, layout="bshd", **options)


def new_tokens(count):
    return [normal(count, heads, DIM, seed=i) for i, heads in enumerate((*HEADS, HEADS[1]), 3)]


@pytest.mark.parametrize("dtype", ["float16", "int8"])
@pytest.mark.parametrize("library", ["torch", "cupy", "device_array", "numpy_tokens"])
def test_a_step_on_each_library_s_caches(request, gpu, library, dtype):
    if library == "torch":
        torch = request.getfixturevalue("torch")
        there, back = lambda x: torch.from_numpy(x).cuda(), lambda x: x.cpu().numpy()
    elif library == "cupy":
        there, back = request.getfixturevalue("cupy").asarray, lambda x: x.get()
    else:
        there, back = lambda x: fm.to_device(x, gpu), np.asarray
    at, new, tokens = (4000, 17, 900), (1, 70, 3), new_tokens(74)
    caches = {name: there(x) for name, x in pools(dtype).items()}
    given = [*tokens, *indices(at, new), TABLE]
    if library != "numpy_tokens":
        given = map(there, given)
    results = step(caches, *given, tuple(map(there, ROTARY)))
    after = {name: back(x) for name, x in caches.items()}
    check_step(dtype, after, [back(x) for x in results], tokens, at, new)


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_one_graph_serves_any_mixture(torch, dtype):
    def there(arrays):
        return [torch.from_numpy(x).cuda() for x in arrays]

    tokens, before = new_tokens(120), pools(dtype)
    caches = dict(zip(before, there(before.values()), strict=True))
    held = there(indices((0, 0, 0), (1, 1, 1)))
    arguments = *there(tokens), *held, *there([TABLE]), tuple(there(ROTARY))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step(caches, *arguments)
    for at, new in MIXTURES:
        fresh = there([*before.values(), *indices(at, new)])
        for tensor, values in zip([*caches.values(), *held], fresh, strict=True):
            tensor.copy_(values)
        graph.replay()
        after = {name: x.cpu().numpy() for name, x in caches.items()}
        check_step(dtype, after, [x.cpu().numpy() for x in results], tokens, at, new)
