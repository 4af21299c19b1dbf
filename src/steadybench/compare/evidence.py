"""The two ways to take one more pair: workers that take turns, or one whole process after the other.

Each yields, for every point in order, a Reading or the reason why there is none.
"""

import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO

from steadybench.compare.pair import Pair, Reading, Unmeasured, require_own_code
from steadybench.measure.devices import Device
from steadybench.measure.process import DEFAULT_TIMEOUT_S, MIN_START_TIMEOUT_S
from steadybench.measure.remote import Worker, WorkerFailure
from steadybench.measure.result import BenchmarkResult
from steadybench.measure.suite import Point, Subject

# A point's turns last about as long as getting its pair ready did: shorter wastes the start-up, and longer
# buys samples where pairs are what counts.
MIN_TURNS_S = 0.25


@dataclass(frozen=True)
class Bench:
    """Where and how workers run."""

    device: Device
    timeout_s: float = DEFAULT_TIMEOUT_S
    log: IO[bytes] | None = None


@dataclass(frozen=True)
class Request:
    subjects: tuple[Subject, Subject]
    points: Sequence[tuple[Point, Point]]
    first: int  # the side that starts first
    check: bool

    def subject(self, side: int) -> Subject:
        return replace(self.subjects[side], points=tuple(both[side] for both in self.points), profile=False)


def by_turns(request: Request, bench: Bench, max_turns_s: float) -> Iterator[Reading | Unmeasured]:
    waiting = deque(request.points)
    subjects = [request.subject(side) for side in (0, 1)]
    while waiting:
        start = time.monotonic()
        with Pair(subjects, bench.device, bench.timeout_s, bench.log, request.first) as pair:
            try:
                pair.load()
            except Unmeasured as failure:
                yield from [failure] * len(waiting)
                return
            load_share_s = (time.monotonic() - start) / len(waiting)
            while waiting:
                start = time.monotonic()
                try:
                    checked = pair.get_ready(waiting.popleft(), request.check)
                    ready_s = load_share_s + time.monotonic() - start
                    yield Reading(*pair.take_turns(max(MIN_TURNS_S, min(ready_s, max_turns_s))), checked)
                except Unmeasured as failure:
                    yield failure
                    if (
                        failure.crowded or not pair.alive
                    ):  # running out of memory can leave a library unusable
                        break


def by_processes(request: Request, bench: Bench) -> Iterator[Reading | Unmeasured]:
    sides = {
        side: list(_whole_process(request.subject(side), bench, request.check))
        for side in (request.first, 1 - request.first)
    }
    for a, b in zip(sides[0], sides[1], strict=True):
        if isinstance(a, WorkerFailure) or isinstance(b, WorkerFailure):
            yield Unmeasured([side if isinstance(side, WorkerFailure) else None for side in (a, b)])
            continue
        assert a.median_ms and b.median_ms
        peaks = [side.readings.get("peak_host_mb", math.inf) for side in (a, b)]
        seconds = (a.median_ms / 1e3, b.median_ms / 1e3)
        yield Reading(math.log(b.median_ms / a.median_ms), seconds, a.checked and b.checked, sum(peaks))


def _whole_process(subject: Subject, bench: Bench, check: bool) -> Iterator[BenchmarkResult | WorkerFailure]:
    """Like a Round, which cannot be used here: the comparison already holds the machine's lock."""
    waiting = deque(subject.points)
    while waiting:
        with Worker(subject, bench.device, max(bench.timeout_s, MIN_START_TIMEOUT_S), bench.log) as worker:
            try:
                worker.call("load")
            except WorkerFailure as failure:
                yield from [failure] * len(waiting)
                return
            worker.timeout_s = bench.timeout_s
            while waiting:
                point = vars(waiting.popleft())
                try:
                    stored = worker.call(
                        "measure", point=point, check=check, warmup=None, repeats=None, trace=None
                    )
                    require_own_code(worker, subject)
                    yield BenchmarkResult(**stored)
                except WorkerFailure as failure:
                    yield failure
                    if failure.status == "oom" or not worker.alive:
                        break
