"""The flags that describe one call, for `fmha-native bench` and `tune`."""

import argparse
from collections.abc import Callable
from contextlib import suppress

from fmha_native._bench.measure import Window

_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
_LARGEST = 2**31 - 1


def add_to(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    for flag, default, largest, text in [
        ("--batch", 2, _LARGEST, "sequences"),
        ("--heads", 8, _LARGEST, "query heads"),
        ("--kv-heads", "--heads", _LARGEST, "key and value heads"),
        ("--seqlen", 512, _LARGEST, "queries in a sequence"),
        ("--kv-seqlen", "--seqlen", _LARGEST, "keys in a sequence"),
        ("--head-dim", 64, 1024, "channels of a query or key"),
        ("--head-dim-v", "--head-dim", 1024, "channels of a value"),
    ]:
        number = default if isinstance(default, int) else None
        add(flag, type=count(largest), default=number, metavar="N", help=f"{text} ({default})")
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


def complete(options: argparse.Namespace) -> None:
    """Fills in the defaults that follow other flags."""
    options.kv_heads = options.kv_heads or options.heads
    options.kv_seqlen = options.kv_seqlen or options.seqlen
    options.head_dim_v = options.head_dim_v or options.head_dim
    if not (options.deterministic or options.backward):
        raise ValueError("--nondeterministic needs --backward")
    if options.heads % options.kv_heads:
        raise ValueError(
            f"--kv-heads is {options.kv_heads}; expected a divisor of --heads, {options.heads}"
        )


def count(largest: int = _LARGEST) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not 1 <= int(text) <= largest:
            raise argparse.ArgumentTypeError(f"expected a number from 1 to {largest}, got {text!r}")
        return int(text)

    return parse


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
