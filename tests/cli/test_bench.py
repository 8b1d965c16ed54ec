"""`fmha-native bench`, and how the command treats its flags. tests/wheels has `info`."""

import io
import json
import os
import subprocess
import sys
from functools import wraps
from importlib.util import find_spec

import numpy as np
import pytest

import fmha_native as fm
from fmha_native._bench.peers import Peer, numpy_peer
from fmha_native._cli import bench, main

SMALL = "bench --device cpu --rounds 1 --batch 2 --heads 4 --seqlen 20 --head-dim 16"


@pytest.fixture(autouse=True)
def _only_numpy_as_peer(monkeypatch):
    monkeypatch.setattr(bench, "cpu_peers", lambda problems, _: [numpy_peer(problems)])


@pytest.fixture
def report(capsys):
    def run(flags="", status=0):
        assert main(f"{SMALL} --json {flags}".split()) == status
        return json.loads(capsys.readouterr().out)

    return run


def test_every_accepting_kernel_and_peer_is_timed_and_checked(report):
    results = report("--kv-heads 2 --kv-seqlen 30 --head-dim-v 8 --window 4,0")["results"]
    q = np.zeros((2, 4, 20, 16), np.float32)
    explanation = fm.explain(q, q, q, device="cpu")
    kernels = {explanation.kernel, *explanation.alternatives}
    assert {result["name"] for result in results} == kernels | {"numpy float32"}
    assert [result["name"] for result in results if result["default"]] == [explanation.kernel]
    assert results == sorted(results, key=lambda result: result["seconds"])
    for result in results:
        assert 0 < result["error"] < 1e-5
        operations = 2 * (16 + 8) * 2 * 4 * 20 * 5
        assert result["tflops"] * 1e12 * result["seconds"] == pytest.approx(operations)


@pytest.mark.parametrize("more", ["", "--page-size 7", "--backward", "--dropout 0.5"])
def test_lengths(report, more):
    found = report(f"--lengths 33,5 --causal {more}")
    assert (found["lengths"], found["kv_seqlen"]) == ([33, 5], 33)
    pairs = sum(range(14, 34)) + sum(range(1, 6))
    for result in found["results"]:
        assert result["accurate"] or (result["kind"] == "peer" and "dropout" in more)
        operations = 4 * 16 * 4 * pairs * (2.5 if "back" in more else 1)
        assert result["tflops"] * 1e12 * result["seconds"] == pytest.approx(operations)


def test_pages_and_lengths_reach_the_call(report, monkeypatch):
    calls, attention = [], fm.attention
    monkeypatch.setattr(
        fm, "attention", lambda *x, **y: (calls.append((x, y)), attention(*x, **y))[1]
    )
    report("--lengths 33,5 --page-size 16 --no-peers --kernel *base*512x*")
    (_, k, _), options = calls[-1]
    assert (k.shape, options["page_table"].shape) == ((6, 4, 16, 16), (2, 3))
    assert [options[x].tolist() for x in ("q_eff_lens", "kv_eff_lens")] == [[20, 5], [33, 5]]


def test_threads_reach_the_peers_too():
    code = f"""
import sys, fmha_native._cli as cli
cli.main("{SMALL} --kernel *base*512x* --threads 3".split())
assert "torch" not in sys.modules or sys.modules["torch"].get_num_threads() == 3
"""
    text = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "threads: 3" in text
    assert ("numpy float32" in text) == bool(find_spec("threadpoolctl"))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--lengths 3,4,5", "--batch is 2, but --lengths has 3 sequences"),
        ("--lengths 3,40 --kv-seqlen 39", "--kv-seqlen is 39, but --lengths has 40 keys"),
        ("--lengths 3,,4", "expected a number from 1"),
        ("--page-size 16 --backward", "pages have no backward pass"),
        ("--page-size 2000000000", "this shape needs"),
        ("--threads 0", "expected a number from 1 to 1024"),
    ],
)
def test_flags_that_do_not_fit(capsys, flags, words):
    with pytest.raises(SystemExit, match="2"):
        main(f"{SMALL} {flags}".split())
    assert words in capsys.readouterr().err


