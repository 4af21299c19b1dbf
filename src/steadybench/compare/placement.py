"""Wakes both sides of a turn on the same cores.

Left alone, each worker keeps to the core that it last ran on. On a virtual machine one core can be a third
slower than the next for seconds, and that would pass for a difference between the sides. Threads are only
steered as they wake: while they are timed, the scheduler is free. Linux only; elsewhere nothing is steered.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

LAST_CORE_FIELD = 36  # of /proc/PID/task/TID/stat, counted from the field after the name


@dataclass(frozen=True)
class Thread:
    id: int
    run_ns: int
    core: int  # where it last ran


def threads_of(pid: int) -> list[Thread]:
    threads = []
    for folder in Path(f"/proc/{pid}/task").glob("*"):
        with contextlib.suppress(OSError, ValueError, IndexError):  # it has ended, or the kernel does not say
            core = int((folder / "stat").read_bytes().rpartition(b")")[2].split()[LAST_CORE_FIELD])
            threads.append(
                Thread(int(folder.name), int((folder / "schedstat").read_bytes().split()[0]), core)
            )
    return threads


def busiest_first(before: Sequence[Thread], after: Sequence[Thread]) -> list[Thread]:
    """The threads that ran between two looks."""
    earlier = {thread.id: thread.run_ns for thread in before}
    ran_ns = {thread: thread.run_ns - earlier.get(thread.id, 0) for thread in after}
    return sorted((thread for thread in after if ran_ns[thread] > 0), key=lambda thread: -ran_ns[thread])


def cores_for(a: Sequence[Thread], b: Sequence[Thread]) -> list[int]:
    """Those that the scheduler chose, so that no side moves far from its memory; and more if threads would
    otherwise share one, where a pool that spins would take many times as long."""
    chosen = {thread.core for thread in (*a, *b)}
    spare = sorted(os.sched_getaffinity(0) - chosen) if chosen else []
    return [*chosen, *spare[: max(0, max(len(a), len(b)) - len(chosen))]]


@contextlib.contextmanager
def steered(threads: Sequence[Thread], cores: Sequence[int]) -> Iterator[None]:
    """Threads that wake inside the block are dealt out over `cores`. A thread's own affinity is respected."""
    own = {}
    try:
        for rank, thread in enumerate(threads):
            with contextlib.suppress(OSError):
                allowed, core = os.sched_getaffinity(thread.id), cores[rank % len(cores)]
                if core in allowed:
                    own[thread.id] = allowed
                    os.sched_setaffinity(thread.id, {core})
        yield
    finally:
        for thread_id, allowed in own.items():
            with contextlib.suppress(OSError):
                os.sched_setaffinity(thread_id, allowed)
