"""Where a process's threads run, and how long they wait. Linux only; elsewhere no thread is found."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

# Threads that wait this many core-seconds in a second are being timed along with the queue.
CONTENDED_CORES = 0.4
LAST_CORE_FIELD = 36  # of /proc/PID/task/TID/stat, counted from the field after the name


@dataclass(frozen=True)
class Thread:
    id: int
    run_ns: int
    core: int  # where it last ran
    wait_ns: int = 0


def threads_of(pid: int) -> list[Thread]:
    threads = []
    for folder in Path(f"/proc/{pid}/task").glob("*"):
        with contextlib.suppress(OSError, ValueError, IndexError):  # it has ended, or the kernel does not say
            core = int((folder / "stat").read_bytes().rpartition(b")")[2].split()[LAST_CORE_FIELD])
            run_ns, wait_ns = map(int, (folder / "schedstat").read_bytes().split()[:2])
            threads.append(Thread(int(folder.name), run_ns, core, wait_ns))
    return threads


def busiest_first(before: Sequence[Thread], after: Sequence[Thread]) -> list[Thread]:
    """The threads that ran between two looks."""
    earlier = {thread.id: thread.run_ns for thread in before}
    ran_ns = {thread: thread.run_ns - earlier.get(thread.id, 0) for thread in after}
    return sorted((thread for thread in after if ran_ns[thread] > 0), key=lambda thread: -ran_ns[thread])


def waited_s(before: Sequence[Thread], after: Sequence[Thread]) -> float:
    """How long the threads were ready to run but had no core, in all, between two looks."""
    earlier = {thread.id: thread.wait_ns for thread in before}
    return sum(thread.wait_ns - earlier.get(thread.id, 0) for thread in after) / 1e9


class WaitClock:
    """The seconds that some of this process's threads have waited for a core. Quick enough for every sample."""

    def __init__(self, threads: Sequence[Thread]) -> None:
        self._read_ns: dict[str, int] = {f"/proc/self/task/{thread.id}/schedstat": 0 for thread in threads}

    def __call__(self) -> float:
        for path in self._read_ns:
            with contextlib.suppress(OSError, IndexError), open(path, "rb", buffering=0) as file:
                self._read_ns[path] = int(file.read(100).split()[1])
        return sum(self._read_ns.values()) / 1e9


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
