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


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "i8", "f2", ">f4", "f8", ml_dtypes.bfloat16])
def test_round_trip(gpu, dtype):
    array = np.abs(5 * normal(3, 5, 7)).astype(dtype).T[::-1]
    held = fm.to_device(array, gpu)
    assert (held.shape, held.ndim, len(held), held.device) == (array.shape, 3, 7, gpu)
    assert (held.dtype, held.nbytes) == (array.dtype.newbyteorder("="), array.nbytes)
    np.testing.assert_array_equal(held.numpy(), array)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2"])
def test_fp8_keeps_its_dtype_and_bits_through_dlpack(gpu, name):
    bits = np.arange(256, dtype=np.uint8).reshape(16, 16)
    held = fm.to_device(bits.view(getattr(ml_dtypes, name)), gpu)
    methods = {"__dlpack__": held.__dlpack__, "__dlpack_device__": held.__dlpack_device__}
    foreign = type("Foreign", (), {name: staticmethod(f) for name, f in methods.items()})
    back = fm.to_device(foreign(), gpu).numpy()
    assert back.dtype.name == name
    np.testing.assert_array_equal(back.view(np.uint8), bits)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2"])
def test_fp8_from_torch(gpu, name):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([0.5, -3, 224]).to(getattr(torch, name))
    assert fm.to_device(tensor, gpu).numpy().astype(float).tolist() == [0.5, -3, 224]


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (3, 3_000_001)])
def test_any_size(gpu, shape):
    array = normal(*shape, dtype=np.float32)
    np.testing.assert_array_equal(np.asarray(fm.to_device(array, gpu)), array, strict=True)


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_views_and_assignment_follow_numpy(gpu, key):
    array = normal(2, 3, 4, 6, 8)
    held = fm.to_device(array, gpu)
    np.testing.assert_array_equal(held[key].numpy(), array[key], strict=True)
    new = normal(*array[key].shape, seed=1)
    for value in (new, 2.5, new[..., :1] if new.ndim else new, new.astype(float), new.tolist()):
        if np.size(value):
            array[key] = held[key] = value
        np.testing.assert_array_equal(held.numpy(), array)
    array[key], held[key] = -new, fm.to_device(-new, gpu)
    np.testing.assert_array_equal(held.numpy(), array)


def test_the_source_may_be_reused_at_once(gpu):
    source = fm.pinned_empty((300_000,), np.float32)
    held = fm.to_device(np.zeros((40, len(source)), np.float32), gpu)
    for row in range(40):
        source[:] = row
        held[row] = source
    assert (held.numpy() == np.arange(40)[:, None]).all()


def test_overlapping_assignment(gpu):
    array = normal(4, 50, 8)
    held = fm.to_device(array, gpu)
    array[:, 1:], held[:, 1:] = array[:, :-1], held[:, :-1]
    np.testing.assert_array_equal(held.numpy(), array)


def test_bad_use_is_refused_and_changes_nothing(gpu):
    held = fm.to_device(np.ones((3, 4), np.float32), gpu)
    for key in ([0, 1], np.ones(3, bool), True, np.array([1]), 1.0, "x"):
        with pytest.raises(TypeError, match="expected integers, slices"):
            held[key]
    with pytest.raises(IndexError):
        held[3] = 0
    for shape in ((3,), (2, 3, 4)):
        with pytest.raises(ValueError, match=r"broadcasts to \(3, 4\)"):
            held[...] = np.zeros(shape)
    with pytest.raises(TypeError, match="float16 and on a GPU; expected float32"):
        held[0] = fm.to_device(np.zeros(4, np.float16), gpu)
    with pytest.raises(TypeError, match="array is complex128"):
        fm.to_device(np.zeros(2, complex), gpu)
    with pytest.raises(ValueError, match="9 axes"):
        fm.to_device(np.zeros((1,) * 9), gpu)
    assert (held.numpy() == 1).all()


def test_a_decode_loop(gpu):
    q, k, v = qkv(rows=24)
    cache = fm.to_device(np.full((2, 2, 4, 40, 64), np.nan, np.float16), gpu)
    steps = []
    for t in range(24):
        cache[0, :, :, t], cache[1, :, :, t] = k[:, :, t], v[:, :, t]
        steps.append(fm.attention(q[:, :, t, None], cache[0], cache[1], kv_eff_lens=[t + 1] * 2))
    check(np.concatenate(steps, axis=2), q, k, v, causal=True)


def test_results_stay_on_the_gpu(gpu):
    out, lse = fm.attention(*(fm.to_device(x, gpu) for x in qkv()), return_lse=True)
    assert (out.device, lse.device, lse.dtype) == (gpu, gpu, np.float32)
    check(out, *qkv())


def test_to_device_needs_a_gpu():
    with pytest.raises(ValueError, match="expected a GPU"):
        fm.to_device(np.zeros(2), "cpu")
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
