"""Writes the manual's tables and charts from the results in bench/results.

python bench/report.py                                  after a change to figures.py
python bench/report.py --keep h100 run.json again.json  after new runs
"""

import argparse
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import charts
from figures import CHARTS, MACHINES, TABLES, Row

Record = dict[str, Any]
ROOT = Path(__file__).parents[1]
PAGES = "README.md", "docs/performance.md"
KEPT = "kernel", "seconds", "tflops", "gigabytes_per_second", "peers", "yardsticks"
# The record's key, and each unit with its size.
UNITS = {
    "flops": ("tflops", {"TFLOPS": 1, "GFLOPS": 1e-3}),
    "bytes": ("gigabytes_per_second", {"TB/s": 1e3, "GB/s": 1}),
    "seconds": ("seconds", {"s": 1, "ms": 1e-3, "µs": 1e-6}),
}


class Figures(NamedTuple):
    ours: str
    ratios: list[float]  # of each case, in the first run
    mean: float
    rerun: float | None

    def ends(self) -> tuple[float | None, float | None]:
        return (min(self.ratios), max(self.ratios)) if len(self.ratios) > 1 else (None, None)


def results_of(machine: str, root: Path) -> dict[str, list[Record]]:
    """Each case's records, one for each run."""
    return json.loads((root / f"bench/results/{machine}.json").read_bytes())


def runs_in(paths: Iterable[Path]) -> dict[str, list[Record]]:
    runs: dict[str, list[Record]] = defaultdict(list)
    for path in paths:
        for name, record in charts.load(path)[0].items():
            runs[name].append({key: rounded(record[key]) for key in KEPT})
    return runs


def keep(machine: str, cases: dict[str, list[Record]], root: Path) -> None:
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(runs)}" for name, runs in cases.items())
    (root / f"bench/results/{machine}.json").write_text(f"{{\n{lines}\n}}\n")


def rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: rounded(x) for key, x in value.items()}
    return float(f"{value:.4g}") if isinstance(value, float) else value


def matching(pattern: str, results: dict[str, list[Record]]) -> dict[str, list[Record]]:
    found = {x: runs for x, runs in results.items() if re.match(pattern, short_name(x))}
    if not found:
        raise ValueError(f"no saved case matches {pattern}")
    return found


def short_name(name: str) -> str:
    return name.removeprefix("bench/test_").replace(".py::test_", "::")


def ratio_of(record: Record, rival: str | None = None) -> float:
    return (
        (record["yardsticks"] | record["peers"])[rival] if rival else min(record["peers"].values())
    )


def figures_of(row: Row, results: dict[str, list[Record]]) -> Figures:
    first, *later = zip(*matching(row.cases, results).values(), strict=False)
    ratios = [[ratio_of(record, row.rival) for record in run] for run in (first, *later)]
    key, units = UNITS[row.unit]
    ours = geometric_mean(record[key] for record in first)
    unit = next((name for name, size in units.items() if ours >= size), [*units][-1])
    rerun = geometric_mean(ratios[1]) if later else None
    return Figures(f"{ours / units[unit]:.3g} {unit}", ratios[0], geometric_mean(ratios[0]), rerun)


def markdown(heads: str, rows: Iterable[Sequence[Any]]) -> str:
    def cell(x: Any) -> str:
        return f"{x:.{1 if x >= 10 else 2}f}" if isinstance(x, float) else str(x or "")

    lines = ["| " + " | ".join(map(cell, row)) + " |" for row in (heads.split(", "), *rows)]
    return "\n".join([lines[0], "|---" * len(heads.split(", ")) + "|", *lines[1:]])


def table(rows: Iterable[Row], results: dict[str, list[Record]]) -> str:
    def cells(row: Row) -> Sequence[Any]:
        x = figures_of(row, results)
        return row.label, len(x.ratios), x.ours, row.beside, x.mean, *x.ends(), x.rerun

    return markdown("What, Cases, Ours, Beside, Ratio, Least, Most, Rerun", map(cells, rows))


def write(results: dict[str, dict[str, list[Record]]], root: Path) -> None:
    blocks, headlines = {}, []
    for machine, tables in TABLES.items():
        for name, rows in tables.items():
            blocks[f"{machine} {name}"] = table(rows, results[machine])
            headlines += [(machine, x, figures_of(x, results[machine])) for x in rows if x.headline]
    if once := [row.headline for _, row, figures in headlines if not figures.rerun]:
        raise ValueError(f"a headline needs two runs, and {once[0]!r} has one")
    blocks["headlines"] = markdown(
        "Hardware, Case, Beside the fastest of, Ratio, Rerun, Least",
        (
            (MACHINES[at], row.headline, row.beside, x.mean, x.rerun, x.ends()[0])
            for at, row, x in headlines
        ),
    )
    bars = {
        f"{MACHINES[at]}. {row.headline} ({row.beside})": (x.mean, x.rerun)
        for at, row, x in headlines
    }
    drawn = {"headlines": charts.draw_headlines(bars)}
    for name, (machine, pattern) in CHARTS.items():
        cases: dict[str, dict[str, float]] = defaultdict(dict)
        for case, (record, *_) in matching(pattern, results[machine]).items():
            _, label, dtype = charts.split_name(case)
            cases[label.partition(" ")[2]][dtype] = ratio_of(record)
        drawn[name] = charts.draw(cases, f"{MACHINES[machine]}, {name.partition('_')[2]}")

    between = re.compile(r"(<!-- figures: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
    for page in PAGES:
        text = (root / page).read_text()
        (root / page).write_text(between.sub(lambda x: f"{x[1]}\n{blocks[x[2]]}\n\n{x[3]}", text))
    for name, figure in drawn.items():
        charts.save(figure, root / f"docs/charts/{name}.svg")


def main(arguments: Sequence[str] | None = None, root: Path = ROOT) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--keep", choices=MACHINES, help="first add the runs to this machine's")
    parser.add_argument("runs", nargs="*", type=Path, help="files that pytest-benchmark saved")
    options = parser.parse_args(arguments)
    if bool(options.keep) != bool(options.runs):
        parser.error("--keep and the files of runs go together")
    try:
        results = {machine: results_of(machine, root) for machine in MACHINES}
        if options.keep:
            results[options.keep] |= runs_in(options.runs)
        write(results, root)
        if options.keep:
            keep(options.keep, results[options.keep], root)
    except (OSError, ValueError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
