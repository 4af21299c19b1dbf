"""Two fresh workers, both loaded, of which only one runs at a time."""

import contextlib
import math
import os
import random
import signal
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from statistics import median
from typing import IO, Any

from steadybench.compare import turns
from steadybench.compare.placement import cores_for
from steadybench.compare.points import Outcome
from steadybench.measure.devices import Device
from steadybench.measure.memory import host_memory
from steadybench.measure.process import MIN_START_TIMEOUT_S
from steadybench.measure.remote import Worker, WorkerFailure
from steadybench.measure.suite import Point, Subject
from steadybench.measure.threads import busiest_first, steered, threads_of
from steadybench.stats.samples import median_error
from steadybench.stats.verdicts import turns_log_ratio

TURNS = turns.__name__  # imported, not spelt, so that its code is part of a head-to-head job's key
# The key of `Subject.source` for a folder from which a worker must import nothing.
FORBIDDEN_FOLDER = "forbidden_folder"
# Processes differ by more than this, so a pair known more finely has been sampled for long enough.
ENOUGH_ERROR = 0.002
MIN_TURNS_TO_JUDGE_ERROR = 12
SIMILAR_CALLS = 2  # within this factor both sides make the same number of calls, and so pay the clock alike
MEMORY_POLL_S = 0.05
LOW_MEMORY_SHARE = 0.04  # with less than this free, the machine is about to swap or to kill something


class Unmeasured(Exception):
    """A side was skipped or failed. `crowded` means that it might have worked with the memory to itself."""

    def __init__(self, failures: Sequence[WorkerFailure | None]) -> None:
        self.failures = failures
        self.outcomes: list[Outcome | None] = [
            (item.status, item.notes) if item else None for item in failures
        ]
        self.retry = any(item.retry for item in failures if item)
        self.crowded = any(
            item.status == "oom" or (item.status == "skipped" and "memory" in item.notes)
            for item in failures
            if item
        )


@dataclass(frozen=True)
class Reading:
    """One pair's evidence on one point."""

    log_ratio: float
    seconds: tuple[float, float]  # each side's median call
    checked: bool
    peak_mb: float = math.inf  # of both sides together, where it was measured


def require_own_code(worker: Worker, subject: Subject) -> None:
    if FORBIDDEN_FOLDER in subject.source:
        worker.call(f"{TURNS}:require_no_import_from", folder=subject.source[FORBIDDEN_FOLDER])


class Pair:
    """Use as a context manager. A side that waits is stopped by a signal, so its thread pools cannot spin."""

    def __init__(
        self, subjects: Sequence[Subject], device: Device, timeout_s: float, log: IO[bytes] | None, first: int
    ) -> None:
        self._subjects, self._timeout_s, self._order = subjects, timeout_s, (first, 1 - first)
        with contextlib.ExitStack() as stack:
            start_timeout_s = max(timeout_s, MIN_START_TIMEOUT_S)
            self._workers = {
                side: stack.enter_context(Worker(subjects[side], device, start_timeout_s, log))
                for side in self._order
            }
            self._stack = stack.pop_all()
        self._unloaded: list[WorkerFailure | None] = [None, None]

    def __enter__(self) -> "Pair":
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def alive(self) -> bool:
        return all(self._unloaded[side] or self._workers[side].alive for side in self._order)

    def load(self) -> None:
        """If only one side fails, each point is still tried on the other, to tell a new failure from an old."""
        try:
            self._together("load", {}, {})
        except Unmeasured as failure:
            if failure.crowded or all(failure.failures):
                raise
            self._unloaded = list(failure.failures)
        for worker in self._workers.values():
            worker.timeout_s = self._timeout_s

    def get_ready(self, points: Sequence[Point], check: bool) -> bool:
        """Returns whether both outputs were checked."""
        ready = self._together(f"{TURNS}:get_ready", *({"point": vars(p), "check": check} for p in points))
        for side, subject in enumerate(self._subjects):
            if FORBIDDEN_FOLDER in subject.source:
                self._alone(side, "require_no_import_from", folder=subject.source[FORBIDDEN_FOLDER])
        return all(side["checked"] for side in ready)

    def take_turns(self, allowed_s: float) -> tuple[float, tuple[float, float]]:
        """The log ratio and each side's time. Turns come in twos, so that each side goes first as often."""
        plans, busy = {}, {}
        for side in self._order:
            before = threads_of(pid := self._workers[side].process.pid)
            plans[side] = self._alone(side, "warm")
            busy[side] = busiest_first(before, threads_of(pid))
        cores = cores_for(busy[0], busy[1])
        calls = [plans[side]["calls"] for side in (0, 1)]
        if max(calls) <= SIMILAR_CALLS * min(calls) and not any(p["fixed_calls"] for p in plans.values()):
            calls = [max(calls)] * 2
        # A case that limits its samples may leak memory with each call. A turn spends two samples' calls.
        max_turns = min((plan["max_samples"] or math.inf) / 2 for plan in plans.values())
        times: tuple[list[float], list[float]] = ([], [])
        by_leader: tuple[list[float], list[float]] = ([], [])
        end = time.monotonic() + allowed_s
        while True:
            for leader in random.sample((0, 1), 2):
                random.shuffle(cores)
                for side in (leader, 1 - leader):
                    with steered(busy[side], cores):
                        self._signal(side, signal.SIGCONT)
                    times[side].append(self._alone(side, "take_turn", calls=calls[side]))
                by_leader[leader].append(math.log(times[1][-1] / times[0][-1]))
            if time.monotonic() >= end or len(times[0]) + 2 > max_turns or _is_precise(times):
                return turns_log_ratio(*by_leader), (median(times[0]), median(times[1]))

    def _signal(self, side: int, number: int) -> None:
        if self._workers[side].alive:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._workers[side].process.pid, number)

    def _call(self, side: int, function: str, arguments: dict[str, Any]) -> Any:
        if failure := self._unloaded[side]:
            raise failure
        self._signal(side, signal.SIGCONT)
        try:
            return self._workers[side].call(function, **arguments)
        finally:
            self._signal(side, signal.SIGSTOP)

    def _alone(self, side: int, function: str, **arguments: Any) -> Any:
        try:
            return self._call(side, f"{TURNS}:{function}", arguments)
        except WorkerFailure as failure:
            raise Unmeasured([failure, None] if side == 0 else [None, failure]) from failure

    def _together(self, function: str, *arguments: dict[str, Any]) -> list[Any]:
        """Untimed work, which both sides do at once, because starting workers is most of a pair's cost."""
        with ThreadPoolExecutor(2) as threads:
            calls = {
                side: threads.submit(self._call, side, function, arguments[side]) for side in self._order
            }
            try:
                while wait(calls.values(), MEMORY_POLL_S).not_done:
                    total, free = host_memory()
                    if free < LOW_MEMORY_SHARE * total:
                        raise Unmeasured([WorkerFailure("oom", "the machine ran short of memory")] * 2)
            except BaseException:  # Ctrl-C too: the threads end only when their workers do
                for side in self._order:
                    self._signal(side, signal.SIGKILL)
                raise
        errors = [calls[side].exception() for side in (0, 1)]
        failures = [error if isinstance(error, WorkerFailure) else None for error in errors]
        if any(failures):
            raise Unmeasured(failures)
        return [calls[side].result() for side in (0, 1)]


def _is_precise(times: tuple[list[float], list[float]]) -> bool:
    ratios = [b / a for a, b in zip(*times, strict=True)]
    return len(ratios) >= MIN_TURNS_TO_JUDGE_ERROR and median_error(ratios) < ENOUGH_ERROR
