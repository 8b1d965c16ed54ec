"""What needs two GPUs, or a pool that has taken all of one, with a stand-in for torch."""

import sys

import numpy as np
import pytest

import fmha_native as fm

from ..helpers import check, qkv
from .libraries import Tensor, Torch

LENGTHS = {"kv_eff_lens": [24, 17]}
SIDE = 0x7000


@pytest.fixture
def torch(fake, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", module := Torch(fake))
    return module


def tensors(fake, index=0):
    made = [Tensor(x, f"{fake.platform}:{index}") for x in qkv()]
    fake.settle()
    return made


def settled(fake, tensor):
    fake.settle()
    return tensor.array.numpy()


def test_tensors_on_a_gpu_that_is_not_the_current_one(fake, torch):
    arrays = tensors(fake, 1)
    for call in fm.attention, fm.plan(*arrays):
        out = call(*arrays)
        assert (out.device, torch.current_device) == (arrays[0].device, 0)
        check(settled(fake, out), *qkv())
    np.testing.assert_array_equal(fm.to_device(arrays[0], arrays[0].device), qkv()[0])
    assert torch.current_device == 0


def test_a_failed_export_leaves_the_current_gpu(fake, torch, monkeypatch):
    arrays = tensors(fake, 1)
    monkeypatch.setattr(Tensor, "__dlpack__", None)
    with pytest.raises(TypeError, match="q cannot be used in place"):
        fm.attention(*arrays)
    assert torch.current_device == 0


@pytest.mark.parametrize("stream", [None, SIDE])
def test_working_memory_is_borrowed_from_a_pool_that_cannot_be_emptied(fake, torch, stream):
    arrays = tensors(fake)
    fake["no_room_for_buffer"], torch.pool_can_be_emptied = 1, False
    out = fm.attention(*arrays, **LENGTHS, stream=stream)
    _, *loans = torch.allocated
    assert [loan() is not None for loan in loans] == [stream == SIDE] * 3
    check(settled(fake, out), *qkv(), **LENGTHS)
    assert torch.times_emptied == 0


def test_the_pool_is_left_alone_while_the_driver_has_room(fake, torch):
    arrays = tensors(fake)
    while len(torch.allocated) != 1:  # an earlier test's shortage may last
        torch.allocated.clear()
        out = fm.attention(*arrays, **LENGTHS)
        check(settled(fake, out), *qkv(), **LENGTHS)
    assert torch.times_emptied == 0


@pytest.mark.parametrize("need", ["module", "buffer"])
def test_the_pool_is_emptied_for_what_it_cannot_lend(fake, torch, need):
    arrays, empty_cache = tensors(fake), torch.cuda.empty_cache

    def empty_cache_once_nothing_is_held():
        assert not any(tensor() for tensor in torch.allocated)
        empty_cache()

    torch.cuda.empty_cache = empty_cache_once_nothing_is_held
    fake[f"no_room_for_{need}"], torch.pool_has_room = 1, False
    check(settled(fake, fm.attention(*arrays, **LENGTHS)), *qkv(), **LENGTHS)
    assert torch.times_emptied == 1


def test_the_pool_is_emptied_for_arrays_that_are_not_its_own(fake, torch):
    held = [fm.to_device(x, fake.device) for x in qkv()]
    for call in (
        lambda: fm.attention(*qkv(), device=fake.device),
        lambda: fm.attention(*held),
        lambda: fm.attention(*held[:2], fm.to_device(qkv()[2], fake.device)),
    ):
        fake["no_room_for_buffer"] = 1
        check(call(), *qkv())
    fake["no_room_for_buffer"] = 1
    held[0][:, :, 1:] = held[0][:, :, :-1]
    np.testing.assert_array_equal(held[0][:, :, 1:], qkv()[0][:, :, :-1])


def test_a_gpu_that_is_truly_full(fake, torch):
    arrays = tensors(fake)
    fake["no_room_for_buffer"], torch.pool_has_room, torch.pool_can_be_emptied = 1, False, False
    with pytest.raises(MemoryError, match="no room"):
        fm.attention(*arrays)


def test_a_capture_neither_borrows_nor_empties(fake, torch):
    arrays = tensors(fake)
    fake["no_room_for_buffer"] = 1
    with fake.capturing(Tensor.current_stream), pytest.raises(MemoryError, match="no room"):
        fm.attention(*arrays)
    assert (len(torch.allocated), torch.times_emptied) == (1, 0)


def test_ctrl_c_during_a_loan_is_not_lost(fake, torch):
    arrays, allocate = tensors(fake), torch.allocate

    def interrupted(shape, dtype, device):
        if dtype is np.uint8:
            raise KeyboardInterrupt
        return allocate(shape, dtype, device)

    fake["no_room_for_buffer"], torch.allocate = 1, interrupted
    with pytest.raises(KeyboardInterrupt):
        fm.attention(*arrays)
