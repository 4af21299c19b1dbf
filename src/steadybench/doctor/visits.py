"""Checks that run in workers, so that a crash or a hang is a finding."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from steadybench.doctor.findings import FAILED, OK, UNCHECKED, WARNING, Background, Finding
from steadybench.errors import BenchmarkError
from steadybench.measure.devices import Device, available_cores
from steadybench.measure.remote import Worker, WorkerFailure
from steadybench.measure.suite import Json, Subject
from steadybench.measure.threads import threads_of, waited_s

# The most of the remaining time that a worker gets while another waits for the same device.
FIRST_SHARE = 0.6
GRACE_S = 3.0  # for workers to be ended
STARVED_SHARE = 0.3  # of its time, spent waiting for a core
MORE_TIME = "Run again with a larger --timeout, or for one --device."
Call = Callable[..., Any]


@dataclass(frozen=True)
class Step:
    check: str
    run: Callable[[Call], tuple[str, str]]  # given `Worker.call`, a status and what was found
    fix: str
    severity: str = FAILED
    needs_last: bool = False  # whether it is pointless once the step before has failed


@dataclass(frozen=True)
class Visit:
    """One worker's steps."""

    subject: Subject
    device: Device
    steps: Sequence[Step]
    label: str | None  # the findings' device

    def unchecked(self, why: str, fix: str = "") -> list[Finding]:
        return [Finding(step.check, UNCHECKED, why, fix, self.label) for step in self.steps]


@contextmanager
def _watched(worker: Worker, deadline: float) -> Iterator[threading.Event]:
    """The event is set if, just before its time is up, the worker is queueing for a core and so has not hung."""
    starved, done = threading.Event(), threading.Event()
    window_s = min(3.0, (deadline - time.monotonic()) / 2)

    def watch() -> None:
        if done.wait(deadline - window_s - time.monotonic()):
            return
        before = threads_of(worker.process.pid)
        while not done.wait(window_s / 8):
            if waited_s(before, threads_of(worker.process.pid)) > STARVED_SHARE * window_s:
                starved.set()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield starved
    finally:
        done.set()


def _take(step: Step, call: Call, starved: threading.Event, limit_s: float) -> Finding:
    try:
        status, found = step.run(call)
    except WorkerFailure as failure:
        if failure.status != "timeout":
            return Finding(step.check, step.severity, failure.notes.removeprefix("SkipCase: "), step.fix)
        if starved.is_set():
            return Finding(
                step.check, WARNING, f"the machine is too busy to tell in {limit_s:.0f} s", MORE_TIME
            )
        slow = "If only the disk is slow, run again with a larger --timeout."
        return Finding(step.check, step.severity, f"no answer in {limit_s:.0f} s", f"{step.fix} {slow}")
    return Finding(step.check, status, found, step.fix if status == FAILED else "")


def _make(visit: Visit, deadline: float, environment: Json) -> list[Finding]:
    if (limit_s := deadline - time.monotonic()) < 1:
        return visit.unchecked("no time was left", MORE_TIME)
    findings: list[Finding] = []
    with ExitStack() as stack:
        try:
            worker = stack.enter_context(
                Worker(replace(visit.subject, environment=environment), visit.device, limit_s)
            )
        except BenchmarkError as error:
            return [Finding(visit.steps[0].check, FAILED, str(error), device=visit.label)]
        starved = stack.enter_context(_watched(worker, deadline))

        def call(function: str, **arguments: object) -> object:
            worker.timeout_s = max(deadline - time.monotonic(), 0.1)
            return worker.call(function, **arguments)

        for step in visit.steps:
            if findings and (not worker.alive or (step.needs_last and findings[-1].status != OK)):
                findings.append(Finding(step.check, UNCHECKED, "an earlier check did not pass"))
            else:
                findings.append(_take(step, call, starved, limit_s))
    return [replace(finding, device=visit.label) for finding in findings]


def make_visits(lanes: Sequence[Sequence[Visit]], deadline: float, scratch: Path) -> list[Finding]:
    """The visits of a lane take turns, and lanes run side by side. All that workers write goes in `scratch`."""
    environment = dict.fromkeys(("TMPDIR", "STEADYBENCH_CACHE", "CUDA_CACHE_PATH"), str(scratch))
    places = threading.Semaphore(max(4, available_cores()))

    def follow(lane: Sequence[Visit]) -> list[Finding]:
        findings = []
        with places:
            for visit in lane:
                left_s = deadline - time.monotonic()
                share = 1 if visit is lane[-1] else FIRST_SHARE
                findings += _make(visit, time.monotonic() + share * left_s, environment)
        return findings

    started = [Background(partial(follow, lane)) for lane in lanes]
    found = []
    for lane, background in zip(lanes, started, strict=True):
        try:
            found += background.result(deadline + GRACE_S)
        except TimeoutError:  # it cannot even be killed
            stuck = "a worker is stuck in the driver or the file system"
            found.append(Finding("worker", FAILED, stuck, "Restart the machine.", lane[0].label))
    return found
