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
        if not _is_whole(record):
            raise ValueError(f"{name} has a damaged ratio or count of threads")
    return records


def _is_whole(record: Record) -> bool:
    ratios = record.get("yardstick_ratios", [1])
    if not (isinstance(ratios, list) and ratios):
        return False
    numbers = [record.get("yardstick_ratio"), *ratios]
    threads = record.get("yardstick_threads", 1)
    are_ratios = all(isinstance(x, int | float) and 0 < x < 1e300 for x in numbers)
    return are_ratios and isinstance(threads, int) and 1 <= threads <= 1024
