"""`fmha-native tune`: finds one shape's fastest kernel, and keeps it for later calls."""

import argparse
import json

from fmha_native import _tuning_file
from fmha_native._bench.table import table

from .bench_passes import Record
from .described_call import heading, passes_of, record_of


def run(options: argparse.Namespace) -> int:
    forward, tuned = passes_of(options)
    before = tuned.explain().kernel
    results = [
        {"name": kernel.name, "seconds": seconds, "chosen_before": kernel == before}
        for kernel, seconds in tuned.tune()
    ]
    report = record_of(options, forward) | {"results": results, "file": _tuning_file.location()}
    print(json.dumps(report, indent=2) if options.json else "\n".join(_as_text(report)))
    return 0


def _as_text(report: Record) -> list[str]:
    rows = [("", "time (us)", "")]
    for result in report["results"]:
        note = "chosen before" * result["chosen_before"]
        rows.append((result["name"], f"{result['seconds'] * 1e6:,.1f}", note))
    stored = f"Calls like this one now get the first. The order is kept in {report['file']}"
    return [heading(report), "", *table(rows, "<><"), "", stored]
