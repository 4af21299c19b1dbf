"""From watched steps to the parts of the timed one.

Watching slows a step, and the machine drifts. So plain and watched steps alternate in a pass of their own, and the
parts are carried over to the timed step by way of those plain steps. Only what the profiler can have cost is taken off.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple, Protocol

import numpy as np

from steadybench.errors import BenchmarkError
from steadybench.models.breakdown import PART_COLUMNS, PARTS, PROFILER_COLUMN, REST, SUM_COLUMN

ALTERNATIONS = 5
BURST_S, FEWEST_STEPS, MOST_STEPS = 0.04, 2, 40  # a trace of more takes long to read
# Times the probe's cost, which is itself a noisy timing. A step also pushes the profiler out of the CPU's caches.
LEAST_COST, MOST_COST = 0.5, 2.0


class Watched(NamedTuple):
    """One step, with a figure for each of `PARTS`."""

    seconds: np.ndarray
    profiler_s: np.ndarray  # of those, the profiler's own, at the cost that it has in a probe


class Watcher(Protocol):
    steps: list[Watched]  # gains each step that ran while watching, when that ends

    def run(self) -> None:
        """One step, to its end."""

    def watching(self) -> AbstractContextManager[None]: ...


def _burst(run: Callable[[], None], clock: Callable[[], float]) -> list[float]:
    seconds: list[float] = []
    while len(seconds) < FEWEST_STEPS or (sum(seconds) < BURST_S and len(seconds) < MOST_STEPS):
        start = clock()
        run()
        seconds.append(clock() - start)
    return seconds


def _typical(steps: Sequence[Watched]) -> np.ndarray:
    """The mean of the middle half: a pause of the machine falls on one part, and would count as its cost."""
    ordered = sorted(steps, key=lambda step: step.seconds.sum())
    return np.mean(ordered[len(ordered) // 4 : len(ordered) - len(ordered) // 4], axis=0)


def split(
    watcher: Watcher, samples: Sequence[float], clock: Callable[[], float] = perf_counter
) -> dict[str, Any]:
    """The columns for a step whose timed `samples` are given, in seconds."""
    watcher.steps, slowdowns = [], []
    for _ in range(ALTERNATIONS):
        _burst(watcher.run, clock)  # reading the last trace has left the caches cold
        plain, before = median(_burst(watcher.run, clock)), len(watcher.steps)
        with watcher.watching():
            _burst(watcher.run, clock)
        slowdowns.append(median(step.seconds.sum() for step in watcher.steps[before:]) / plain)
    seconds, profiler_s = _typical(watcher.steps)
    if unseen := [part for part, own in zip(PARTS, seconds, strict=True) if part != REST and own <= 0]:
        raise BenchmarkError(
            f"the profiler saw no operation of the part {unseen[0]}, so the step cannot be split"
        )
    plain = seconds.sum() / median(slowdowns)
    factor = np.clip((seconds.sum() - plain) / (profiler_s.sum() or 1), LEAST_COST, MOST_COST)
    shares = np.maximum(seconds - factor * profiler_s, 0) / plain
    columns = dict(zip(PART_COLUMNS, (shares * median(samples) * 1e3).tolist(), strict=True))
    total = 100 * float(shares.sum())
    return columns | {SUM_COLUMN: total, PROFILER_COLUMN: max(0.0, 100 * float(median(slowdowns)) - total)}
