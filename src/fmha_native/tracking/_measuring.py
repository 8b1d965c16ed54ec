"""Times a call among its peers and yardsticks, and records the ratios."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pytest

import fmha_native as fm
from fmha_native._bench.measure import Run, race, time_ratio

from ._comparison import comparison
from ._saved import RECORD_VERSION
from ._verdict import failure
from ._yardsticks import Yardstick

TRACKED_ROUNDS = 7


def measure(
    benchmark: Any,
    run: Run,
    *,
    kernel: str,
    rivals: Callable[[], tuple[Mapping[str, Run], Sequence[Yardstick]]],
    flops: float | None = None,
    bytes: float | None = None,
    synchronize: Run | None = None,
    timer: Callable[..., dict[str, float]] | None = None,
) -> None:
    """Fills in `benchmark.extra_info`. Every ratio is above 1 when `run` wins.

    `rivals()` gives the peers by name, and the yardsticks, of which the first is the one to track
    regressions by. With --benchmark-disable it is not called. A `timer` stands in for `race` on a
    GPU.
    """
    if benchmark.disabled:
        benchmark(run)
        return
    comparison.begin(benchmark)
    peers, yardsticks = rivals()
    rivalry, rulers = {"ours": run, **peers}, {"ours": run, **{y.name: y.run for y in yardsticks}}
    if synchronize:
        # A GPU's clock stays low for a while after a ceiling, and would slow whoever came next.
        timer = timer or race
        seconds = timer(rivalry, synchronize=synchronize, rivals=list(peers))
        by_yardsticks = timer(rulers, synchronize=synchronize)
    else:
        seconds = by_yardsticks = race(rivalry | rulers, rivals=list(peers))
    ours = seconds["ours"]

    def work_over(yardstick: Yardstick) -> float:
        if bytes and yardstick.bytes:
            return bytes / yardstick.bytes
        return flops / yardstick.flops if flops and yardstick.flops else 1

    ratios = {
        y.name: work_over(y) * by_yardsticks[y.name] / by_yardsticks["ours"] for y in yardsticks
    }
    tracked = yardsticks[0]
    fastest = min(peers, key=seconds.__getitem__, default=None)
    benchmark.extra_info.update(
        version=RECORD_VERSION,
        kernel=kernel,
        hardware=_gpu_of(kernel),
        threads=fm.get_num_threads(),
        seconds=ours,
        tflops=flops and flops / ours / 1e12,
        gigabytes_per_second=bytes and bytes / ours / 1e9,
        peers={name: seconds[name] / ours for name in peers},
        fastest_peer=fastest,
        peer_ratio=fastest and seconds[fastest] / ours,
        yardsticks=ratios,
        yardstick=tracked.name,
        yardstick_threads=comparison.yardstick_threads(),
        yardstick_ratio=ratios[tracked.name],
    )
    finished = (lambda: (run(), synchronize())) if synchronize else run
    benchmark.pedantic(finished, rounds=5, iterations=max(int(0.002 / ours), 1), warmup_rounds=1)
    judged = comparison.judge(
        benchmark,
        lambda: work_over(tracked) * time_ratio(run, tracked.run, TRACKED_ROUNDS, synchronize),
    )
    if judged and judged.outcome == "SLOWER":
        pytest.fail(failure(judged), pytrace=False)


def _gpu_of(kernel: str) -> str | None:
    if kernel in fm.kernels("cpu"):
        return None
    gpus = [device for device in fm.devices() if device.usable and device.platform != "cpu"]
    return next((gpu.description for gpu in gpus if kernel in fm.kernels(gpu.name)), None)
