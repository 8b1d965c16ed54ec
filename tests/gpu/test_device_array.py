"""`to_device` and `pinned_empty`."""

import ml_dtypes
import numpy as np
import pytest
from numpy import s_

import fmha_native as fm

from .helpers import check, normal, qkv

KEYS = [
    s_[...], s_[1], s_[1, 2, 3, 4, 5], s_[:, :, :, 2:5], s_[..., -1, :], s_[::-1, 1:, ::2],
    s_[..., ::-3], s_[None, 0, :, None], s_[:, 3:3], s_[np.int32(1), np.array(2)[()]],
]  # fmt: skip


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("gpu")


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "i8", "f2", ">f4", "f8", ml_dtypes.bfloat16])
def test_round_trip(device, dtype):
    array = np.abs(5 * normal(3, 5, 7)).astype(dtype).T[::-1]
    held = fm.to_device(array, device)
    assert (held.shape, held.ndim, len(held), held.device) == (array.shape, 3, 7, device)
    assert (held.dtype, held.nbytes) == (array.dtype.newbyteorder("="), array.nbytes)
    np.testing.assert_array_equal(held.numpy(), array)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2"])
def test_fp8_keeps_its_dtype_and_bits_through_dlpack(device, name):
    bits = np.arange(256, dtype=np.uint8).reshape(16, 16)
    held = fm.to_device(bits.view(getattr(ml_dtypes, name)), device)
    methods = {"__dlpack__": held.__dlpack__, "__dlpack_device__": held.__dlpack_device__}
    foreign = type("Foreign", (), {name: staticmethod(f) for name, f in methods.items()})
    back = fm.to_device(foreign(), device).numpy()
    assert back.dtype.name == name
    np.testing.assert_array_equal(back.view(np.uint8), bits)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2"])
def test_fp8_from_torch(device, name):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([0.5, -3, 224]).to(getattr(torch, name))
    assert fm.to_device(tensor, device).numpy().astype(float).tolist() == [0.5, -3, 224]


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (3, 3_000_001)])
def test_any_size(device, shape):
    array = normal(*shape, dtype=np.float32)
    np.testing.assert_array_equal(np.asarray(fm.to_device(array, device)), array, strict=True)


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_views_and_assignment_follow_numpy(device, key):
    array = normal(2, 3, 4, 6, 8)
    held = fm.to_device(array, device)
    np.testing.assert_array_equal(held[key].numpy(), array[key], strict=True)
    new = normal(*array[key].shape, seed=1)
    for value in (new, 2.5, new[..., :1] if new.ndim else new, new.astype(float), new.tolist()):
        if np.size(value):
            array[key] = held[key] = value
        np.testing.assert_array_equal(held.numpy(), array)
    array[key], held[key] = -new, fm.to_device(-new, device)
    np.testing.assert_array_equal(held.numpy(), array)


def test_the_source_may_be_reused_at_once(device):
    source = fm.pinned_empty((300_000,), np.float32)
    held = fm.to_device(np.zeros((40, len(source)), np.float32), device)
    for row in range(40):
        source[:] = row
        held[row] = source
    assert (held.numpy() == np.arange(40)[:, None]).all()


def test_overlapping_assignment(device):
    array = normal(4, 50, 8)
    held = fm.to_device(array, device)
    array[:, 1:], held[:, 1:] = array[:, :-1], held[:, :-1]
    np.testing.assert_array_equal(held.numpy(), array)


def test_bad_use_is_refused_and_changes_nothing(device):
    held = fm.to_device(np.ones((3, 4), np.float32), device)
    for key in ([0, 1], np.ones(3, bool), True, np.array([1]), 1.0, "x"):
        with pytest.raises(TypeError, match="expected integers, slices"):
            held[key]
    with pytest.raises(IndexError):
        held[3] = 0
    for shape in ((3,), (2, 3, 4)):
        with pytest.raises(ValueError, match=r"broadcast.* \(3, ?4\)"):
            held[...] = np.zeros(shape)
    if device != "cpu":
        with pytest.raises(TypeError, match="float16 and on a GPU; expected float32"):
            held[0] = fm.to_device(np.zeros(4, np.float16), device)
    with pytest.raises(TypeError, match="array is complex128"):
        fm.to_device(np.zeros(2, complex), device)
    with pytest.raises(ValueError, match="9 axes"):
        fm.to_device(np.zeros((1,) * 9), device)
    assert (held.numpy() == 1).all()


def test_a_decode_loop(device):
    q, k, v = qkv(rows=24)
    cache = fm.to_device(np.full((2, 2, 4, 40, 64), np.nan, np.float16), device)
    steps = []
    for t in range(24):
        cache[0, :, :, t], cache[1, :, :, t] = k[:, :, t], v[:, :, t]
        steps.append(fm.attention(q[:, :, t, None], cache[0], cache[1], kv_eff_lens=[t + 1] * 2))
    check(np.concatenate(steps, axis=2), q, k, v, causal=True)


