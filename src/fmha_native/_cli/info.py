"""`fmha-native info`: what is installed, what can run here, and what stands in the way."""

import argparse
import json
import platform
from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

import fmha_native as fm
from fmha_native._bench.table import table
from fmha_native._plugins import library_paths

from .hardware import AMD_ARCHS, Gpu, present_gpus

Record = dict[str, Any]
_VENDORS = {"cuda": "NVIDIA", "rocm": "AMD"}
_SERVED = {"cuda": "sm80 and newer", "rocm": ", ".join(AMD_ARCHS)}
# What a build needs first. No wheel is published, so the advice is to build.
_TOOLS = {"cuda": "with nvcc on PATH", "rocm": "after `python tools/amd_toolchain.py`"}


def run(options: argparse.Namespace) -> int:
    report = gather()
    lines = [json.dumps(report, indent=2)] if options.json else _as_text(report, options.kernels)
    print(*lines, sep="\n")
    return 0


def gather() -> Record:
    devices, kernels = fm.devices(), fm.kernels()
    plugins = [_plugin(path, devices, kernels) for path in library_paths()]
    return {
        "format": 1,
        "version": fm.__version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "threads": fm.get_num_threads(),
        "kernels": [_kernel(kernel) for kernel in kernels],
        "plugins": plugins,
        "devices": [asdict(device) for device in devices],
        "gpus": [_gpu(gpu, devices, plugins) for gpu in _known_gpus(devices)],
    }


def _known_gpus(devices: Sequence[fm.Device]) -> list[Gpu]:
    """A container may hide a GPU from the system's listings, and not from its vendor's runtime."""
    listed = present_gpus()
    platforms = {"cpu", *(gpu.platform for gpu in listed)}
    others = (d for d in devices if d.arch and d.platform not in platforms)
    return [*listed, *(Gpu(d.platform, d.description, d.arch) for d in others)]


def _kernel(kernel: fm.Kernel) -> Record:
    plain = {"dtype": kernel.dtype.name, "features": sorted(kernel.features)}
    return vars(kernel) | plain | {"unavailable": kernel.unavailable}


def _plugin(path: str, devices: Sequence[fm.Device], kernels: Sequence[fm.Kernel]) -> Record:
    arch = Path(path).stem.removeprefix("libfmha_")
    # The reason for refusing a library always names its file.
    error = next((d.reason for d in devices if d.reason and path in d.reason), None)
    count = 0 if error else sum(kernel.arch == arch for kernel in kernels)
    return {"arch": arch, "path": path, "kernels": count, "error": error}


def _gpu(gpu: Gpu, devices: Sequence[fm.Device], plugins: Sequence[Record]) -> Record:
    """Whether a GPU is used, why not, and the wheel that it lacks."""
    ours = [device for device in devices if device.platform == gpu.platform]
    used = any(device.usable and gpu.arch in (None, device.arch) for device in ours)
    errors = [p["error"] for p in plugins if f"fmha-native-{p['arch']}" == gpu.wheel]
    wheel = gpu.wheel if all(errors) else None
    if used:
        reason = None
    elif gpu.arch is None:
        reason = "its driver does not answer; install the driver, and run this again"
    elif gpu.wheel is None:
        reason = f"there are no kernels for {gpu.arch}, only for {_SERVED[gpu.platform]}"
    elif wheel:
        reason = errors[0] if errors else "no plug-in for it is installed"
    else:
        reasons = (d.reason for d in ours if d.reason and d.arch in (None, gpu.arch))
        reason = next(reasons, "it is hidden from this process")
    return asdict(gpu) | {"used": used, "reason": reason, "install": wheel}


def _as_text(report: Record, with_kernels: bool) -> list[str]:
    heading = "fmha-native {version}, Python {python}, NumPy {numpy}, CPU threads: {threads}"
    plugins = [
        (
            p["arch"],
            f"refused: {p['error']}" if p["error"] else "{path} (kernels: {kernels})".format(**p),
        )
        for p in report["plugins"]
    ]
    return [
        heading.format(**report),
        *["", "Devices", *_device_lines(report), *_advice(report)],
        *["", "Plug-ins", *(table(plugins, "<<", "  ") or ["  none installed"])],
        "",
        "Kernels" + " (--kernels lists them)" * (not with_kernels),
        *(_kernel_lines if with_kernels else _count_lines)(report["kernels"]),
    ]


def _count_lines(kernels: Sequence[Record]) -> list[str]:
    """A row for each instruction set and GPU library."""
    groups: dict[str, list[Record]] = {}
    for kernel in kernels:
        groups.setdefault("{backend} {arch}".format(**kernel), []).append(kernel)
    rows = []
    for name, group in groups.items():
        reasons = [kernel["unavailable"] for kernel in group if kernel["unavailable"]]
        count = f"{len(reasons)} " * (len(reasons) < len(group))
        rows.append((name, str(len(group)), f"{count}cannot run ({reasons[0]})" if reasons else ""))
    return table(rows, "<><", "  ")


def _kernel_lines(kernels: Sequence[Record]) -> list[str]:
    lines = []
    for (backend, arch, unavailable), group in groupby(
        kernels, lambda kernel: (kernel["backend"], kernel["arch"], kernel["unavailable"])
    ):
        lines.append(
            f"  {backend} {arch}" + (f": cannot run ({unavailable})" if unavailable else "")
        )
        rows = [
            (k["name"], k["op"], k["dtype"], f"head dims to {k['head_dim']}" * bool(k["head_dim"]))
            for k in group
        ]
        lines += table(rows, "<<<<", "    ")
    return lines


def _device_lines(report: Record) -> list[str]:
    seen = {x["platform"] for x in [*report["gpus"], *report["devices"]] if x["description"]}
    served = {"rocm" if p["arch"].startswith("gfx") else "cuda" for p in report["plugins"]}
    refusals = _refusals(report)
    rows: list[tuple[str, str]] = []
    for device in report["devices"]:
        if device["description"]:
            state = "usable" if device["usable"] else f"not usable: {device['reason']}"
            text = f"{device['description']} ({device['arch']}), {state}"
        elif any(name.startswith(device["name"]) for name, _ in rows):
            continue  # A further library that was refused, which is listed below.
        else:
            reason = "its plug-in was refused" if device["reason"] in refusals else device["reason"]
            absent = f"no {_VENDORS[device['platform']]} GPU was found"
            text = "not usable" if device["platform"] in seen else absent
            text += f" ({reason})" * (device["platform"] in seen | served)
        rows.append((device["name"], text))
    return table(rows, "<<", "  ")


def _advice(report: Record) -> list[str]:
    paragraphs = []
    for gpu in report["gpus"]:
        name = gpu["description"] + (f" ({gpu['arch']})" if gpu["arch"] else "")
        command = (
            f"\nIn a clone of the source, {_TOOLS[gpu['platform']]}, run:"
            f"\n  FMHA_ARCHS={(gpu['install'] or '').removeprefix('fmha-native-')} pip install ."
        )
        if not gpu["used"]:
            text = f"\n{name} is present but unused: {gpu['reason']}."
            paragraphs.append(text + (command if gpu["install"] else ""))
        elif gpu["install"]:
            paragraphs.append(f"\n{name} is used, but not with the kernels made for it.{command}")
    return list(dict.fromkeys(paragraphs))


def _refusals(report: Record) -> set[str]:
    return {plugin["error"] for plugin in report["plugins"] if plugin["error"]}
