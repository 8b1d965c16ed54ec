"""`fmha-native demo`: batch and group mode on the best device, checked and timed."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

import fmha_native as fm

from .accuracy import Array, Oracle
from .devices import best_device
from .measure import race
from .peers import Problem, numpy_peer

_LENGTHS = (512, 77, 300, 160)
_HEADS, _CHANNELS = 8, 64


def run() -> int:
    """Prints what ran and how well. Returns the exit status: 1 if a result was wrong."""
    device = best_device()
    dtype = np.dtype(np.float32 if device.platform == "cpu" else np.float16)
    print(f"Device: {device.name} ({device.description})")
    print(f"Causal attention in {dtype}, {_HEADS} heads of {_CHANNELS}, lengths {_LENGTHS}")

    lengths = np.array(_LENGTHS, np.int32)
    starts = np.cumsum([0, *_LENGTHS], dtype=np.int32)
    shape = (3, len(lengths), max(_LENGTHS), _HEADS, _CHANNELS)
    padded = np.random.default_rng(0).standard_normal(shape, np.float32).astype(dtype)
    packed = np.stack([x[np.arange(max(_LENGTHS)) < lengths[:, None]] for x in padded])
    # NumPy takes the sequences one at a time, so that it pays for no padding either.
    sequences = [packed[:, None, start:end].swapaxes(2, 3) for start, end in pairwise(starts)]
    plain = numpy_peer([Problem(q, k, v, causal=True) for q, k, v in sequences]).run

    modes = {
        "Batch mode (padded)": (padded, {"q_eff_lens": lengths, "kv_eff_lens": lengths}),
        "Group mode (packed)": (packed, {"seqstart_q": starts, "seqstart_k": starts}),
    }
    common = {"layout": "bshd", "causal": True, "device": device.name}
    passed = [_show(title, qkv, options | common, plain) for title, (qkv, options) in modes.items()]
    return 0 if all(passed) else 1


def _show(title: str, qkv: Array, options: dict[str, Any], plain: Any) -> bool:
    q, k, v = qkv
    verdict = Oracle(q, k, v, **options).judge(fm.attention(q, k, v, **options))
    seconds = race({"ours": lambda: fm.attention(q, k, v, **options), "numpy": plain}, rounds=2)
    outcome = "ok" if verdict.passed else "WRONG"
    transfers = "" if options["device"] == "cpu" else " with transfers"
    print(
        f"\n{title}\n"
        f"  kernel  {fm.explain(q, k, v, **options).kernel.name}\n"
        f"  error   {verdict}: {outcome}\n"
        f"  time    {seconds['ours'] * 1e3:.2f} ms{transfers}, "
        f"{seconds['numpy'] / seconds['ours']:.1f} times as fast as plain NumPy "
        f"({seconds['numpy'] * 1e3:.2f} ms)"
    )
    return verdict.passed
