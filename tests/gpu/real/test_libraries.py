"""torch, CuPy and JAX arrays on a real GPU."""

import numpy as np
import pytest

import fmha_native as fm

from ..helpers import check, qkv

SLOW_CYCLES = 200_000_000


def on_torch(torch, arrays):
    return [torch.from_numpy(x).cuda() for x in arrays]


def ramp(torch, keys):
    q, k = (torch.zeros(1, 1, n, 64, dtype=torch.float16, device="cuda") for n in (1, keys))
    return q, k, k + torch.arange(1, keys + 1, device="cuda")[:, None]


def test_torch_results(torch):
    arrays = on_torch(torch, qkv())
    out, lse = fm.attention(*arrays, return_lse=True, kv_eff_lens=torch.tensor([24, 5]).cuda())
    assert (out.device, lse.device, lse.dtype) == (arrays[0].device, out.device, torch.float32)
    check(out.cpu(), *qkv(), kv_eff_lens=[24, 5])


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_a_trace_is_refused(torch):
    with pytest.raises(TypeError, match="trace cannot record"):
        torch.jit.trace(lambda x: fm.attention(x, x, x), on_torch(torch, qkv())[0])


def test_derivatives_are_refused(torch):
    q, k, v = on_torch(torch, qkv())
    forward_ad, scale = torch.autograd.forward_ad, torch.ones((), device="cuda", requires_grad=True)
    with forward_ad.dual_level():
        check(fm.attention(q, k, v).cpu(), *qkv())
        with pytest.raises(TypeError, match=r"^v .* tangent"):
            fm.attention(q, k, forward_ad.make_dual(v, torch.ones_like(v)))
        with pytest.raises(TypeError, match=r"^array .* tangent"):
            fm.to_device(forward_ad.make_dual(v, torch.ones_like(v)), "cuda")
    with pytest.raises(TypeError, match=r"^scale .* no backward pass"):
        fm.attention(q, k, v, scale=scale)


def test_a_tensor_subclass(torch):
    class Subclass(torch.Tensor):
        pass

    out = fm.attention(*(x.as_subclass(Subclass) for x in on_torch(torch, qkv())))
    assert type(out) is Subclass
    check(out.cpu(), *qkv())


def test_host_queries_with_a_torch_cache(torch):
    q, k, v = qkv()
    out = fm.attention(q, *on_torch(torch, (k, v)))
    assert type(out) is np.ndarray
    check(out, q, k, v)


@pytest.mark.parametrize("how", ["current", "named", "named beside the producer"])
def test_torch_streams_order_the_call_and_nothing_waits(torch, how):
    q, k, v = ramp(torch, 4)
    options = {"kv_eff_lens": np.array([4], np.int32)}
    fm.attention(q, k, v, **options)
    producer = torch.cuda.Stream()
    consumer = torch.cuda.Stream() if "beside" in how else producer
    for cycles in (1, SLOW_CYCLES):  # the first turn loads kernels and fills pools, which may wait
        torch.cuda.synchronize()
        with torch.cuda.stream(producer):
            torch.cuda._sleep(cycles)
            v *= 2
            if how != "named":
                out = fm.attention(
                    q, k, v, stream=None if how == "current" else consumer, **options
                )
        if how == "named":
            out = fm.attention(q, k, v, stream=consumer, **options)
    assert not producer.query()
    consumer.synchronize()
    assert (out == 10).all()


def test_graph_replay(torch):
    q, k, v = ramp(torch, 2048)
    length = torch.tensor([16], dtype=torch.int32, device="cuda")
    host_length = np.array([1], np.int32)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = fm.attention(q, k, v, kv_eff_lens=length, q_eff_lens=host_length)
    host_length[0] = 0
    for keys in (2000, 3):
        length.fill_(keys)
        graph.replay()
        assert (out == (keys + 1) / 2).all()


def test_graph_with_a_second_stream(torch):
    q, k, v = ramp(torch, 4)
    out, side, graph = torch.empty_like(q), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        side.wait_stream(torch.cuda.current_stream())
        torch.cuda._sleep(SLOW_CYCLES)
        v *= 2
        fm.attention(q, k, v, out=out, stream=side)
        torch.cuda.current_stream().wait_stream(side)
    for expected in (5, 10):
        graph.replay()
        assert (out == expected).all()


def test_graph_of_device_arrays(torch, gpu):
    q, k, v = (fm.to_device(x, gpu) for x in ramp(torch, 4))
    out, graph = torch.zeros(q.shape, dtype=torch.float16, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(ValueError, match="stream="):
            fm.attention(q, k, v, out=out)
        fm.attention(q, k, v, out=out, stream=torch.cuda.current_stream())
    v[...] = 7
    graph.replay()
    assert (out == 7).all()


def test_a_result_may_be_dropped_while_another_stream_reads_it(torch, gpu):
    q, k, v = (fm.to_device(x, gpu) for x in ramp(torch, 4))
    side = torch.cuda.Stream()
    for cycles in (1, SLOW_CYCLES):
        with torch.cuda.stream(side):
            torch.cuda._sleep(cycles)
            doubled = torch.from_dlpack(fm.attention(q, k, v)) * 2
        assert not fm.attention(q, k, k).numpy().any()
        side.synchronize()
        assert (doubled == 5).all()


def test_torch_shares_a_device_array(torch, gpu):
    held = fm.to_device(np.zeros((4, 6), np.float32), gpu)
    view = torch.from_dlpack(held[1:, ::2])
    view += 1
    held[0] = torch.arange(6.0, device="cuda")
    assert held.numpy().sum() == 9 + 15
    del held
    assert view.sum() == 9


def test_cupy_on_its_current_stream(cupy, gpu):
    q, k, v = qkv()
    arrays = [cupy.asarray(x) for x in (q, k, v / 2)]
    slow = cupy.ones((4096, 4096))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(50):
            slow += 1
        arrays[2] *= 2
        out = fm.attention(*arrays)
        assert type(out) is cupy.ndarray
        check(out.get(), q, k, v)
    np.testing.assert_array_equal(cupy.from_dlpack(fm.to_device(q, gpu)).get(), q)


def test_jax_inputs_may_be_dropped_and_results_used_at_once(jax):
    q, k, v = qkv(2, 8, 2048, 2048)
    expected = fm.attention(q, k, v, device="cpu").astype(np.float32)
    for _ in range(3):
        out, lse = fm.attention(*(jax.numpy.asarray(x) * 1 for x in (q, k, v)), return_lse=True)
        assert isinstance(out, jax.Array)
        assert lse.devices() == {jax.devices()[0]}
        reused = [jax.numpy.full(k.shape, np.nan, k.dtype) for _ in range(6)]
        np.testing.assert_allclose(out * 1, expected, atol=2e-3)
        del reused
