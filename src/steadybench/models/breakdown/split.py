"""From watched steps to the parts of the timed one.

Watching slows a step, and the machine drifts. So plain and watched steps alternate in a pass of their own, and the
parts are carried over to the timed step by way of those plain steps. What watching adds stays in, and so can be seen.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from statistics import fmean, median
from time import perf_counter
from typing import Any, Protocol

from steadybench.errors import BenchmarkError
from steadybench.models.breakdown import PART_COLUMNS, PARTS, REST, SUM_COLUMN

ALTERNATIONS = 5
BURST_S, BURST_STEPS = 0.04, 2  # at least
Parts = Mapping[str, float]  # seconds


class Watcher(Protocol):
    steps: list[dict[str, float]]  # gains the parts of each step that ran while watching, when that ends

    def run(self) -> None:
        """One step, to its end."""

    def watching(self) -> AbstractContextManager[None]: ...


def _burst(run: Callable[[], None], clock: Callable[[], float]) -> list[float]:
    seconds: list[float] = []
    while len(seconds) < BURST_STEPS or sum(seconds) < BURST_S:
        start = clock()
        run()
        seconds.append(clock() - start)
    return seconds


def _typical_shares(steps: Sequence[Parts]) -> dict[str, float]:
    """Of the middle half of the steps: a pause of the machine falls on one part, and would count as its cost."""
    ordered = sorted(steps, key=lambda parts: sum(parts.values()))
    middle = ordered[len(ordered) // 4 : len(ordered) - len(ordered) // 4]
    means = {part: fmean(parts[part] for parts in middle) for part in PARTS}
    return {part: mean / sum(means.values()) for part, mean in means.items()}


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
        slowdowns.append(median(sum(parts.values()) for parts in watcher.steps[before:]) / plain)
    shares, slowdown = _typical_shares(watcher.steps), median(slowdowns)
    if unseen := [part for part in PARTS if part != REST and shares[part] <= 0]:
        raise BenchmarkError(
            f"the profiler saw no operation of the part {unseen[0]}, so the step cannot be split"
        )
    total_ms = median(samples) * 1e3 * slowdown
    columns = {column: shares[part] * total_ms for part, column in zip(PARTS, PART_COLUMNS, strict=True)}
    return columns | {SUM_COLUMN: 100 * slowdown}
