"""Draws saved results: a chart of speed against the fastest peer for each file of benchmarks.

python bench/charts.py cpu.json gpu.json --output docs/charts
"""

import argparse
import json
import re
from collections import defaultdict
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from fmha_native.tracking._saved import records_of

COLOURS = {"float32": "#0072b2", "float16": "#e69f00", "bfloat16": "#009e73", "": "#0072b2"}
ON_WHITE = {"facecolor": "white", "linewidth": 0, "pad": 0.5}


def load(path):
    """A saved run's records, and its processor's name."""
    try:
        saved = json.loads(path.read_bytes())
        return records_of(saved), saved.get("machine_info", {}).get("cpu", {}).get("brand_raw", "")
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def read(paths):
    """Ratios by chart, case and dtype, and each chart's hardware. A later file wins."""
    charts, hardware = defaultdict(lambda: defaultdict(dict)), {}
    for path in paths:
        records, processor = load(path)
        for name, record in records.items():
            if record["peer_ratio"]:
                chart, case, dtype = split_name(name)
                charts[chart][case][dtype] = record["peer_ratio"]
                hardware[chart] = record.get("hardware") or processor
    if not charts:
        raise ValueError("no benchmark in these files was timed beside a peer")
    return charts, hardware


def split_name(name):
    """bench/test_cpu.py::test_dense[long-float16] gives cpu, "dense long" and float16."""
    file, _, test = name.partition("::")
    words = re.findall(r"[^][-]+", test.removeprefix("test_"))
    dtype = next((word for word in words if word in COLOURS), "")
    case = " ".join(word for word in words if word != dtype).replace("_", " ")
    return Path(file).stem.removeprefix("test_"), case, dtype


def draw(cases, hardware):
    dtypes = [dtype for dtype in COLOURS if any(dtype in ratios for ratios in cases.values())]
    thickness = 0.8 / max(map(len, cases.values()))
    figure = Figure((7.5, 1.2 + 0.16 * len(cases) / thickness), layout="constrained")
    axes = figure.subplots()
    for dtype in dtypes:
        rows, lengths = [], []
        for row, ratios in enumerate(cases.values()):
            if dtype in ratios:
                place = [other for other in dtypes if other in ratios].index(dtype)
                rows.append(row + (place - (len(ratios) - 1) / 2) * thickness)
                lengths.append(ratios[dtype])
        bars = axes.barh(rows, lengths, thickness, color=COLOURS[dtype], label=dtype)
        axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=8, bbox=ON_WHITE)
    axes.axvline(1, color="black", linewidth=0.8, linestyle="--")
    axes.set_yticks(range(len(cases)), list(cases))
    axes.set_ylim(len(cases) - 0.5, -0.5)
    axes.set_xlabel("Speed as a multiple of the fastest peer's, in the same run")
    axes.set_title(hardware, loc="left", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    if any(dtypes):
        figure.legend(loc="outside upper right", ncols=len(dtypes), frameon=False)
    return figure


def draw_headlines(runs):
    """`runs` has two ratios for each label. A bar goes from 1 to the lesser."""
    least = [min(ratios) for ratios in runs.values()]
    figure = Figure((9.5, 0.7 + 0.22 * len(runs)), layout="constrained")
    axes = figure.subplots()
    colours = ["#0072b2" if ratio >= 1 else "#d55e00" for ratio in least]
    bars = axes.barh(range(len(runs)), [x - 1 for x in least], 0.7, left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.2f}" for ratio in least], padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.65, 1.25 * max(least)), ylim=(len(runs) - 0.4, -0.6))
    axes.minorticks_off()
    axes.set_xticks([0.8, 1, 1.5, 2], ["0.8", "1", "1.5", "2"])
    axes.set_yticks(range(len(runs)), list(runs), fontsize=8.5)
    axes.set_xlabel("Our speed over the peers named: the lesser of two runs", fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def save(figure, path):
    """The same results give the same bytes, with text that stays text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context({"svg.hashsalt": "fmha_native", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", nargs="+", type=Path, help="files that pytest-benchmark saved")
    parser.add_argument("--output", type=Path, default=Path("docs/charts"), help="a folder")
    options = parser.parse_args(arguments)
    try:
        charts, hardware = read(options.results)
        for name, cases in charts.items():
            path = options.output / f"{name}.svg"
            save(draw(cases, hardware[name]), path)
            print(path)
    except (OSError, ValueError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
