"""The rule by which a benchmark has lost speed since the baseline.

What is compared is the ratio to a yardstick timed in turns with the benchmark, so a machine that
is slower or busier today moves both and raises no alarm.
"""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import sleep
from typing import Any, Literal, NamedTuple

import fmha_native as fm

from ._saved import Record

SAVED_MEASUREMENTS = 5
MOST_MEASUREMENTS = 9  # before a benchmark is called slower
PAUSE_SECONDS = 4  # a shared machine's slow spells can outlast measurements made back to back
CASES_TO_JUDGE_A_KERNEL = 5


class Judged(NamedTuple):
    name: str
    slowdown: float
    outcome: Literal["ok", "SLOWER", "too noisy to judge"]
    before: Record
    record: Record


@dataclass
class Comparison:
    tolerance: float = 0.12
    saving: bool = False
    baseline: dict[str, Record] | None = None
    earlier: Record = field(default_factory=dict)  # the baseline's, for the case in hand
    judged: list[Judged] = field(default_factory=list)
    uncompared: list[str] = field(default_factory=list)

    def reset(self) -> None:
        vars(self).update(vars(Comparison()))

    def begin(self, benchmark: Any) -> None:
        self.earlier = (self.baseline or {}).get(benchmark.fullname, {})

    def yardstick_threads(self) -> int:
        """The baseline's, or a library that lost threads would take its yardstick down with it."""
        return self.earlier.get("yardstick_threads") or fm.get_num_threads()

    def judge(self, benchmark: Any, measure: Callable[[], float]) -> Judged | None:
        """Adds measurements of the ratio to the benchmark's record, and compares them."""
        record = benchmark.extra_info
        before = self.earlier if self.earlier.get("yardstick") == record["yardstick"] else None
        if not before:
            self.uncompared.append(benchmark.name)
            if not self.saving:
                return None

        ratios = [measure() for _ in range(SAVED_MEASUREMENTS if self.saving else 3)]
        if before and _slowdown(before, ratios) > self.tolerance:
            while len(ratios) < MOST_MEASUREMENTS:
                sleep(PAUSE_SECONDS)
                ratios.append(measure())
        record.update(yardstick_ratio=statistics.median(ratios), yardstick_ratios=ratios)
        if not before:
            return None
        judged = Judged(benchmark.name, _slowdown(before, ratios), "ok", before, record)
        if judged.slowdown > self.tolerance:
            # A loss of threads is a known cause, which noise does not excuse.
            has_lost_threads = record["threads"] < before.get("yardstick_threads", 0)
            is_clear = has_lost_threads or _clearly_apart(before, ratios)
            judged = judged._replace(outcome="SLOWER" if is_clear else "too noisy to judge")
        self.judged.append(judged)
        return judged

    def slower_kernels(self) -> dict[str, list[float]]:
        """Noise can hide a slowdown in each case alone, but does not move most of them one way."""
        by_kernel: dict[str, list[float]] = {}
        for case in self.judged:
            by_kernel.setdefault(case.record["kernel"], []).append(case.slowdown)
        return {
            kernel: slowdowns
            for kernel, slowdowns in by_kernel.items()
            if len(slowdowns) >= CASES_TO_JUDGE_A_KERNEL
            and statistics.median(slowdowns) > self.tolerance
        }


comparison = Comparison()


def _slowdown(before: Record, ratios: Sequence[float]) -> float:
    return float(before["yardstick_ratio"] / statistics.median(ratios) - 1)


def _clearly_apart(before: Record, ratios: Sequence[float]) -> bool:
    """Whether the two runs are further apart than each one's measurements are from each other."""
    earlier = before.get("yardstick_ratios", [before["yardstick_ratio"]])
    return _slowdown(before, ratios) > 2 * (_spread(earlier) + _spread(ratios))


def _spread(ratios: Sequence[float]) -> float:
    """The relative width of the middle of the measurements, so that one stray does not count."""
    middle = sorted(ratios)[len(ratios) // 4 : len(ratios) - len(ratios) // 4]
    return middle[-1] / middle[0] - 1
