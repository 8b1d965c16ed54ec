"""Rings and DTensors over 2 to 4 processes, which run one_rank.py, against one process."""

import os
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

from fmha_native.torch import attention  # noqa: E402

from . import one_rank  # noqa: E402
from .helpers import TORCH_SDPA, assert_near  # noqa: E402
from .one_rank import CASES, GROUPS, ORDERS, WORLD, both_passes, problem, slice_of  # noqa: E402

orders = pytest.mark.parametrize("order", ORDERS)


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    """By rank."""
    folder = tmp_path_factory.mktemp("ring")
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    commands = ([sys.executable, one_rank.__file__, str(rank), folder] for rank in range(WORLD))
    processes = [subprocess.Popen(command, env=variables) for command in commands]
    assert [process.wait() for process in processes] == [0] * WORLD
    return [torch.load(folder / str(rank)) for rank in range(WORLD)]


def assert_slices(parts, whole, order, dtype=torch.float64):
    for name, expected in whole.items():
        actual = [part[name] for part in parts]
        if name == "sinks":
            actual, slices = [sum(actual)], [expected]
        else:
            slices = [slice_of(expected, rank, len(parts), order) for rank in range(len(parts))]
        if dtype == torch.float64:
            torch.testing.assert_close(actual, slices, rtol=1e-11, atol=1e-12)
        else:
            assert_near(actual, slices, dtype)


@orders
@pytest.mark.parametrize("ranks", GROUPS)
@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients_equal_one_process_s(found, name, ranks, order):
    arrays, wrt, options = problem(**CASES[name])
    dtype, arrays = arrays["q"].dtype, {name: x.double() for name, x in arrays.items()}
    whole = both_passes(attention, arrays, wrt, options | {"seqstart_k": options.get("seqstart_q")})
    parts = [found[rank][name, ranks, order] for rank in GROUPS[ranks] or range(WORLD)]
    assert parts[0]["out"].dtype == dtype
    assert_slices(parts, whole, order, dtype)


@pytest.mark.parametrize(
    ("name", "order", "calls", "sends"),
    [
        ("causal", "contiguous", [1, 2, 3, 4], [[1, 2, 3], [2, 3], [3], []]),
        ("causal", "zigzag", [9] * 4, [[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]]),
        ("window", "contiguous", [2, 3, 3, 2], [[1], [0, 2], [1, 3], [2]]),
        ("documents", "contiguous", [1, 2, 3, 1], [[1, 2], [2], [], []]),
    ],
)
def test_hidden_steps_are_neither_computed_nor_sent(found, name, order, calls, sends):
    assert [x["work", name, order] for x in found] == list(zip(calls, sends, strict=True))


@orders
def test_dropout_has_one_mask_for_both_passes_and_none_twice(found, order):
    parts = [x["dropout", order] for x in found]
    rows = torch.arange(one_rank.LENGTH).view(1, 1, -1)
    places = torch.cat([slice_of(rows, rank, WORLD, order) for rank in range(WORLD)], 2).flatten()
    kept = torch.cat([part["kept"] for part in parts], 2)[:, :, places.argsort()]
    assert abs((kept > 0).double().mean() - 0.75) < 0.02
    side = one_rank.LENGTH // WORLD // (1 + (order == "zigzag"))
    tiles = (kept > 0).unfold(2, side, side).unfold(3, side, side).reshape(-1, side * side)
    assert len(tiles.unique(dim=0)) > 0.99 * len(tiles)

    def plain(q, k, v, **_):
        scores = q @ k.repeat_interleave(2, 1).mT / 8**0.5
        return scores.softmax(-1) * kept @ v.repeat_interleave(2, 1), scores.logsumexp(-1)

    assert_slices(parts, both_passes(plain, *problem()), order)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("length", "q's shape is (1, 2, 4, 8) on rank 2 of the ring, but (1, 2, 6, 8) on rank 0"),
        ("dtype", "q's dtype is torch.float64 on rank 2"),
        ("option", "causal is True on rank 2"),
        ("order", "order is zigzag on rank 2"),
        ("gradient", "k's need of a gradient is True on rank 2"),
        ("bad_shape", "v has shape (1, 2, 5, 8)"),
        ("bad_option", "ring_attention takes no mask"),
        ("odd_zigzag", "in zigzag order expected even numbers"),
        ("bad_starts", "does not rise from 0 to 24"),
    ],
)
def test_every_rank_hears_of_one_rank_s_mistake(found, name, words):
    assert all(words in of_rank[name] for of_rank in found)


@pytest.mark.parametrize("name", one_rank.SHARDINGS)
def test_dtensors_give_one_process_s_results(found, name):
    leaves = *arrays, bias = one_rank.sharded_problem(name)
    causal = torch.ones(6, 6).tril().log()
    out = TORCH_SDPA(*arrays, bias + causal, enable_gqa=True)
    expected = [out, *torch.autograd.grad(out.sin().sum(), leaves)]
    for placements, results in (x["sharded", name] for x in found):
        assert placements == str(one_rank.SHARDINGS[name][2])
        torch.testing.assert_close(results, expected)


def test_shards_have_dropout_masks_of_their_own_and_replicas_share_one(found):
    parts = [x["sharded dropout"] for x in found]
    assert [torch.equal(parts[0], x) for x in parts] == [True, False, True, False]
