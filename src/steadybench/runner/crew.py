"""One fresh worker for each subject. Of several, only the one that is being called runs."""

import contextlib
import os
import signal
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import IO, Any

from steadybench.files.hashing import FileMemo
from steadybench.measure.devices import Device
from steadybench.measure.memory import host_memory
from steadybench.measure.remote import Worker, WorkerFailure
from steadybench.measure.suite import Json, Subject

DEFAULT_TIMEOUT_S = 600.0
# Starting Python and its libraries is not the point's doing, so a short timeout does not apply to it.
MIN_START_TIMEOUT_S = 120.0
# The key of `Subject.source` for a folder from which a worker must import nothing.
FORBIDDEN_FOLDER = "forbidden_folder"
MEMORY_POLL_S = 0.05
LOW_MEMORY_SHARE = 0.04  # with less than this free, the machine is about to swap or to kill something


@dataclass(frozen=True)
class Bench:
    """Where and how workers run."""

    device: Device
    timeout_s: float = DEFAULT_TIMEOUT_S
    log: IO[bytes] | None = None
    hashes: FileMemo = field(default_factory=FileMemo)


class Unmeasured(Exception):
    """A side was skipped or failed. `crowded` means that it might have worked with the memory to itself."""

    def __init__(self, failures: Sequence[WorkerFailure | None]) -> None:
        self.failures = failures
        self.outcomes = [(item.status, item.notes) if item else None for item in failures]
        found = [item for item in failures if item]
        self.retry = any(item.retry for item in found)
        self.out_of_memory = any(item.status == "oom" for item in found)
        self.crowded = self.out_of_memory or any(
            item.status == "skipped" and "memory" in item.notes for item in found
        )


class Crew:
    """Use as a context manager. A side that waits is stopped by a signal, so its thread pools cannot spin."""

    def __init__(self, subjects: Sequence[Subject], bench: Bench, first: int = 0) -> None:
        self.subjects, self._timeout_s = subjects, bench.timeout_s
        self.order = [*range(first, len(subjects)), *range(first)]
        with contextlib.ExitStack() as stack:
            start_timeout_s = max(bench.timeout_s, MIN_START_TIMEOUT_S)
            self.workers = {
                side: stack.enter_context(Worker(subjects[side], bench.device, start_timeout_s, bench.log))
                for side in self.order
            }
            self._stack = stack.pop_all()
        self._unloaded: Sequence[WorkerFailure | None] = [None] * len(subjects)

    def __enter__(self) -> "Crew":
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def alive(self) -> bool:
        return all(self._unloaded[side] or self.workers[side].alive for side in self.order)

    def load(self) -> None:
        """If only some sides fail, each point is still tried on the others, to tell a new failure from an old."""
        try:
            self.together("load")
        except Unmeasured as failure:
            if failure.crowded or all(failure.failures):
                raise
            self._unloaded = failure.failures

    def start_timing(self) -> None:
        for worker in self.workers.values():
            worker.timeout_s = self._timeout_s

    def signal(self, side: int, number: int) -> None:
        if len(self.workers) > 1 and self.workers[side].alive:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.workers[side].process.pid, number)

    def call(self, side: int, function: str, guarded: bool = False, **arguments: Any) -> Any:
        """As `Worker.call`. A `guarded` call fails if it imported anything from the side's forbidden folder."""
        if failure := self._unloaded[side]:
            raise failure
        self.signal(side, signal.SIGCONT)
        try:
            value = self.workers[side].call(function, **arguments)
            if guarded and (folder := self.subjects[side].source.get(FORBIDDEN_FOLDER)):
                self.workers[side].call("require_no_import_from", folder=folder)
            return value
        finally:
            self.signal(side, signal.SIGSTOP)

    def alone(self, side: int, function: str, **arguments: Any) -> Any:
        try:
            return self.call(side, function, **arguments)
        except WorkerFailure as failure:
            raise Unmeasured(
                [failure if other == side else None for other in sorted(self.order)]
            ) from failure

    def together(self, function: str, arguments: Sequence[Json] = ()) -> list[Any]:
        """Untimed work, which all sides do at once, because starting workers is most of a pair's cost."""
        arguments = arguments or [{}] * len(self.order)
        if len(self.order) == 1:
            return [self.alone(0, function, **arguments[0])]
        with ThreadPoolExecutor(len(self.order)) as threads:
            started = {
                side: threads.submit(self.call, side, function, **arguments[side]) for side in self.order
            }
            calls = [started[side] for side in sorted(started)]
            try:
                while wait(calls, MEMORY_POLL_S).not_done:
                    total, free = host_memory()
                    if free < LOW_MEMORY_SHARE * total:
                        raise Unmeasured(
                            [WorkerFailure("oom", "the machine ran short of memory")] * len(calls)
                        )
            except BaseException:  # Ctrl-C too: the threads end only when their workers do
                for side in self.order:
                    self.signal(side, signal.SIGKILL)
                raise
        failures = [error if isinstance(error := call.exception(), WorkerFailure) else None for call in calls]
        if any(failures):
            raise Unmeasured(failures)
        return [call.result() for call in calls]
