"""The measuring tools themselves: a wrong peer or a wrong count would make every ratio wrong."""

from types import SimpleNamespace

import cpu_layers
import numpy as np
import pytest
from harness import check, checked_peers
from workloads import Workload
from zoo import Layer

import fmha_native as fm
from fmha_native._bench import measure
from fmha_native._bench.peers import Peer, cpu_peers
from fmha_native.tracking._yardsticks import PRODUCTS, STEPS, multiply_ceiling, product_loop

WORKLOADS = [
    Workload("grouped", (2, 4, 2, 3, 80, 16)),
    Workload("causal", (1, 4, 2, 80, 80, 16), causal=True),
    Workload("window", (1, 2, 2, 80, 80, 16), window=(9, 0)),
    Workload("sparse", (1, 1, 1, 512, 512, 16), sparse=True),
    Workload("ragged", (1, 2, 2, 30, 30, 16), causal=True, lengths=(7, 20, 3)),
]
each_workload = pytest.mark.parametrize("workload", WORKLOADS, ids=str)


@each_workload
def test_peers_solve_the_same_problem(workload):
    q, k, v = workload.arrays("float16")
    assert "numpy float32" in checked_peers(
        workload, q, k, v, cpu_peers(workload.problems(q, k, v))
    )


@each_workload
def test_flops_count_visible_pairs(workload):
    q, k, v = workload.arrays("float32")
    _, lse = fm.reference.attention(q, k, v, scale=0, return_lse=True, **workload.options())
    assert workload.flops == 2 * (16 + 16) * np.exp(lse).round().sum()


@each_workload
def test_check_notices_a_wrong_row(workload):
    q, k, v = workload.arrays("float32")
    out = fm.reference.attention(q, k, v, **workload.options())
    check(workload, q, k, v, out)
    out[-1, -1, -1] *= 1.01
    with pytest.raises(AssertionError, match="error"):
        check(workload, q, k, v, out)


@pytest.mark.parametrize("rows", [1, 64], ids=["decode", "prefill"])
@pytest.mark.parametrize("factor", [0, 1.02])
def test_check_notices_a_fault_on_long_bfloat16_rows(rows, factor):
    workload = Workload("long", (1, 2, 1, rows, 4096, 128))
    q, k, v = workload.arrays("bfloat16")
    out = fm.attention(q, k, v, device="cpu")
    check(workload, q, k, v, out)
    with pytest.raises(AssertionError, match="error"):
        check(workload, q, k, v, factor * out.astype(np.float32))


def test_a_wrong_peer_is_left_out_and_a_wrong_result_is_not_excused(monkeypatch):
    placed = cpu_layers.CpuLayer(Layer((1, 4, 2, 64, 1024, 64), dtype="float32"))
    out = placed.ours()()
    peers = [Peer(name, name, lambda x=x: [x]) for name, x in (("right", out), ("wrong", -out))]
    monkeypatch.setattr(cpu_layers, "cpu_peers", lambda problems: peers)
    with pytest.warns(UserWarning, match="wrong is off by 200.0%"):
        assert list(placed.peers(out)) == ["right"]
    with pytest.raises(AssertionError, match="right is off by"):
        placed.peers(-out)


def test_multiply_ceiling_counts_whole_vectors():
    lanes = multiply_ceiling().flops / (fm.get_num_threads() * STEPS * 12 * 2)
    assert lanes in (4, 8, 16)


def test_product_loop_does_every_product():
    assert product_loop().flops == fm.get_num_threads() * PRODUCTS * 2 * 60 * 64 * 256


def test_time_ratio_survives_a_machine_that_changes_speed(monkeypatch):
    """The machine halves its speed between two turns, where a ratio of medians would be 6."""
    clock = SimpleNamespace(now=0.0, pace=1)
    paces = iter([1] * 7 + [2] * 7)
    clock.perf_counter = lambda: clock.now
    monkeypatch.setattr(measure, "time", clock)
    monkeypatch.setattr(measure, "_wait_until_idle", lambda: setattr(clock, "pace", next(paces)))

    def taking(seconds):
        return lambda: setattr(clock, "now", clock.now + seconds * clock.pace)

    assert measure.time_ratio(taking(1), taking(3), rounds=7) == 3