def test_the_table_and_the_progress_bar(capsys, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    assert main([*SMALL.split(), "--dtype=BF16", "--causal", "--kernel=*baseline*qr_64*"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "batch 2, heads 4/4, lengths 20/20, head dims 16/16, bfloat16, causal"
    assert lines[3].split() == ["time", "(us)", "TFLOPS", "error"]
    assert sorted(line[:12] for line in lines[4:]) == ["cpu_baseline", "numpy float3"]
    assert f"timing [{'#' * 15}{'.' * 15}] 1/2" in terminal.getvalue()


@pytest.mark.parametrize("fault", ["wrong values", "nothing written"])
def test_a_wrong_kernel_fails_the_run(report, monkeypatch, fault):
    attention = fm.attention

    def faulty(*arrays, kernel, out=None, **options):
        if "baseline" in kernel and fault == "nothing written":
            return out
        return attention(*arrays, out=out, scale=1 if "baseline" in kernel else None, **options)

    monkeypatch.setattr(fm, "attention", faulty)
    for result in report(status=1)["results"]:
        assert result["accurate"] == ("baseline" not in result["name"])


@pytest.mark.parametrize("factor", [0, 1.02])
def test_a_fault_on_long_bfloat16_rows_fails_the_run(report, monkeypatch, factor):
    attention = fm.attention
    monkeypatch.setattr(fm, "attention", lambda *a, **k: factor * attention(*a, **k).astype(float))
    long_rows = "--dtype bf16 --kv-seqlen 4096 --kernel *baseline*512x* --no-peers"
    assert [r["accurate"] for r in report(long_rows, status=1)["results"]] == [False]


GROUPED = "--kv-heads 2 --kv-seqlen 30 --head-dim-v 8 --window 4,0 --kernel *baseline*"


@pytest.mark.parametrize(
    ("flags", "op", "work"),
    [
        ("--backward", "attention_backward", 2.5),
        ("--backward --dropout 0.3 --nondeterministic", "attention_backward", 2.5),
        ("--dropout 0.3", "attention", 1),
    ],
)
def test_training(report, flags, op, work):
    record = report(f"{GROUPED} {flags}")
    assert (record["backward"], record["dropout"]) == ("backward" in op, 0.3 * ("0.3" in flags))
    kernels = {r["name"] for r in record["results"] if r["kind"] == "kernel"}
    assert {kernel.op for kernel in fm.kernels() if kernel in kernels} == {op}
    peers = {r["name"] for r in record["results"]} - kernels
    assert peers == ({"torch float32"} if find_spec("torch") else set())
    for result in record["results"]:
        if result["name"] in peers and record["dropout"]:
            assert (result["error"], result["accurate"]) == (None, None)
        else:
            assert 0 < result["error"] < 1e-5
        operations = work * 2 * (16 + 8) * 2 * 4 * 20 * 5
        assert result["tflops"] * 1e12 * result["seconds"] == pytest.approx(operations)


@pytest.mark.parametrize("fault", [{"scale": 0.255}, {"seed": 2}, {"into": None}], ids=str)
def test_a_wrong_backward_kernel_fails_the_run(capsys, monkeypatch, fault):
    backward = fm.attention_backward
    faulty = wraps(backward)(lambda *arrays, **options: backward(*arrays, **options | fault))
    monkeypatch.setattr(fm, "attention_backward", faulty)
    flags = "--dtype bf16 --kv-seqlen 4096 --backward --dropout 0.1 --kernel *baseline* --no-peers"
    assert main(f"{SMALL} {flags}".split()) == 1
    heading, *_, last = capsys.readouterr().out.splitlines()
    assert heading.endswith("bfloat16, dropout 0.1, backward")
    assert last.endswith("WRONG")


def test_a_failing_peer_is_named_and_skipped(report, monkeypatch):
    monkeypatch.setattr(bench, "cpu_peers", lambda *_: [Peer("broken", int, lambda: 1 / 0)])
    assert report()["skipped"] == ["broken: ZeroDivisionError: division by zero"]


def test_peers_are_skipped_when_a_row_sees_no_key(report):
    result = report("--causal --kv-seqlen 5")
    assert "see no key" in result["skipped"][0]
    assert {entry["kind"] for entry in result["results"]} == {"kernel"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("benchmark", "invalid choice: 'benchmark'"),
        ("info --devices", "unrecognized arguments: --devices"),
        ("bench --seqlen", "--seqlen: expected one argument"),
        ("bench --seqlen 4k", "--seqlen: expected a number from 1 to"),
        ("bench --batch -1", "--batch: expected a number from 1 to"),
        ("bench --head-dim 2048", "--head-dim: expected a number from 1 to 1024, got '2048'"),
        ("bench --kv-heads 3", "--kv-heads is 3; expected a divisor of --heads, 8"),
        ("bench --dtype int8", "--dtype: expected one of fp16, bf16, fp32, fp64, got 'int8'"),
        ("bench --window 256", "--window: expected LEFT,RIGHT"),
        ("bench --dropout nan", "--dropout: expected a number from 0 to 1, got 'nan'"),
        ("bench --dropout 10%", "--dropout: expected a number from 0 to 1, got '10%'"),
        ("bench --batch-invariant --dropout 0.1", "dropout was given with batch_invariant"),
        ("bench --nondeterministic", "--nondeterministic needs --backward"),
        ("bench --device tpu", "--device: device is 'tpu'"),
        ("bench --device cuda:99", "--device: device 'cuda:99' is not usable"),
        ("bench --kernel fastest", "--kernel 'fastest' names none that takes this call"),
        ("bench --batch 1000000 --seqlen 1000000", "this shape needs"),
    ],
)
def test_a_bad_flag_gets_one_line_and_status_2(capsys, arguments, message):
    with pytest.raises(SystemExit, match=r"^2$"):
        main(arguments.split())
    output = capsys.readouterr()
    assert (output.out, output.err.count("\n")) == ("", 1)
    assert message in output.err


def test_a_closed_pipe_is_no_error_to_print():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "fmha_native", "info"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
