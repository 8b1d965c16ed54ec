"""Times the kernels that accept a call, and keeps their order for calls like it."""

import time
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import numpy as np

from fmha_native import _tuning_file
from fmha_native._binding.rankings import forget_rankings
from fmha_native._binding.running import timed
from fmha_native._records import Kernel, Timing

_LEAST_TURNS, _MOST_TURNS = 6, 200
_SECONDS = 0.3  # after which the least turns are enough
_HOPELESS = 2.5  # times the best kernel's time
_LONGEST_LOAD = 0.1  # the seconds that a kernel's first launch may take beyond its others


def tuner(function: Any, entry_of: Callable[..., _tuning_file.Key]) -> Callable[..., list[Timing]]:
    """An operation's `tune`. `entry_of` takes its arguments, and checks them."""

    @wraps(entry_of)
    def tune(*arguments: Any, **options: Any) -> list[Timing]:
        # Left free, the device for host arrays could change from one call to the next.
        options["device"] = function.explain(*arguments, **options).device
        key = entry_of(*arguments, **options)
        named = options.pop("kernel", None)
        choice = function.explain(*arguments, **options)
        accepting = [choice.kernel, *choice.alternatives]
        path = _tuning_file.writable_path()
        run = partial(timed, function, *arguments, **options)
        timings = _race(run, [kernel for kernel in accepting if named in (None, kernel)])
        ranking = dict.fromkeys([*(timing.kernel for timing in timings), *accepting])
        _tuning_file.store(path, key, [kernel.name for kernel in ranking])
        forget_rankings()
        return timings

    tune.__doc__ = f"Times each kernel that accepts this call of `{function.__name__}`, as `tune`."
    return tune


def _race(run: Callable[..., tuple[Any, float]], kernels: Sequence[Kernel]) -> list[Timing]:
    """They take turns, so that a machine whose speed drifts treats all alike."""
    samples: dict[Kernel, list[float]] = {kernel: [] for kernel in kernels}
    end = time.perf_counter() + _SECONDS
    for turn in range(1, _MOST_TURNS + 1):
        for kernel in kernels:
            samples[kernel].append(run(kernel=kernel)[1])
        if turn >= _LEAST_TURNS and time.perf_counter() > end:
            break
        limit = _HOPELESS * min(map(min, samples.values())) + _LONGEST_LOAD * (turn < 3)
        kernels = [kernel for kernel in kernels if min(samples[kernel]) <= limit]
    timings = (Timing(kernel, float(np.median(x[1:] or x))) for kernel, x in samples.items())
    return sorted(timings, key=lambda timing: timing.seconds)
