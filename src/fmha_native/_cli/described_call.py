"""The call that the flags describe: its random arrays, and how a report names it."""

import argparse
import math
import os

import numpy as np

import fmha_native as fm
from fmha_native._bench.devices import best_device, named_device
from fmha_native._bench.peers import Problem

from . import call_flags
from .batch import Batch
from .bench_passes import Backward, Forward, Record

_SHAPE = ("batch", "heads", "kv_heads", "seqlen", "kv_seqlen", "head_dim", "head_dim_v")
_OPTIONS: tuple[str, ...] = (
    "causal",
    "window",
    "dropout",
    "batch_invariant",
    "backward",
    "deterministic",
)
_OPTIONS += ("lengths", "page_size")


def passes_of(options: argparse.Namespace) -> tuple[Forward, Forward | Backward]:
    """The forward pass, and the pass that is to be timed."""
    call_flags.complete(options)
    device = named_device(options.device, "--device") if options.device else best_device()
    dtype = options.dtype or ("float32" if device.platform == "cpu" else "float16")
    if options.threads:
        if device.platform != "cpu":
            raise ValueError(f"--threads is for the CPU, not {device.name}; add --device cpu")
        fm.set_num_threads(options.threads)
    batch = Batch(_problem(options, dtype), options.lengths, options.page_size)
    forward = Forward(batch, device, options.dropout, options.batch_invariant)
    return forward, Backward(forward, options.deterministic) if options.backward else forward


def record_of(options: argparse.Namespace, forward: Forward) -> Record:
    device = forward.device
    return {
        "format": 1,
        "version": fm.__version__,
        **{name: getattr(options, name) for name in _SHAPE + _OPTIONS},
        "device": device.name,
        "dtype": forward.problem.q.dtype.name,
        "hardware": f"{device.description}, {device.arch}",
        "threads": fm.get_num_threads(),
    }


def heading(report: Record) -> str:
    template: str = (
        "batch {batch}, heads {heads}/{kv_heads}, lengths {seqlen}/{kv_seqlen}, "
        "head dims {head_dim}/{head_dim_v}, {dtype}"
        + ", keys {lengths}" * bool(report["lengths"])
        + ", pages of {page_size}" * bool(report["page_size"])
        + ", causal" * report["causal"]
        + ", window {window}" * bool(report["window"])
        + ", dropout {dropout}" * bool(report["dropout"])
        + ", batch invariant" * report["batch_invariant"]
        + ", backward" * report["backward"]
        + " (nondeterministic)" * (not report["deterministic"])
        + "\non {device} ({hardware})"
        + ", threads: {threads}" * (report["device"] == "cpu")
    )
    return template.format(**report)


def _problem(options: argparse.Namespace, dtype: str) -> Problem:
    keys = options.batch, options.kv_heads, options.kv_seqlen
    shapes = [
        (options.batch, options.heads, options.seqlen, options.head_dim),
        (*keys, options.head_dim),
        (*keys, options.head_dim_v),
    ]
    # They are drawn in float32, and the results and the peers' copies are about as large again.
    size = 2 * max(np.dtype(dtype).itemsize, 4) * sum(map(math.prod, shapes))
    size *= 2 if options.backward else 1
    size += 8 * math.prod(keys[:2]) * (options.page_size or 0) * (shapes[1][3] + shapes[2][3])
    if size > memory():
        raise ValueError(
            f"this shape needs {size / 1e9:,.0f} GB, and the machine has {memory() / 1e9:,.0f}"
        )
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal(shape, np.float32).astype(dtype) for shape in shapes)
    return Problem(q, k, v, options.causal, options.window)


def memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
