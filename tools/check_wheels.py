"""Checks that wheels are small and link to no vendor or framework library. Needs auditwheel.

python tools/check_wheels.py dist/*.whl
"""

import argparse
import json
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

BASE_LIMIT_MB, ARCH_LIMIT_MB = 5, 30
YARDSTICKS = "fmha_native/tracking/libfmha_ceilings.so"


def faults(wheel: Path) -> Iterator[str]:
    size = wheel.stat().st_size / 1e6
    limit = BASE_LIMIT_MB if wheel.name.startswith("fmha_native-") else ARCH_LIMIT_MB
    command = [sys.executable, "-m", "auditwheel", "show", "--json", str(wheel)]
    audit = subprocess.run(command, capture_output=True, text=True)
    if audit.returncode:
        yield f"auditwheel failed: {audit.stderr.strip() or audit.stdout.strip()}"
        return
    report = json.loads(audit.stdout)
    print(f"{wheel.name}: {size:.2f} MB, fits {report['overall_tag']}")
    if size >= limit:
        yield f"{size:.1f} MB is over the limit of {limit} MB"
    if report["external_libs"]:
        yield f"links to {', '.join(report['external_libs'])}"
    with zipfile.ZipFile(wheel) as archive:
        libraries = [name for name in archive.namelist() if ".so" in Path(name).suffixes]
    # `auditwheel repair` hides a dependency by copying it in.
    libraries = [name for name in libraries if ".cpython-" not in name]
    if len(set(libraries) - {YARDSTICKS}) != 1:
        yield f"should hold one library beside Python's modules, and holds {libraries}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", nargs="+", type=Path)
    wheels = parser.parse_args().wheels
    if missing := [str(wheel) for wheel in wheels if not wheel.is_file()]:
        parser.error(f"there is no {', '.join(missing)}")
    if found := [f"{wheel.name}: {fault}" for wheel in wheels for fault in faults(wheel)]:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
