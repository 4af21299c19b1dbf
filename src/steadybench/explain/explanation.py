"""Adds pairs of profiled workers until they explain a difference, or the time is spent."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from steadybench.explain import views
from steadybench.explain.changes import Change, changes
from steadybench.explain.profile import Profile
from steadybench.explain.times import Times, lined_up

MIN_PAIRS, MAX_PAIRS = 4, 16
EXPLAINED = (0.7, 1.4)  # the shares of a difference between which no more pairs are taken
MAX_ROWS = 50  # that are kept of a table
Pair = Sequence[Profile]  # A's and B's


@dataclass(frozen=True)
class Explanation:
    """Of one point. Without rows, `note` says why."""

    note: str = ""
    profiler: str = ""
    pairs: int = 0
    difference_ms: float | None = None  # the verdict's
    explained_ms: float | None = None  # the sum of the changes that stand out
    profiler_pct: float | None = None  # what it added to a call,
    left_pct: float | None = None  # and what of that could not be taken off
    functions: Sequence[Change] = ()  # and layers
    layer_groups: Sequence[Change] = ()
    operations: Sequence[Change] = ()
    times: Times | None = field(default=None, repr=False, compare=False)

    @property
    def share(self) -> float | None:
        return (self.explained_ms or 0) / self.difference_ms if self.difference_ms else None

    def to_json(self) -> dict[str, Any]:
        tables = ("functions", "layer_groups", "operations")
        own = {name: value for name, value in vars(self).items() if name != "times"}
        return own | {name: list(map(asdict, own[name][:MAX_ROWS])) for name in tables}


def tolls(times: Times) -> tuple[float, float]:
    """What the profiler added to the sides' calls, and what is left of that, in percent."""
    left = sum(float(views.typical([turns.sum(1) for turns in side])) for side in times.ms)
    added, kept = (max(0.0, 100 * (ms / sum(times.plain_ms) - 1)) for ms in (sum(times.profiled_ms), left))
    return added, kept


def explanation_of(
    pairs: Sequence[Pair], difference_ms: float, case_files: Sequence[str] = ()
) -> Explanation:
    times = lined_up(list(zip(*pairs, strict=True)), case_files)
    direction = (difference_ms > 0) - (difference_ms < 0)
    functions, layer_groups, operations = (
        changes(times, view, direction) for view in (views.owner, views.layer_group, views.operation)
    )
    explained_ms = sum(row.change_ms for row in functions if row.stands_out)
    return Explanation(
        *("", times.profiler, len(pairs), difference_ms, explained_ms, *tolls(times)),
        *(functions, layer_groups, operations, times),
    )


def explain(
    take_pair: Callable[[int], Pair],
    difference_ms: float,
    budget_s: float,
    case_files: Sequence[str] = (),
    clock: Callable[[], float] = time.monotonic,
) -> Explanation:
    """`take_pair` is told which side starts first. The first pairs are taken whatever the budget."""
    pairs: list[Pair] = []
    start = clock()
    while True:
        began = clock()
        pairs.append(take_pair(len(pairs) % 2))
        if len(pairs) >= MIN_PAIRS:
            found, now = explanation_of(pairs, difference_ms, case_files), clock()
            is_enough = EXPLAINED[0] <= (found.share or 0) <= EXPLAINED[1]
            if is_enough or len(pairs) == MAX_PAIRS or (now - start) + (now - began) > budget_s:
                return found
