"""The kinds of trial, their targets, and the order in which they run."""

import itertools
import random
from dataclasses import dataclass

from workloads import COMPUTE, MEMORY

ALL = (*COMPUTE, *MEMORY)
PEER = "pyperf"


@dataclass(frozen=True)
class Kind:
    repeats: dict[str, int]  # for each workload, both quiet and beside the neighbour
    extra_steps: int = 0
    threshold: float = 2
    budgets_s: tuple[float, float] = (60, 60)  # if compute-bound, and if memory-bound

    def budget_s(self, workload: str) -> float:
        return self.budgets_s[workload in MEMORY]


KINDS = {
    "identical": Kind(dict.fromkeys(COMPUTE, 32) | dict.fromkeys(MEMORY, 3), budgets_s=(10, 60)),
    "one-percent": Kind(dict.fromkeys(COMPUTE, 2), 1, 0.5, (30, 30)),
    "two-percent": Kind(dict.fromkeys(MEMORY, 2), 2, 1),
    "three-percent": Kind(dict.fromkeys(ALL, 1), 3, 5),
    "double": Kind(dict.fromkeys(ALL, 1), 100),
    "two-pythons": Kind(dict.fromkeys(COMPUTE, 1), budgets_s=(10, 60)),
    PEER: Kind(dict.fromkeys(ALL, 2), 5),
}


@dataclass(frozen=True)
class Target:
    what: str
    kind: str
    workloads: tuple[str, ...]
    verdicts: tuple[str, ...]
    share: float
    at_most: bool = False


ALARMS = ("faster", "slower")
TARGETS = (
    Target("Identical code called faster or slower", "identical", ALL, ALARMS, 0.01, at_most=True),
    Target("Identical compute-bound code called `same`", "identical", COMPUTE, ("same",), 0.9),
    Target("Identical memory-bound code called `same`", "identical", MEMORY, ("same",), 0.8),
    Target("1% more compute-bound work called `slower`", "one-percent", COMPUTE, ("slower",), 0.9),
    Target("2% more memory-bound work called `slower`", "two-percent", MEMORY, ("slower",), 0.9),
    Target("3% more work called `slower`", "three-percent", ALL, ("slower",), 0.05, at_most=True),
    Target("Twice the work called `slower`", "double", ALL, ("slower",), 1),
    Target(
        "Identical code under two Pythons called faster or slower", "two-pythons", ALL, ALARMS, 0.01, True
    ),
)


def planned(scale: float) -> list[tuple[str, str, bool, int]]:
    """(kind, workload, neighbour, repeat). Each condition's repeats are spread over the whole study."""
    order, placed = random.Random(0), []
    for name, kind in KINDS.items():
        for (workload, repeats), neighbour in itertools.product(kind.repeats.items(), (False, True)):
            count = max(1, round(repeats * scale))
            placed += [((n + order.random()) / count, (name, workload, neighbour, n)) for n in range(count)]
    return [trial for _, trial in sorted(placed)]
