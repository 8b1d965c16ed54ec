"""Timing that is fair to several libraries in one process, and the work that attention does."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Collection, Mapping
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

Run = Callable[[], object]
Window = tuple[int | None, int | None]

_SAMPLE_SECONDS = 0.004
_SAMPLES_PER_TURN = 3
_HOPELESS = 2.5  # times the best rival's time


def visible_keys(
    q_len: int, kv_len: int, causal: bool = False, window: Window | None = None
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each row's first visible key and the one past its last, aligned bottom right."""
    p = np.arange(q_len, dtype=np.int64) + kv_len - q_len
    left, right = window or (None, None)
    right = 0 if causal else right
    begin = np.zeros_like(p) if left is None else np.clip(p - left, 0, kv_len)
    end = np.full_like(p, kv_len) if right is None else np.clip(p + right + 1, begin, kv_len)
    return begin, end


def visible_pairs(
    q_len: int, kv_len: int, causal: bool = False, window: Window | None = None
) -> int:
    """Attention takes 2 * (D + Dv) operations for each of these, in each head."""
    begin, end = visible_keys(q_len, kv_len, causal, window)
    return int((end - begin).sum())


def race(
    runs: Mapping[str, Run],
    rounds: int = 5,
    synchronize: Run | None = None,
    rivals: Collection[str] = (),
    after_turn: Run = lambda: None,
) -> dict[str, float]:
    """The median seconds per call of each run.

    The runs take turns, so that a machine whose speed drifts treats all alike. `synchronize` waits
    for a GPU. Of the runs named in `rivals`, those far behind the best get one turn only.
    """
    turns = _take_turns(runs, rounds, synchronize, rivals, after_turn)
    return {name: statistics.median(chain(*samples)) for name, samples in turns.items()}


def time_ratio(run: Run, other: Run, rounds: int, synchronize: Run | None = None) -> float:
    """`other`'s time over `run`'s. Each turn is compared with the one beside it alone, since a
    shared machine can change speed by half from one second to the next."""
    turns = _take_turns({"run": run, "other": other}, rounds, synchronize)
    pairs = zip(turns["run"], turns["other"], strict=True)
    return statistics.median(statistics.median(b) / statistics.median(a) for a, b in pairs)


def _take_turns(
    runs: Mapping[str, Run],
    rounds: int,
    synchronize: Run | None,
    rivals: Collection[str] = (),
    after_turn: Run = lambda: None,
) -> dict[str, list[list[float]]]:
    """The samples of each run, turn by turn."""
    turns: dict[str, list[list[float]]] = {name: [] for name in runs}
    calls: dict[str, int] = {}
    remaining = dict(runs)
    for _ in range(rounds):
        for name, run in remaining.items():
            _wait_until_idle()
            warm_up = _sample(run, calls.get(name, 1), synchronize)
            if name not in calls:
                calls[name] = _calls_per_sample(run, synchronize)
            count = _SAMPLES_PER_TURN if warm_up < 0.02 else 1
            turns[name].append([_sample(run, calls[name], synchronize) for _ in range(count)])
            after_turn()
        best = {name: min(chain(*turns[name])) for name in rivals}
        for name, seconds in best.items():
            if seconds > _HOPELESS * min(best.values()):
                remaining.pop(name, None)
    return turns


def _sample(run: Run, calls: int, synchronize: Run | None) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        run()
    if synchronize:
        synchronize()
    return (time.perf_counter() - start) / calls


def _calls_per_sample(run: Run, synchronize: Run | None) -> int:
    # On a GPU, longer samples hide the first launch and the final wait.
    seconds, calls = _SAMPLE_SECONDS * (4 if synchronize else 1), 1
    while (each := _sample(run, calls, synchronize)) * calls < seconds / 4:
        calls *= 4
    return max(round(seconds / each), 1)


def _wait_until_idle(step: float = 0.01, patience: int = 50) -> None:
    """Thread pools spin after their work, and would take cores from whatever is timed next."""
    for _ in range(patience):
        before = time.process_time()
        time.sleep(step)
        if time.process_time() - before < step / 10:
            return
