"""Times calls on the GPU's own clock, which is quick and leaves the host's time out."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch

MOST_CALLS = 20
SAMPLE_SECONDS = 0.001
HOPELESS = 2.5  # times the best run's time
CYCLES_PER_SECOND = 2e9


def race_on_gpu(
    runs: Mapping[str, Callable[[], object]], rounds: int = 5, **_: object
) -> dict[str, float]:
    """The median seconds per call of each run. They take turns, but slow ones only once."""
    first = {name: (run(), _sample(run, 1, 0))[1] for name, run in runs.items()}
    calls = {
        name: min(int(SAMPLE_SECONDS / gpu) + 1, MOST_CALLS) for name, (gpu, _) in first.items()
    }
    samples: dict[str, list[float]] = {name: [] for name in runs}
    for turn in range(rounds):
        best = min(min(x, default=1) for x in samples.values())
        for name, run in runs.items():
            if turn == 0 or min(samples[name]) < HOPELESS * best:
                samples[name].append(_sample(run, calls[name], first[name][1])[0])
    return {name: statistics.median(x) for name, x in samples.items()}


def _sample(run: Callable[[], object], calls: int, host_seconds: float) -> tuple[float, float]:
    """A call's seconds on the GPU and on the host. The GPU is held until all are queued."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(int((1e-4 + 1.5 * calls * host_seconds) * CYCLES_PER_SECOND))
    start.record()
    began = time.perf_counter()
    for _ in range(calls):
        run()
    queued = time.perf_counter()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / calls, (queued - began) / calls
