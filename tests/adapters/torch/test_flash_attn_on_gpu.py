"""`fmha_native.flash_attn` against the FlashAttention-2 inside torch.

That build has no softcap, ALiBi, pages or rotary, and draws other dropout masks.
"""

from functools import partial

import pytest

torch = pytest.importorskip("torch")

from fmha_native import flash_attn as fa  # noqa: E402

from .helpers import assert_near, tensors, with_gradients  # noqa: E402

OPTIONS = {
    "plain": {},
    "causal": {"causal": True, "softmax_scale": 0.07},
    "window": {"window_size": (100, 37)},
    "left_side": {"window_size": (64, -1)},
    "right_side": {"window_size": (-1, 5)},
    "causal_window": {"window_size": (130, 9), "causal": True},
}
pytestmark = [
    pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS),
    pytest.mark.parametrize(("dtype", "channels"), [(torch.bfloat16, 128), (torch.float16, 64)]),
]


def theirs(q, k, v, *packing, softmax_scale=None, causal=False, window_size=(-1, -1), **more):
    """The output and the LSE."""
    left, right = window_size
    packing = packing or (None, None, q.shape[1], k.shape[1])
    return torch.ops.aten._flash_attention_forward(
        q, k, v, *packing, 0.0, causal, False, scale=softmax_scale,
        window_size_left=left, window_size_right=right, **more,
    )[:2]  # fmt: skip


def as_they_read(options, rows, keys):
    """They take an open right side for the number of keys, which the first of more rows feel."""
    left, right = options.get("window_size", (-1, -1))
    return options | {"window_size": (left, keys)} if left >= 0 > right and rows > keys else options


def assert_agree(ours, peer, arrays):
    """The output and gradients, and the LSE, which is +inf for a row that sees no key."""
    expected = with_gradients(lambda *x: peer(*x)[0], *arrays)
    assert_near(with_gradients(ours, *arrays), [x.float() for x in expected], arrays[0].dtype)
    lse = ours(*arrays, return_attn_probs=True)[1]
    torch.testing.assert_close(lse, peer(*arrays)[1], rtol=0, atol=1e-3)


@pytest.mark.parametrize(("rows", "keys"), [(700, 700), (300, 1111), (515, 200)])
def test_a_batch(cuda, rows, keys, dtype, channels, options):
    shapes = (2, rows, 8, channels), (2, keys, 2, 2, channels)
    q, kv = tensors(*shapes, dtype=dtype, device=cuda)
    peer, ours = partial(theirs, **options), as_they_read(options, rows, keys)
    assert_agree(partial(fa.flash_attn_func, **ours), peer, (q, *kv.unbind(2)))
    stacked = partial(fa.flash_attn_kvpacked_func, **ours)
    assert_agree(stacked, lambda q, kv: peer(q, *kv.unbind(2)), (q, kv))
    stacked = partial(fa.flash_attn_qkvpacked_func, **options)
    qkv = tensors((2, rows, 3, 4, channels), dtype=dtype, device=cuda)
    assert_agree(stacked, lambda qkv: peer(*qkv.unbind(2)), qkv)


def test_varlen(cuda, dtype, channels, options):
    cu_q, cu_k = torch.tensor([[0, 300, 301, 301, 900], [0, 500, 800, 810, 1000]]).int().to(cuda)
    shapes = (900, 8, channels), (1000, 2, 2, channels), (900, 3, 4, channels)
    q, kv, qkv = tensors(*shapes, dtype=dtype, device=cuda)
    packing = cu_q, cu_k, 599, 500

    def bound(function, *packing):
        is_ours_uneven = function is not theirs and len(packing) == 4
        given = as_they_read(options, *packing[2:]) if is_ours_uneven else options
        return lambda *arrays, **more: function(*arrays, *packing, **given, **more)

    peer, square = bound(theirs, *packing), bound(theirs, cu_q, cu_q, 599, 599)
    assert_agree(bound(fa.flash_attn_varlen_func, *packing), peer, (q, *kv.unbind(1)))
    stacked = bound(fa.flash_attn_varlen_kvpacked_func, *packing)
    assert_agree(stacked, lambda q, kv: peer(q, *kv.unbind(1)), (q, kv))
    stacked = bound(fa.flash_attn_varlen_qkvpacked_func, cu_q, 599)
    assert_agree(stacked, lambda qkv: square(*qkv.unbind(1)), [qkv])


@pytest.mark.parametrize("rows", [1, 5])
def test_kvcache(cuda, rows, dtype, channels, options):
    shapes = (3, rows, 8, channels), (2, 3, rows, 2, channels), (2, 3, 1024, 2, channels)
    q, new, caches = tensors(*shapes, dtype=dtype, device=cuda)
    lengths, filled = [1000, 0, 333], caches.clone()
    for sequence, at in enumerate(lengths):
        filled[:, sequence, at : at + rows] = new[:, sequence]
    before = torch.tensor(lengths, dtype=torch.int32, device=cuda)
    out = fa.flash_attn_with_kvcache(q, *caches, *new, cache_seqlens=before, **options)
    assert torch.equal(caches, filled)
    for sequence, at in enumerate(lengths):
        expected = theirs(q[None, sequence], *filled[:, None, sequence, : at + rows], **options)[0]
        assert_near([out[None, sequence]], [expected.float()], dtype)
