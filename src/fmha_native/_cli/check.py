"""`fmha-native check`: every usable kernel on a compact conformance set, and a report of it."""

import argparse
import json
import os
import platform
import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

import fmha_native as fm
from fmha_native._bench.devices import best_device, named_device
from fmha_native._bench.table import table
from fmha_native._check import supervisor
from fmha_native._check.outcome import Outcome

from . import info
from .hardware import driver_of
from .info import Record
from .progress import progress

_STATUSES = ("passed", "failed", "not checked")
_FAILURES_SHOWN = 3  # of each kernel, in text


def add_flags_to(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="only this one (by default the CPU and each model of GPU)")


def run(options: argparse.Namespace) -> int:
    # The oracle's products are small, and spinning BLAS threads would starve the kernels' own.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    devices = [_check(device) for device in _devices(options.device)]
    unused = [] if options.device else [gpu for gpu in info.gather()["gpus"] if not gpu["used"]]
    report = {
        "format": 1,
        "version": fm.__version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "passed": all(k["status"] == "passed" for d in devices for k in d["kernels"]),
        "devices": devices,
        "unused_gpus": [gpu | {"reason": _public(gpu["reason"])} for gpu in unused],
    }
    print(json.dumps(report, indent=2) if options.json else "\n".join(_as_text(report)))
    return 0 if report["passed"] else 1


def _devices(flag: str | None) -> list[fm.Device]:
    if flag is not None or os.environ.get("FMHA_NATIVE_DEVICE"):
        device = best_device() if flag is None else named_device(flag, "--device")
        if not fm.kernels(device.name):
            raise ValueError(f"no installed kernel runs on {device.name}")
        return [device]
    usable = [device for device in fm.devices() if device.usable and fm.kernels(device.name)]
    first_of_each_model = {(d.arch, d.description): d for d in reversed(usable)}
    return list(first_of_each_model.values())


def _check(device: fm.Device) -> Record:
    kernels, found, start = fm.kernels(device.name), [], time.perf_counter()
    with progress(f"Checking {device.name}", len(kernels)) as advance:
        for outcome in supervisor.outcomes(device.name, kernels):
            found.append(_kernel(outcome))
            advance()
    return {
        "name": device.name,
        "arch": device.arch,
        "description": device.description,
        "driver": driver_of(device.platform),
        "seconds": round(time.perf_counter() - start, 1),
        "kernels": found,
    }


def _kernel(outcome: Outcome) -> Record:
    return {
        "name": outcome.kernel,
        "op": outcome.op,
        "status": outcome.status,
        "runs": len(outcome.runs),
        "cases": list(dict.fromkeys(run.case for run in outcome.runs)),
        "failures": [asdict(run) | {"error": _public(error)} for run, error in outcome.failures],
        "unchecked": outcome.unchecked and _public(outcome.unchecked),
    }


def _public(text: str) -> str:
    """On one line, and with only the last part of each path."""
    text = text.replace(os.path.expanduser("~") + "/", "/home/")  # which may have a space in it
    return re.sub(r"(?<![\w.])/(?:[^\s/]+/)+", ".../", " ".join(text.split()))


def _as_text(report: Record) -> list[str]:
    lines = ["fmha-native {version}, Python {python}, NumPy {numpy}, {system}".format(**report)]
    for device in report["devices"]:
        heading = "{name}: {description} ({arch})" + ", {driver}" * bool(device["driver"])
        lines += ["", f"{heading}, in {{seconds}} s".format(**device), *_counts(device["kernels"])]
        for kernel in device["kernels"]:
            lines += _findings(kernel)
    for gpu in report["unused_gpus"]:
        lines += ["", "{description} is present but was not checked: {reason}.".format(**gpu)]
    return [*lines, "", _conclusion(report)]


def _counts(kernels: Sequence[Record]) -> list[str]:
    rows = [["kernels of", *_STATUSES, "runs"]]
    for op in dict.fromkeys(kernel["op"] for kernel in kernels):
        own = [kernel for kernel in kernels if kernel["op"] == op]
        counts = Counter(kernel["status"] for kernel in own)
        rows.append([op, *(str(counts[s]) for s in _STATUSES), str(sum(k["runs"] for k in own))])
    return table(rows, "<>>>>", "  ")


def _findings(kernel: Record) -> list[str]:
    if kernel["status"] == "passed":
        return []
    if kernel["status"] == "not checked":
        return ["  NOT CHECKED {name}: {unchecked}".format(**kernel)]
    lines = ["    {case}, {held} arrays: {error}".format(**x) for x in kernel["failures"]]
    more = dict.fromkeys(failure["case"] for failure in kernel["failures"][_FAILURES_SHOWN:])
    rest = [f"    and in {', '.join(more)}"] if more else []
    return [f"  FAILED {kernel['name']}", *lines[:_FAILURES_SHOWN], *rest]


def _conclusion(report: Record) -> str:
    counts = Counter(k["status"] for device in report["devices"] for k in device["kernels"])
    where = " and ".join(device["name"] for device in report["devices"])
    if report["passed"]:
        left_out = " But a GPU was not checked: see above." * bool(report["unused_gpus"])
        return f"PASSED: all {counts['passed']} kernels on {where}.{left_out}"
    tally = ", ".join(f"{counts[status]} {status}" for status in _STATUSES if counts[status])
    return f"{'FAILED' if counts['failed'] else 'INCOMPLETE'} on {where}: {tally}."
