"""Our records in the runs that pytest-benchmark saves."""

from typing import Any

Record = dict[str, Any]
RECORD_VERSION = 1


def records_of(saved: Any) -> dict[str, Record]:
    """By benchmark name. A suite's other benchmarks have none."""
    try:
        entries = [(entry["fullname"], entry["extra_info"]) for entry in saved["benchmarks"]]
        records = {name: record for name, record in entries if "yardstick" in record}
    except (KeyError, TypeError):
        raise ValueError("it was not saved by pytest-benchmark") from None
    if not entries:
        raise ValueError("it holds no benchmarks")
    for name, record in records.items():
        if record.get("version") != RECORD_VERSION:
            raise ValueError(
                f"{name} has record version {record.get('version')}, and this release reads "
                f"version {RECORD_VERSION}"
            )
    return records
