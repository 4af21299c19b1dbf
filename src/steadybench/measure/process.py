"""One round of a subject's points, in a fresh worker that is replaced if it dies. A crash costs one point."""

import contextlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from steadybench.errors import BenchmarkError
from steadybench.files.hashing import FileMemo, signature
from steadybench.measure.devices import Device
from steadybench.measure.environment import machine
from steadybench.measure.lock import machine_lock
from steadybench.measure.remote import Worker, WorkerFailure
from steadybench.measure.result import BenchmarkResult
from steadybench.measure.suite import Point, Subject

DEFAULT_TIMEOUT_S = 600.0
# Starting Python and its libraries is not the point's doing, so a short timeout does not apply to it.
MIN_START_TIMEOUT_S = 120.0


def unmeasured(
    subject: Subject, point: Point, device: Device, status: str, notes: str, retry: bool = False
) -> BenchmarkResult:
    group = str(point.columns.get("group", subject.columns.get("group", subject.suite)))
    return BenchmarkResult(
        point.case, group, point.mode, device.name, dict(point.params), status, notes, retry
    )


@dataclass
class Round:
    """Iterate for `(point, result)` as each finishes; `environment` and `probes` fill in on the way.

    The machine's lock is held meanwhile. A point with an `outcome` gets it without running.
    """

    subject: Subject
    device: Device
    timeout_s: float = DEFAULT_TIMEOUT_S
    check: bool = True
    warmup: int | None = None  # these two override each case's sampling
    repeats: int | None = None
    trace_stem: Path | None = None  # a profiled point's trace is kept as <stem>-<number>.json.gz
    log: IO[bytes] | None = None
    hashes: FileMemo = field(default_factory=FileMemo)
    environment: dict[str, Any] = field(default_factory=dict)
    probes: list[dict[str, float]] = field(default_factory=list)
    _signatures: dict[str, list[int]] = field(default_factory=dict)

    def __iter__(self) -> Iterator[tuple[Point, BenchmarkResult]]:
        waiting = deque(self.subject.points)
        with machine_lock(self.subject.timed):
            try:
                while waiting:
                    if waiting[0].outcome is None:
                        yield from self._one_worker(waiting)
                    else:
                        yield self._unmeasured(waiting.popleft())
            except (BenchmarkError, WorkerFailure) as error:  # the subject itself cannot be loaded
                failure = error if isinstance(error, WorkerFailure) else WorkerFailure("error", str(error))
                yield from (self._unmeasured(point, failure) for point in waiting)

    def _unmeasured(
        self, point: Point, failure: WorkerFailure | None = None
    ) -> tuple[Point, BenchmarkResult]:
        if point.outcome is not None:
            failure = WorkerFailure(*point.outcome)
        assert failure is not None
        return point, unmeasured(
            self.subject, point, self.device, failure.status, failure.notes, failure.retry
        )

    def _one_worker(self, waiting: deque[Point]) -> Iterator[tuple[Point, BenchmarkResult]]:
        self.environment |= machine(self.device)
        self._require_unchanged_files()
        subject = replace(self.subject, points=tuple(point for point in waiting if point.outcome is None))
        with Worker(subject, self.device, max(self.timeout_s, MIN_START_TIMEOUT_S), self.log) as worker:
            described = worker.call("describe")
            self.environment |= described["software"]
            if described["tpu"]:
                self.environment["hardware"]["accelerator"] = described["tpu"]
            try:
                worker.call("load")
            finally:
                self._require_unchanged_files()
            self._probe(worker, settle=True)
            worker.timeout_s = self.timeout_s
            while waiting:
                number = len(self.subject.points) - len(waiting)
                point, result = self._measure(worker, waiting[0], number)
                self._require_unchanged_files()
                waiting.popleft()
                yield point, result
                # Running out of memory can leave a library unusable.
                if not worker.alive or result.status == "oom":
                    return
            self._probe(worker, settle=False)

    def _probe(self, worker: Worker, settle: bool) -> None:
        if self.subject.timed:
            with contextlib.suppress(WorkerFailure):  # as for want of memory: the points still count
                self.probes.append(worker.call("probe", settle=settle))
            if not worker.alive and not self.probes:
                raise WorkerFailure("crashed", "the worker died while probing the device")

    def _measure(self, worker: Worker, point: Point, number: int) -> tuple[Point, BenchmarkResult]:
        if point.outcome is not None:
            return self._unmeasured(point)
        trace = self.trace_stem and f"{self.trace_stem}-{number}.json.gz"
        try:
            stored = worker.call(
                "measure",
                point=vars(point),
                check=self.check,
                warmup=self.warmup,
                repeats=self.repeats,
                trace=trace,
            )
        except WorkerFailure as failure:
            return self._unmeasured(point, failure)
        return point, BenchmarkResult(**stored)

    def _require_unchanged_files(self) -> None:
        for path, expected in self.subject.files.items():
            with contextlib.suppress(OSError):
                mark = signature(path)
                if mark == self._signatures.get(path) or self.hashes.get(Path(path)) == expected:
                    self._signatures[path] = mark
                    continue
            raise BenchmarkError(
                f"{path}: changed or vanished during the run. Run again once it is complete."
            )
