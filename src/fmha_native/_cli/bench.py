"""`fmha-native bench`: one shape, on every kernel that accepts it and on every installed peer."""

import argparse
import json
import math
from fnmatch import fnmatchcase
from importlib import import_module
from importlib.util import find_spec

import fmha_native as fm
from fmha_native._bench.measure import Run, race, visible_keys, visible_pairs
from fmha_native._bench.peers import Peer, cpu_peers
from fmha_native._bench.table import table

from . import call_flags
from .bench_passes import Backward, Forward, Record
from .described_call import heading, memory, passes_of, record_of
from .progress import progress


def add_flags_to(parser: argparse.ArgumentParser) -> None:
    call_flags.add_to(parser)
    add = parser.add_argument
    turns = "turns that each kernel and peer takes (3)"
    add("--rounds", type=call_flags.count(), default=3, metavar="N", help=turns)
    add("--kernel", default="*", metavar="GLOB", help="time only the kernels with such names")
    add("--no-peers", dest="peers", action="store_false", help="leave other libraries out")


def run(options: argparse.Namespace) -> int:
    """Returns 1 if a kernel's result was wrong."""
    report = _measure(options)
    print(json.dumps(report, indent=2) if options.json else "\n".join(_as_text(report)))
    return int(any(r["kind"] == "kernel" and not r["accurate"] for r in report["results"]))


def _measure(options: argparse.Namespace) -> Record:
    forward, timed = passes_of(options)
    explanation = timed.explain()
    accepting = [explanation.kernel, *explanation.alternatives]
    kernels = [kernel.name for kernel in accepting if fnmatchcase(kernel.name, options.kernel)]
    if not kernels:
        declined = (
            f"{name}: {why}" for name, why in explanation.rejected if name == options.kernel
        )
        reason = next(declined, f"{explanation.kernel} is one that does")
        raise ValueError(f"--kernel {options.kernel!r} names none that takes this call; {reason}")

    skipped: list[str] = []
    runs: dict[str, Run] = {}
    verdicts: dict[str, Record] = {}
    peers = _peers(timed, forward, options.threads, skipped) if options.peers else []
    with progress("checking", len(kernels) + len(peers)) as advance:
        for name in kernels:
            runs[name], verdicts[name] = timed.runner(name), timed.check_kernel(name)
            advance()
        for peer in peers:
            try:
                verdicts[peer.name] = _check_peer(timed, peer, options.dropout)
                runs[peer.name] = peer.run
            except Exception as error:
                skipped.append(f"{peer.name}: {_first_line(error)}")
            advance()
    # Reading an element waits for the default stream, which torch's work is on too.
    wait = forward.out[0, 0, 0, :1].numpy if forward.device.platform != "cpu" else None
    with progress("timing", options.rounds * len(runs)) as advance:
        seconds = race(runs, options.rounds, wait, after_turn=advance)

    pairs = sum(
        len(p.q) * visible_pairs(p.q.shape[2], p.k.shape[2], p.causal, p.window)
        for p in forward.batch.problems()
    )
    flops = 2 * (options.head_dim + options.head_dim_v) * options.heads * pairs * timed.work
    results = [
        {
            "name": name,
            "kind": "kernel" if name in kernels else "peer",
            "default": name == explanation.kernel,
            "seconds": seconds[name],
            "tflops": flops / seconds[name] / 1e12,
            **verdicts[name],
        }
        for name in sorted(runs, key=seconds.__getitem__)
    ]
    return record_of(options, forward) | {"results": results, "skipped": skipped}


def _fits(scores: int) -> bool:
    return 8 * scores < memory() / 4


def _check_peer(timed: Forward | Backward, peer: Peer, dropout: float) -> Record:
    if not dropout:
        return timed.check_peer(peer)
    peer.run()  # It draws a mask of its own, so all that can be seen is that it runs.
    return {"error": None, "accurate": None}


def _peers(
    timed: Forward | Backward, forward: Forward, threads: int | None, skipped: list[str]
) -> list[Peer]:
    """Adds to `skipped` what it leaves out. Another library's failure never ends the run."""
    problems, device = forward.batch.problems(), forward.device
    q, k, _, causal, window, *_ = forward.problem
    spans = (visible_keys(p.q.shape[2], p.k.shape[2], causal, window) for p in problems)
    if any((begin == end).any() for begin, end in spans):
        skipped.append("peers: some rows see no key, which each library treats differently")
        return []
    native = device.platform != "cpu" and q.shape[2] == k.shape[2]
    if (window or (causal and not native)) and not _fits(q.shape[2] * k.shape[2]):
        skipped.append("peers: they need an explicit mask, which is too large for memory")
        return []
    scores_fit = _fits(math.prod(q.shape[:3]) * k.shape[2])
    if forward.dropout and device.platform == "cpu" and not scores_fit:
        skipped.append("torch: under dropout it holds all the scores, which may not fit in memory")
        return []
    try:
        if threads and find_spec("torch"):
            import_module("torch").set_num_threads(threads)
        if device.platform != "cpu" or timed is not forward or forward.dropout:
            return _torch_alone(timed, device, skipped)
        peers = cpu_peers(problems, threads)
        if threads and not _hold_numpy_to(threads):
            skipped.append("numpy: --threads needs threadpoolctl to reach it")
            peers = [peer for peer in peers if not peer.name.startswith("numpy")]
    except Exception as error:
        skipped.append(f"peers: {_first_line(error)}")
        return []
    if scores_fit:
        return peers
    fused = [peer for peer in peers if peer.name.startswith("torch")]
    skipped += [f"{p.name}: all the scores may not fit in memory" for p in peers if p not in fused]
    return fused


def _hold_numpy_to(threads: int) -> bool:
    return bool(
        find_spec("threadpoolctl")
        and import_module("threadpoolctl").threadpool_limits(threads, "blas")
    )


def _torch_alone(timed: Forward | Backward, device: fm.Device, skipped: list[str]) -> list[Peer]:
    torch = find_spec("torch") and import_module("torch")
    if torch and device.platform == "cpu":
        return [timed.torch_peer("cpu")]
    if (
        torch
        and torch.cuda.is_available()
        and bool(torch.version.hip) == (device.platform == "rocm")
    ):
        # torch calls AMD's GPUs "cuda" too.
        return [timed.torch_peer(device.name.replace("rocm", "cuda"))]
    skipped.append(f"torch: no build of it for {device.platform} is installed")
    return []


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


def _as_text(report: Record) -> list[str]:
    rows = [("", "time (us)", "TFLOPS", "error", "")]
    for r in report["results"]:
        note = "peer" if r["kind"] == "peer" else "default" * r["default"]
        if r["kind"] == "kernel" and not r["accurate"]:
            note = "WRONG"
        error = "nan" if r["error"] is None else f"{r['error']:.1e}"
        error = "-" if r["accurate"] is None else error
        rows.append((r["name"], f"{r['seconds'] * 1e6:,.1f}", f"{r['tflops']:.3f}", error, note))
    notes = [f"skipped {note}" for note in report["skipped"]]
    return [heading(report), "", *table(rows, "<>>><"), *notes]
