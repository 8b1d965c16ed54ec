"""Aligned columns of text."""

from collections.abc import Sequence


def table(rows: Sequence[Sequence[str]], alignment: str, indent: str = "") -> list[str]:
    """`alignment` has "<" or ">" for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = zip(row, alignment, widths, strict=True)
        lines.append(indent + "  ".join(f"{x:{side}{width}}" for x, side, width in cells).rstrip())
    return lines
