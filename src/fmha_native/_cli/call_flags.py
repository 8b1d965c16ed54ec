"""The flags that describe one call, for `fmha-native bench` and `tune`."""

import argparse
from collections.abc import Callable
from contextlib import suppress

from fmha_native._bench.measure import Window

_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
_LARGEST = 2**31 - 1
_BATCH, _HEADS, _SEQLEN, _HEAD_DIM = 2, 8, 512, 64


def add_to(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    for flag, default, largest, text in [
        ("--batch", _BATCH, _LARGEST, "sequences"),
        ("--heads", _HEADS, _LARGEST, "query heads"),
        ("--kv-heads", "--heads", _LARGEST, "key and value heads"),
        ("--seqlen", _SEQLEN, _LARGEST, "queries in a sequence"),
        ("--kv-seqlen", "--seqlen", _LARGEST, "keys in a sequence"),
        ("--head-dim", _HEAD_DIM, 1024, "channels of a query or key"),
        ("--head-dim-v", "--head-dim", 1024, "channels of a value"),
    ]:
        add(flag, type=count(largest), metavar="N", help=f"{text} ({default})")
    add(
        "--lengths",
        type=_lengths,
        metavar="N,N,...",
        help="each sequence's keys, in a padded batch",
    )
    add("--page-size", type=count(), metavar="N", help="hold the keys and values in such pages")
    add("--dtype", type=_dtype, help="fp16, bf16, fp32 or fp64 (fp32, or on a GPU fp16)")
    add("--causal", action="store_true", help="hide later keys, aligned bottom right")
    add("--window", type=_window, metavar="LEFT,RIGHT", help="keys visible on each side")
    add("--dropout", type=_rate, default=0.0, metavar="RATE", help="the share of weights to drop")
    add("--batch-invariant", action="store_true", help="keep bits independent of the batch")
    add("--backward", action="store_true", help="time the backward pass, for dq, dk and dv")
    add(
        "--nondeterministic", dest="deterministic", action="store_false", help="let it reorder sums"
    )
    add("--device", help="cpu, cuda[:N] or rocm[:N] (a GPU if one is usable)")
    add("--threads", type=count(1024), metavar="N", help="CPU threads, for the peers too")


def complete(options: argparse.Namespace) -> None:
    """Fills in the defaults that follow other flags."""
    if options.lengths:
        _fit_to_lengths(options)
    options.batch = options.batch or _BATCH
    options.seqlen = options.seqlen or _SEQLEN
    options.heads = options.heads or _HEADS
    options.head_dim = options.head_dim or _HEAD_DIM
    options.kv_heads = options.kv_heads or options.heads
    options.kv_seqlen = options.kv_seqlen or options.seqlen
    options.head_dim_v = options.head_dim_v or options.head_dim
    if not (options.deterministic or options.backward):
        raise ValueError("--nondeterministic needs --backward")
    if options.page_size and options.backward:
        raise ValueError("--page-size cannot go with --backward: pages have no backward pass")
    if options.heads % options.kv_heads:
        raise ValueError(
            f"--kv-heads is {options.kv_heads}; expected a divisor of --heads, {options.heads}"
        )


def _fit_to_lengths(options: argparse.Namespace) -> None:
    sequences, longest = len(options.lengths), max(options.lengths)
    if options.batch not in (None, sequences):
        raise ValueError(f"--batch is {options.batch}, but --lengths has {sequences} sequences")
    options.batch = sequences
    options.kv_seqlen = options.kv_seqlen or longest
    options.seqlen = options.seqlen or longest
    if options.kv_seqlen < longest:
        raise ValueError(f"--kv-seqlen is {options.kv_seqlen}, but --lengths has {longest} keys")


def count(largest: int = _LARGEST) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not 1 <= int(text) <= largest:
            raise argparse.ArgumentTypeError(f"expected a number from 1 to {largest}, got {text!r}")
        return int(text)

    return parse


def _lengths(text: str) -> list[int]:
    return [count()(word.strip()) for word in text.split(",")]


def _rate(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number from 0 to 1, got {text!r}")


def _dtype(text: str) -> str:
    name = _DTYPES.get(text.lower(), text.lower())
    if name not in _DTYPES.values():
        raise argparse.ArgumentTypeError(f"expected one of {', '.join(_DTYPES)}, got {text!r}")
    return name


def _window(text: str) -> Window:
    sides = [side.strip() for side in text.lower().split(",")]
    if len(sides) != 2 or not all(side == "none" or side.isdecimal() for side in sides):
        raise argparse.ArgumentTypeError(
            f"expected LEFT,RIGHT, numbers or none (255,0 is the last 256 keys), got {text!r}"
        )
    left, right = (None if side == "none" else min(int(side), _LARGEST) for side in sides)
    return left, right
