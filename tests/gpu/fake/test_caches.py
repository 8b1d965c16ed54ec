"""New tokens from the host for a cache on the GPU, and a host cache whose v is a view of its k."""

import numpy as np
import pytest

import fmha_native as fm

from ..helpers import check, normal, qkv

AT = [3, 0]


def caches(fake, capacity=8):
    return [fm.to_device(np.zeros((2, 4, capacity, 64), np.float16), fake.device) for _ in "kv"]


def assert_stored(cache, tokens):
    expected = np.zeros(cache.shape, cache.dtype)
    for sequence, at in enumerate(AT):
        expected[sequence, :, at : at + tokens.shape[2]] = tokens[sequence]
    np.testing.assert_array_equal(cache.numpy(), expected)


def test_a_few_tokens_are_only_queued_and_may_be_overwritten_at_once(fake):
    (_, k, v), (k_cache, v_cache) = qkv(keys=2), caches(fake)
    given, at = (k.copy(), v.copy()), np.array(AT, np.int32)
    other_caches = caches(fake)
    with fake.counting("waits", "bytes_up") as moved:
        fm.append(k_cache, v_cache, *given, at=at)
        # This would take the same staging memory, had the first call let go of it.
        fm.append(*other_caches, v, k, at=1)
    assert moved == {"waits": 0, "bytes_up": 16}  # the fake kernel's own
    given[0][...], given[1][...], at[...] = 0, 0, 5
    assert_stored(k_cache, k)
    assert_stored(v_cache, v)


@pytest.mark.parametrize("tokens", [2, 400], ids=["across the bus", "uploaded"])
def test_a_host_q_is_waited_for(fake, tokens):
    (q, k, v), (k_cache, v_cache) = qkv(rows=tokens, keys=tokens), caches(fake, tokens + 3)
    with fake.counting("bytes_up") as moved:
        np.testing.assert_array_equal(fm.append(k_cache, v_cache, k, v, at=AT, q=q), q)
    assert (moved["bytes_up"] > k.nbytes) == (tokens > 2)
    assert_stored(v_cache, v)


def test_a_failed_launch_leaves_the_cache_and_the_next_call_alone(fake):
    (_, k, v), (k_cache, v_cache) = qkv(keys=2), caches(fake)
    fake.fail("launch")
    with pytest.raises(fm.DeviceError):
        fm.append(k_cache, v_cache, v, k, at=5)
    fm.append(k_cache, v_cache, k, v, at=AT)
    assert_stored(k_cache, k)


def test_one_length_on_the_gpu_serves_every_sequence(fake):
    """The number that follows it in memory is another."""
    arrays, length = qkv(batch=3), fm.to_device(np.int32([9, 2, 2]), fake.device)[0]
    assert length.shape == ()
    out = fm.attention(*(fm.to_device(x, fake.device) for x in arrays), kv_eff_lens=length)
    check(out, *arrays, kv_eff_lens=[9] * 3)


def test_a_view_of_k_crosses_the_bus_with_it(fake):
    q, k = normal(1, 4, 1, 96), normal(1, 1, 200, 96, seed=1)
    moved = {}
    for name, v in {"view": k[..., :64], "copy": k[..., :64].copy(), "later": k[..., 32:]}.items():
        with fake.counting("bytes_up") as moved[name]:
            check(fm.attention(q, k, v, device=fake.device), q, k, v)
    assert moved["view"]["bytes_up"] < moved["copy"]["bytes_up"] - 200 * 64
    assert moved["later"] == moved["copy"]
