"""One fresh worker for each subject. Of several, only the one that is being called runs."""

import contextlib
import os
import signal
from collections.abc import Collection, Container, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from steadybench.files.hashing import FileMemo, digest
from steadybench.measure.devices import Device
from steadybench.measure.forks import Parents
from steadybench.measure.memory import host_memory
from steadybench.measure.nvml import is_exclusive
from steadybench.measure.outcome import UNFORKABLE
from steadybench.measure.remote import Worker, WorkerFailure
from steadybench.measure.suite import Json, Subject
from steadybench.toolchain.cpu import cpu_flags, cpu_name

DEFAULT_TIMEOUT_S = 600.0
# Starting Python and its libraries is not the point's doing, so a short timeout does not apply to it.
MIN_START_TIMEOUT_S = 120.0
# The key of `Subject.source` for a folder from which a worker must import nothing.
FORBIDDEN_FOLDER = "forbidden_folder"
BOTH = (0, 1)  # sides
MEMORY_POLL_S = 0.05
LOW_MEMORY_SHARE = 0.04  # with less than this free, the machine is about to swap or to kill something


@dataclass(frozen=True)
class Bench:
    """Where and how workers run."""

    device: Device
    timeout_s: float = DEFAULT_TIMEOUT_S
    log: IO[bytes] | None = None
    hashes: FileMemo = field(default_factory=FileMemo)
    parents: Parents | None = None  # None: every worker is a fresh process
    scratch: Path | None = None  # where workers leave what later ones can use

    @property
    def no_turns(self) -> str | None:
        """Why two workers cannot be on the device at once."""
        if self.device.kind == "cuda" and is_exclusive(self.device.index):
            return "the GPU's compute mode admits one process at a time"
        return "a TPU serves one process at a time" if self.device.kind == "tpu" else None

    def scratch_of(self, subject: Subject) -> Path | None:
        """Only on a CPU. A GPU's compiler picks its kernels by timing them, so each compile is a new draw."""
        if self.scratch is None or self.device.kind != "cpu":
            return None
        what = [subject.builder, subject.identity, subject.source, subject.python, subject.environment]
        return self.scratch / digest([what, self.device.thread_count, cpu_name(), sorted(cpu_flags())])


@dataclass(frozen=True)
class Start:
    """How a crew starts."""

    first: int = 0  # the side that goes first
    # The sides that may be forked. Their peak memory lacks the libraries' pages that only the parent touched.
    forked: Collection[int] = ()
    cold: Container[int] = BOTH  # the sides that must compile anew, as their compile time is reported
    in_turn: bool = False  # untimed work is done by one side at a time too


class Unmeasured(Exception):
    """A side was skipped or failed. `crowded` means that it might have worked with the memory to itself."""

    def __init__(self, failures: Sequence[WorkerFailure | None]) -> None:
        self.failures = failures
        self.outcomes = [(item.status, item.notes) if item else None for item in failures]
        found = [item for item in failures if item]
        self.retry = any(item.retry for item in found)
        self.out_of_memory = any(item.status == "oom" for item in found)
        self.unforkable = any(item.status == UNFORKABLE for item in found)
        self.crowded = self.out_of_memory or any(
            item.status == "skipped" and "memory" in item.notes for item in found
        )


def _may_fork(subjects: Sequence[Subject], device: Device) -> bool:
    """Sides with different interpreters or variables need different parents, whose layouts would bias every pair."""
    settings = {
        (subject.python, *sorted(item for item in subject.environment.items() if item[0] != "PYTHONPATH"))
        for subject in subjects
    }
    return device.kind == "cpu" and len(settings) == 1


class Crew:
    """Use as a context manager. A side that waits is stopped by a signal, so its thread pools cannot spin."""

    def __init__(self, subjects: Sequence[Subject], bench: Bench, start: Start | None = None) -> None:
        start = start or Start()
        self.subjects, self._timeout_s = subjects, bench.timeout_s
        self.installed: dict[str, str] = {}  # by guarded calls: each library in use, and its folder
        # A GPU's compilers pick kernels by timing them, which the other side's work would spoil.
        self._in_turn = start.in_turn or bench.device.kind != "cpu"
        self.order = [*range(start.first, len(subjects)), *range(start.first)]
        parents = bench.parents if start.forked and _may_fork(subjects, bench.device) else None
        if parents:
            parents.renew_if_due()
        with contextlib.ExitStack() as stack:
            start_timeout_s = max(bench.timeout_s, MIN_START_TIMEOUT_S)
            self.workers: dict[int, Worker] = {}
            for side in self.order:
                subject, cold = subjects[side], side in start.cold
                parent = parents if side in start.forked else None
                self.workers[side] = stack.enter_context(
                    Worker(
                        subject,
                        bench.device,
                        start_timeout_s,
                        bench.log,
                        parent,
                        bench.scratch_of(subject),
                        cold,
                    )
                )
            self._stack = stack.pop_all()
        self._unloaded: Sequence[WorkerFailure | None] = [None] * len(subjects)

    def __enter__(self) -> "Crew":
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self.workers.values():
            worker.stop()
        self._stack.close()

    @property
    def alive(self) -> bool:
        return all(self._unloaded[side] or self.workers[side].alive for side in self.order)

    def load(self) -> None:
        """If only some sides fail, each point is still tried on the others, to tell a new failure from an old."""
        try:
            self.together("load")
        except Unmeasured as failure:
            if failure.crowded or failure.unforkable or all(failure.failures):
                raise
            self._unloaded = failure.failures

    def start_timing(self) -> None:
        for worker in self.workers.values():
            worker.timeout_s = self._timeout_s

    def signal(self, side: int, number: int) -> None:
        if len(self.workers) > 1 and self.workers[side].process.returncode is None:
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
                self.installed |= self.workers[side].call("require_no_import_from", folder=folder) or {}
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

    def together(self, function: str, arguments: Sequence[Json] = (), in_turn: bool = False) -> list[Any]:
        """Untimed work, which all sides do at once unless told to take turns."""
        arguments = arguments or [{}] * len(self.order)
        if len(self.order) == 1:
            return [self.alone(0, function, **arguments[0])]
        with ThreadPoolExecutor(1 if in_turn or self._in_turn else len(self.order)) as threads:
            started = {
                side: threads.submit(self.call, side, function, **arguments[side]) for side in self.order
            }
            calls = [started[side] for side in sorted(started)]
            try:
                pending = True
                while pending:
                    pending = bool(wait(calls, MEMORY_POLL_S).not_done)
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
