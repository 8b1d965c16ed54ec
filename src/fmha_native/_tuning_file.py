"""The tuning file: the kernels, fastest first, for each model of device and class of problem."""

import fcntl
import json
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

Key = tuple[str, str]  # a model of device, and a class of problem
Rankings = dict[Key, list[str]]

_FORMAT = 1
_DAMAGE = ValueError, RecursionError
_rankings: Rankings | None = None
_warned_of: set[str] = set()


def location() -> str:
    cache_folder = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    named = os.environ.get("FMHA_NATIVE_TUNING") or f"{cache_folder}/fmha_native/tuning.json"
    return os.path.expanduser(named)


@cache
def cpu_name() -> str:
    with suppress(OSError):
        listing = Path("/proc/cpuinfo").read_text()
        if found := re.search(r"^(?:model name|CPU part)\s*: *(.+)", listing, re.MULTILINE):
            return found[1].strip()
    return "CPU"


def current() -> Rankings:
    """What the file held at the process's first call, or when it last tuned."""
    global _rankings
    if _rankings is None:
        try:
            _rankings = _read(location())
        except (OSError, *_DAMAGE) as error:
            _rankings = {}
            _warn_once(f"is ignored: {error}")
    return _rankings


def ranking(key: Key, installed: Sequence[str]) -> list[str]:
    names = current().get(key, [])
    if names and names[0] not in installed:
        _warn_once(f"is stale: {names[0]} is not installed, so the entries it leads are ignored")
        return []
    return [name for name in names if name in installed]


def writable_path() -> Path:
    """Raises now what `store` would raise only after the timing."""
    if location().startswith("~"):
        raise ValueError("there is no home folder for the tuning file; set FMHA_NATIVE_TUNING")
    path = Path(location()).resolve()
    if path.exists() and not path.is_file():
        raise ValueError(f"the tuning file {path} is not a file; check FMHA_NATIVE_TUNING")
    path.parent.mkdir(parents=True, exist_ok=True)
    for needed in path.parent, path, _beside(path, "lock"):
        if needed.exists() and not os.access(needed, os.R_OK | os.W_OK):
            raise PermissionError(f"tuning must read and write {needed}; see FMHA_NATIVE_TUNING")
    return path


@contextmanager
def _turn_at(path: Path) -> Iterator[None]:
    with _beside(path, "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # closing is not enough if a child has been forked


def store(path: Path, key: Key, names: list[str]) -> None:
    """Writers take turns, and a reader sees the whole of the old file or of the new one."""
    global _rankings
    with _turn_at(path):
        try:
            rankings = _read(str(path))
        except _DAMAGE:
            path.replace(_beside(path, "old"))  # it may be a later release's, or not ours at all
            rankings = {}
        rankings[key] = names
        entries = [
            {"device": device, "class": problem_class, "kernels": kernels}
            for (device, problem_class), kernels in sorted(rankings.items())
        ]
        draft = _beside(path, "new")
        draft.write_text(json.dumps({"format": _FORMAT, "entries": entries}, indent=1) + "\n")
        draft.replace(path)
        _rankings = rankings


def _read(path: str) -> Rankings:
    if not os.path.isfile(path) or not (text := Path(path).read_bytes()).strip():
        return {}
    match json.loads(text):
        case {"format": number} if number != _FORMAT:
            raise ValueError(f"it has format {number!r}, and this release reads {_FORMAT}")
        case {"format": _, "entries": [*entries]}:
            return dict(map(_parsed, entries))
    raise ValueError('it lacks a "format" or a list of "entries"')


def _parsed(entry: object) -> tuple[Key, list[str]]:
    match entry:
        case {"device": str(device), "class": str(problem_class), "kernels": [*names]}:
            return (device, problem_class), names
    raise ValueError('an entry lacks a "device", a "class" or a list of "kernels"')


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}.{suffix}")


def _warn_once(what: str) -> None:
    if (path := location()) not in _warned_of:
        _warned_of.add(path)
        message = f"the tuning file {path} {what}. Tune again, or remove it."
        warnings.warn(message, RuntimeWarning, stacklevel=3)