def test_results_stay_on_the_device(device):
    out, lse = fm.attention(*(fm.to_device(x, device) for x in qkv()), return_lse=True)
    assert (out.device, lse.device, lse.dtype) == (device, device, np.float32)
    check(out, *qkv())


def test_one_program_serves_on_any_device(device):
    if not any(kernel.op == "append" for kernel in fm.kernels(device)):
        pytest.skip("it has no kernel for append")
    q, k, v = qkv(rows=24)
    k_pool, v_pool = (fm.to_device(np.zeros((6, 4, 8, 64), np.float16), device) for _ in "kv")
    pages = {"page_table": fm.to_device(np.array([[4, 0, 2], [1, 5, 3]], np.int32), device)}
    lengths = fm.to_device(np.zeros(2, np.int32), device)
    out = fm.to_device(np.zeros_like(q), device)
    for first, end in (0, 20), (20, 21), (21, 24):
        new_q, new_k, new_v = (fm.to_device(x[:, :, first:end], device) for x in (q, k, v))
        new_q = fm.append(k_pool, v_pool, new_k, new_v, at=lengths, q=new_q, **pages)
        lengths[:] = end
        step = fm.attention(new_q, k_pool, v_pool, kv_eff_lens=lengths, causal=True, **pages)
        assert {(type(x), x.device) for x in (new_q, step)} == {(fm.DeviceArray, device)}
        out[:, :, first:end] = step
    check(out.numpy(), q, k, v, causal=True)


def test_it_shares_no_memory_with_numpy(device):
    array = np.ones(5, np.float32)
    held = fm.to_device(array, device)
    array[0] = held.numpy()[1] = np.asarray(held)[2] = 7
    fm.to_device(held, device)[3] = 7
    assert (held.numpy() == 1).all()


def test_a_view_on_the_cpu_keeps_its_memory_and_shares_it_through_dlpack():
    view = fm.to_device(np.arange(1 << 20, dtype=np.float32), "cpu")[5::2]
    shared = np.from_dlpack(view)
    view[1] = -1
    del view
    assert shared[:3].tolist() == [5, -1, 9]


def test_arrays_move_between_the_cpu_and_a_gpu(gpu):
    array = normal(3, 5)
    on_gpu = fm.to_device(fm.to_device(array, "cpu"), gpu)
    on_cpu = fm.to_device(on_gpu[::-1], "cpu")
    assert (on_gpu.device, on_cpu.device) == (gpu, "cpu")
    np.testing.assert_array_equal(on_cpu.numpy(), array[::-1])
    on_cpu[:2] = on_gpu[0]
    on_gpu[...] = on_cpu
    np.testing.assert_array_equal(on_gpu.numpy(), array[[0, 0, 0]])


def test_an_array_that_was_put_on_the_cpu_keeps_a_call_there(gpu, monkeypatch):
    monkeypatch.setenv("FMHA_NATIVE_DEVICE", gpu)
    q, k, v = qkv()
    held = fm.to_device(k, "cpu")
    assert (fm.explain(q, k, v).device, fm.explain(q, held, v).device) == (gpu, "cpu")
    assert fm.explain(q, held, fm.to_device(v, gpu)).device == gpu
    out = fm.attention(fm.to_device(q, "cpu"), held, v, device=gpu)
    assert out.device == "cpu"
    check(out, q, k, v)


def test_only_to_device_makes_one():
    with pytest.raises(TypeError, match="made by"):
        fm.DeviceArray.__new__(fm.DeviceArray)


@pytest.mark.parametrize("shape", [5, (), (0, 3), [2, 3]])
def test_pinned_empty_is_like_empty(shape):
    array, model = fm.pinned_empty(shape, "float16"), np.empty(shape, "float16")
    array[...] = 1
    assert (type(array), array.shape, array.dtype) == (np.ndarray, model.shape, model.dtype)
    assert array.flags.c_contiguous


def test_pinned_empty_refuses_what_it_cannot_hold():
    with pytest.raises(TypeError, match="no Python objects"):
        fm.pinned_empty(3, object)
    with pytest.raises(ValueError, match="negative"):
        fm.pinned_empty(-1, "f4")


@pytest.mark.parametrize("shape", [(-1,), (2**40, 2**40)])
def test_pinned_empty_names_a_bad_shape(shape):
    with pytest.raises(ValueError, match="shape is"):
        fm.pinned_empty(shape, np.float32)


def test_with_lengths_on_the_gpu_all_of_a_host_mask_is_checked(gpu):
    q, k, v = qkv()
    mask, lengths = np.ones((16, 24), np.int8), np.array([20, 20], np.int32)
    mask[0, 23] = -1
    check(
        fm.attention(q, k, v, mask=mask, kv_eff_lens=lengths, device=gpu),
        q,
        k,
        v,
        kv_eff_lens=lengths,
    )
    with pytest.raises(ValueError, match="mask holds -1"):
        fm.attention(q, k, v, mask=mask, kv_eff_lens=fm.to_device(lengths, gpu))
