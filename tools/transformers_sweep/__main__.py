"""Run as `python -m tools.transformers_sweep`. Exits with 1 if any model differs."""

from __future__ import annotations

import argparse
import gc
import logging
import multiprocessing
import resource
import signal
import sys
import warnings
from collections import Counter
from multiprocessing.connection import Connection

import torch
import transformers

from fmha_native.torch import register_transformers

from . import __doc__ as purpose
from .compare import DIFFERS, NO_MODEL, UNBUILT, Report, compare
from .watch import FAULTS

_MOST_BYTES = 8 << 30


def main(command_line: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m tools.transformers_sweep", description=purpose)
    parser.add_argument("types", nargs="*", help="model types, such as llama; by default all")
    parser.add_argument("--plant", choices=FAULTS, help="break our attention in this way")
    parser.add_argument(
        "--no-variants", action="store_true", help="leave options at their defaults"
    )
    parser.add_argument("--seconds", type=float, default=40, help="CPU time for each type")
    arguments = parser.parse_args(command_line)
    known = sorted(transformers.CONFIG_MAPPING.keys())
    if unknown := set(arguments.types) - set(known):
        parser.error(f"transformers has no model type {', '.join(sorted(unknown))}")

    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(logging.CRITICAL)
    torch.set_num_threads(1)  # a forked child cannot use its parent's threads
    register_transformers()
    compare("llama", with_variants=False)  # each child inherits what this imports
    gc.freeze()

    counts: Counter[str] = Counter({DIFFERS: 0})
    for model_type in arguments.types or known:
        report = _isolated(model_type, arguments)
        if report.verdict != NO_MODEL:
            counts[report.verdict] += 1
            print(f"{model_type}: {report.verdict} ({report.runs} runs)")
            print("".join(f"    {note}\n" for note in report.notes), end="", flush=True)
    print(f"\ntransformers {transformers.__version__}, torch {torch.__version__}")
    for verdict, count in counts.most_common():
        print(f"{count:5} {verdict}")
    return int(counts[DIFFERS] > 0)


def _isolated(model_type: str, arguments: argparse.Namespace) -> Report:
    """In a process of its own, so that a model too large or too slow costs only its verdict."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_work, args=(sender, model_type, arguments))
    child.start()
    sender.close()
    try:
        report: Report = receiver.recv()
    except EOFError:
        child.join()
        if child.exitcode == -signal.SIGPROF:
            return Report(UNBUILT, notes=["out of time"])
        return Report(DIFFERS, notes=[f"the process ended with status {child.exitcode}"])
    child.join()
    return report


def _work(sender: Connection, model_type: str, arguments: argparse.Namespace) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    signal.setitimer(signal.ITIMER_PROF, arguments.seconds)
    sender.send(compare(model_type, arguments.plant, not arguments.no_variants))


if __name__ == "__main__":
    sys.exit(main())
