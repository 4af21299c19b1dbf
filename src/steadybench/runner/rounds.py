"""A round: each of a subject's points sampled by one worker alone."""

import itertools
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.measure.devices import Device
from steadybench.measure.suite import Point, Subject
from steadybench.records.record import Pair
from steadybench.records.result import BenchmarkResult
from steadybench.runner.crew import BOTH, Crew, Start, Unmeasured
from steadybench.runner.loop import AFTER, BEFORE, Runner

Evidence = tuple[BenchmarkResult, list[Pair]]


@dataclass(frozen=True)
class Placed:
    """Evidence for the point of that number, out of order or in place of what it had."""

    number: int
    evidence: Evidence


# What `Subject.method` names. It also gets whether to check outputs, and a stem for the names of traces.
Method = Callable[[Runner, Subject, bool, Path | None], Iterator[Evidence | Placed]]


def unmeasured(
    subject: Subject, point: Point, device: Device, status: str, notes: str, retry: bool = False
) -> BenchmarkResult:
    group = str(point.columns.get("group", subject.columns.get("group", subject.suite)))
    return BenchmarkResult(
        point.case, group, point.mode, device.name, dict(point.params), status, notes, retry
    )


def sampler(
    check: bool, trace_stem: Path | None = None
) -> Callable[[Crew, Sequence[Point]], BenchmarkResult]:
    """The step for a crew of one. A profiled point's trace is kept as <stem>-<number>.json.gz."""
    numbers = itertools.count()

    def step(crew: Crew, points: Sequence[Point]) -> BenchmarkResult:
        (subject,), trace = crew.subjects, trace_stem and f"{trace_stem}-{next(numbers)}.json.gz"
        settings = {"check": check, "warmup": subject.warmup, "repeats": subject.repeats, "trace": trace}
        return BenchmarkResult(**crew.alone(0, "measure", guarded=True, point=vars(points[0]), **settings))

    return step


def take_round(
    runner: Runner,
    subject: Subject,
    check: bool,
    trace_stem: Path | None,
    side: int = 0,
    start: Start | None = None,
    probes: Container[str] = (BEFORE, AFTER),
    step: Callable[[Crew, Sequence[Point]], BenchmarkResult] | None = None,
) -> Iterator[Evidence]:
    """A point with an `outcome` gets it without running."""
    to_run = replace(subject, points=tuple(point for point in subject.points if point.outcome is None))
    probes, start = probes if subject.timed else (), start or Start(forked=BOTH if subject.forked else ())
    served = runner.serve([to_run], step or sampler(check, trace_stem), start, probes, side)
    device, fault = runner.bench.device, None
    for point in subject.points:
        if not (point.outcome or fault):
            try:
                found = next(served)
            except BenchmarkError as error:
                fault = ("error", str(error))
        if outcome := point.outcome or fault:
            yield unmeasured(subject, point, device, *outcome), []
        elif isinstance(found, Unmeasured):
            (failure,) = filter(None, found.failures)
            yield unmeasured(subject, point, device, failure.status, failure.notes, failure.retry), []
        else:
            yield found, []
    next(served, None)  # the closing probe
