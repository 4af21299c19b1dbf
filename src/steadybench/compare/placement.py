"""The cores on which both sides of a turn are woken.

Left alone, each worker keeps to the core that it last ran on. On a virtual machine one core can be a third
slower than the next for seconds, and that would pass for a difference between the sides. Threads are only
steered as they wake: while they are timed, the scheduler is free. Linux only; elsewhere nothing is steered.
"""

import os
from collections.abc import Sequence

from steadybench.measure.threads import Thread


def cores_for(a: Sequence[Thread], b: Sequence[Thread]) -> list[int]:
    """Those that the scheduler chose, so that no side moves far from its memory; and more if threads would
    otherwise share one, where a pool that spins would take many times as long."""
    chosen = {thread.core for thread in (*a, *b)}
    spare = sorted(os.sched_getaffinity(0) - chosen) if chosen else []
    return [*chosen, *spare[: max(0, max(len(a), len(b)) - len(chosen))]]
