"""Finds the GPU libraries: those built with this package, then those of the per-arch wheels."""

from pathlib import Path

_PATTERN = "libfmha_*.so"


def library_paths() -> list[str]:
    """Absolute paths, in a fixed order. A wheel that has lost its library gives a missing file."""
    # Slow to import, and needed only once a GPU may be used.
    from importlib.metadata import entry_points
    from importlib.util import find_spec

    from fmha_native._binding import registry

    # In an editable install only what was built lies in the installed package.
    paths = sorted((Path(registry.__file__).parents[1] / "_libs").glob(_PATTERN))
    for entry in sorted(entry_points(group="fmha_native.plugins"), key=lambda entry: entry.name):
        try:
            spec = find_spec(entry.module)
        except (ImportError, ValueError):
            spec = None
        folders = (spec and spec.submodule_search_locations) or []
        found = sorted(path for folder in folders for path in Path(folder).glob(_PATTERN))
        home = Path(str(entry.dist.locate_file(entry.module))) if entry.dist else Path("/")
        paths += found or [home / f"libfmha_{entry.name}.so"]
    return [str(path.absolute()) for path in paths]
