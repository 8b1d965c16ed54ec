"""Compiles the stand-in, keeping each object under a hash of all that went into it."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
BUILD = SOURCES.parents[1] / "build" / "hip_stand_in"
FLAGS = [
    *("-std=c++20", "-O2", "-ftree-vectorize", "-fPIC", "-fvisibility=hidden", "-Wall"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fno-strict-aliasing"),
]
VECTOR_EXTENSIONS = ["avx2", "fma", "bmi2", "popcnt", "avx512f", "avx512vl", "avx512bw", "avx512dq"]


class MissingToolError(RuntimeError):
    """The stand-in cannot be built here. The message says what to install."""


@cache
def llvm_tool(name: str, oldest: int = 19) -> str:
    """The newest `name-N` on PATH, or else ROCm's, or else the one without a version."""
    versions = (shutil.which(f"{name}-{version}") for version in range(30, 18, -1))
    rocm = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "llvm", "bin")
    for path in filter(None, [*versions, shutil.which(name, path=rocm), shutil.which(name)]):
        banner = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
        if (version := re.search(r"(\d+)\.\d+\.\d+", banner)) and int(version[1]) >= oldest:
            return path
    raise MissingToolError(f"{name} from LLVM {oldest} or later is not installed")


def _compiler() -> list[str]:
    compiler = shutil.which(os.environ.get("CXX", "c++"))
    if not compiler:
        raise MissingToolError("no C++ compiler is installed")
    cpu = Path("/proc/cpuinfo").read_text().split()
    return [compiler, *FLAGS, *(f"-m{name}" for name in VECTOR_EXTENSIONS if name in cpu)]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _with_headers(source: Path) -> list[object]:
    text = source.read_text()
    return [text, *(_with_headers(SOURCES / h) for h in re.findall(r'#include "(.+)"', text))]


def _make(target: Path, command: list[str]) -> Path:
    if not target.exists():
        target.parent.mkdir(exist_ok=True)
        unfinished = target.with_suffix(".tmp")
        subprocess.run([*command, "-o", str(unfinished)], cwd=SOURCES, check=True)
        unfinished.rename(target)
    return target


def build(rocm: int = 7) -> Path:
    """The path of an up-to-date libamdhip64.so.`rocm`, alone in its folder."""
    compiler = _compiler()
    options = ["-I.", f'-DOBJDUMP="{llvm_tool("llvm-objdump")}"']
    launcher = ["ccache"] if shutil.which("ccache") else []

    def compile_one(source: Path) -> str:
        command = [*compiler, *options, "-c", str(source.relative_to(SOURCES))]
        target = BUILD / f"{source.stem}-{_digest(command, _with_headers(source))}.o"
        return str(_make(target, [*launcher, *command]))

    BUILD.mkdir(parents=True, exist_ok=True)
    with (BUILD / "lock").open("w") as lock, ThreadPoolExecutor(2) as pool:
        fcntl.flock(lock, fcntl.LOCK_EX)
        objects = list(pool.map(compile_one, sorted(SOURCES.glob("*/*.cpp"))))
        name = f"libamdhip64.so.{rocm}"
        link = [*compiler, "-shared", "-pthread", f"-Wl,-soname,{name},--no-undefined", *objects]
        return _make(BUILD / _digest(link) / name, link)
