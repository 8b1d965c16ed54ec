"""Reads instance manifests, for every back end's generator.

A manifest is TOML: `format = 1`, then `[[cpu]]`, `[[cuda]]` or `[[ck]]` entries. A field that
holds a list stands for each of its values, so an entry is the product of its lists.
"""

import argparse
import difflib
import io
import itertools
import json
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1
BACKENDS = ("cpu", "cuda", "ck")
_REQUIRED = object()


class ManifestError(Exception):
    """A mistake in a manifest, worded for the person who wrote it."""


@dataclass(frozen=True)
class Field:
    """`parse` turns one written value into the generator's, or raises ValueError(expected)."""

    parse: Callable[[object], Any]
    default: object = _REQUIRED


@dataclass(frozen=True)
class Instance:
    """One combination of an entry's values."""

    origin: str
    values: Mapping[str, Any]

    def __getitem__(self, field: str) -> Any:
        return self.values[field]

    def error(self, field: str, problem: str) -> ManifestError:
        """For a generator to raise when values that are valid alone do not go together."""
        return ManifestError(f"{self.origin}, field '{field}': {problem}")


def one_of(*choices: object) -> Callable[[object], Any]:
    def parse(value: object) -> object:
        value = value.strip().lower() if isinstance(value, str) else value
        if not any(value == choice and type(value) is type(choice) for choice in choices):
            raise ValueError("one of " + ", ".join(_as_toml(choice) for choice in choices))
        return value

    return parse


def sizes(count: int) -> Callable[[object], tuple[int, ...]]:
    """Parses a tile such as "128x64x32"."""

    def parse(value: object) -> tuple[int, ...]:
        parts = [part.strip() for part in re.split("[xX\N{MULTIPLICATION SIGN}]", str(value))]
        if len(parts) != count or not all(re.fullmatch("[1-9][0-9]{0,5}", x) for x in parts):
            example = "x".join(["64"] * count)
            raise ValueError(f'{count} positive sizes, such as "{example}"')
        return tuple(map(int, parts))

    return parse


def read(path: Path, backend: str, fields: Mapping[str, Field]) -> list[Instance]:
    """The back end's instances in the order written, each once."""
    entries = _load(path).get(backend, [])
    instances: dict[str, Instance] = {}
    for number, entry in enumerate(entries, start=1):
        for instance in _expand(entry, f"{path}: [[{backend}]] entry {number}", fields):
            instances.setdefault(repr(instance.values), instance)
    return list(instances.values())


def run_generator(
    backend: str,
    fields: Mapping[str, Field],
    generate: Callable[[Sequence[Instance], str], Mapping[str, str]],
) -> None:
    """A generator's command line. `generate(instances, arch)` returns file names and contents.

    Prints the files' paths as a CMake list. Unchanged files keep their dates. Without --arch, it
    only checks the manifest's fields.
    """
    parser = argparse.ArgumentParser()
    parser.add_argument("--default", type=Path)
    parser.add_argument("--manifest", type=Path)
    parser.add_argument("--arch")
    parser.add_argument("--output", type=Path)
    options = parser.parse_args()
    try:
        instances = read(options.manifest, backend, fields) if options.manifest else []
        if options.arch is None:
            return
        files = generate(instances or read(options.default, backend, fields), options.arch)
    except ManifestError as error:
        sys.exit(str(error))
    options.output.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        path = options.output / name
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
    print(";".join((options.output / name).as_posix() for name in files), end="")


def _parse(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            # Windows editors add a byte order mark, and PowerShell writes UTF-16.
            text = io.TextIOWrapper(file, json.detect_encoding(file.peek())).read()
    except OSError as error:
        raise ManifestError(f"{path}: {error.strerror}") from None
    except UnicodeError as error:
        raise ManifestError(f"{path}: save it as UTF-8 ({error})") from None
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # Escapes show the no-break spaces and curly quotes that come with pasted text.
        place = re.search(r"at line (\d+)", str(error))
        lines = text.split("\n")
        line = f": {lines[int(place[1]) - 1]!a:.120}" if place else ""
        raise ManifestError(f"{path}: not valid TOML: {error}{line}") from None


def _load(path: Path) -> dict[str, Any]:
    document = _parse(path)
    version = document.pop("format", None)
    if version is None:
        raise ManifestError(f"{path}: 'format' is missing; write `format = {FORMAT}` at the top")
    if version != FORMAT or isinstance(version, bool):
        found = _as_toml(version)
        raise ManifestError(f"{path}: 'format' is {found}; this release reads `format = {FORMAT}`")
    for key, entries in document.items():
        if key not in BACKENDS:
            raise ManifestError(f"{path}: '{key}' is not a back end{_hint(key, BACKENDS)}")
        if not isinstance(entries, list) or not all(isinstance(e, dict) for e in entries):
            raise ManifestError(f"{path}: start each '{key}' entry with [[{key}]]")
    if not any(document.values()):
        raise ManifestError(f"{path}: no entries; start one with [[cpu]], [[cuda]] or [[ck]]")
    return document


def _expand(
    entry: Mapping[str, object], origin: str, fields: Mapping[str, Field]
) -> list[Instance]:
    error = Instance(origin, {}).error
    for name in entry:
        if name not in fields:
            raise error(name, f"no such field{_hint(name, fields)}")
    columns = []
    for name, field in fields.items():
        written = entry.get(name, field.default)
        if written is _REQUIRED or written == []:
            raise error(name, "needs a value")
        column = []
        for value in written if isinstance(written, list) else [written]:
            try:
                column.append(None if value is None else field.parse(value))
            except ValueError as expected:
                raise error(name, f"expected {expected}, got {_as_toml(value)}") from None
        columns.append(column)
    rows = itertools.product(*columns)
    return [Instance(origin, dict(zip(fields, row, strict=True))) for row in rows]


def _hint(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f"; did you mean '{close[0]}'?" if close else f"; expected one of {', '.join(known)}"


def _as_toml(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f'"{value}"' if isinstance(value, str) else str(value)
