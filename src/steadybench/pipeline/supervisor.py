"""Runs one job and stores whatever came of it. A failed point is a stored result, not a failed job."""

import contextlib
import itertools
import sys
import time
from collections.abc import Iterable
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from steadybench.errors import BenchmarkError
from steadybench.files.hashing import FileMemo
from steadybench.measure.process import unmeasured
from steadybench.measure.result import BenchmarkResult
from steadybench.measure.suite import Point, resolve
from steadybench.pipeline.job import Job, hashes_file
from steadybench.records.store import FAILURES, Record, partial_path, read_record, record_path, write_record

# Snakemake starts a job again if its supervisor dies. The last attempt only writes off what is left, so that
# the merge can go ahead even if every attempt at measuring would end the same way.
ATTEMPTS = 3
LOST = "the job was stopped from outside, as by a signal or a scheduler's time or memory limit"
PROGRESS_EVERY_S = 5.0


def _statuses(results: Path, jobs: Iterable[tuple[str, str]]) -> dict[str, set[str]]:
    """By key, from every attempt of the given (suite, name) jobs."""
    statuses: dict[str, set[str]] = {}
    for (suite, name), attempt in itertools.product(jobs, range(1, ATTEMPTS + 1)):
        for point in _stored_points(_attempt_path(results, suite, name, attempt)):
            statuses.setdefault(point["key"], set()).add(point["result"]["status"])
    return statuses


def _attempt_path(results: Path, suite: str, name: str, attempt: int) -> Path:
    """Each attempt has a record of its own, as it may run on other hardware."""
    return record_path(results, suite, name if attempt == 1 else f"{name}-attempt{attempt}")


def _stored_points(path: Path) -> list[dict[str, Any]]:
    for candidate in (path, partial_path(path)):
        with contextlib.suppress(BenchmarkError):
            return read_record(candidate).points
    return []


def _worth_trying(job: Job, results: Path) -> dict[str, Point]:
    """What just failed or was skipped in the load or an earlier round would only do so again."""
    earlier = _statuses(results, job.after)
    if any(earlier.get(key) != {"ok"} for key in job.needs):
        return {}
    return {
        key: point
        for key, point in zip(job.keys, job.subject.points, strict=True)
        if earlier.get(key, {"ok"}) == {"ok"}
    }


def _add(record: Record, key: str, result: BenchmarkResult) -> None:
    now = datetime.now(UTC).isoformat(timespec="microseconds")
    record.points.append({"key": key, "measured_at": now, "result": result.stored()})


def _measure(
    job: Job, points: dict[str, Point], record: Record, results: Path, journal: Path, log: IO[bytes] | None
) -> None:
    write_record(journal, record)
    round_ = resolve(job.subject.runner)(
        replace(job.subject, points=tuple(points.values())),
        job.device,
        timeout_s=job.timeout_s,
        check=job.round == 1 or job.subject.check_every_round,
        trace_stem=results / "traces" / record.suite / job.name
        if job.round == 1 and job.subject.profile
        else None,
        log=log,
        hashes=FileMemo(hashes_file(results)),
    )
    keys = {id(point): key for key, point in points.items()}
    shown_at = time.monotonic()
    for done, (point, result) in enumerate(round_, 1):
        record.environment, record.probes = round_.environment, round_.probes
        _add(record, keys[id(point)], result)
        write_record(journal, record)
        if result.status in FAILURES or time.monotonic() - shown_at > PROGRESS_EVERY_S:
            shown_at = time.monotonic()
            with contextlib.suppress(OSError):  # the terminal may be gone; the record matters more
                print(f"  {done}/{len(points)} {point.case}: {result.status}", file=sys.stderr, flush=True)


def supervise(job: Job, results: Path, attempt: int = 1, log: IO[bytes] | None = None) -> None:
    suite = job.subject.suite
    attempt = min(attempt, ATTEMPTS)
    finished = _statuses(results, [(suite, job.name)])
    points = {key: point for key, point in _worth_trying(job, results).items() if key not in finished}
    if not points:
        return
    path = _attempt_path(results, suite, job.name, attempt)
    record = Record(suite, job.subject.name, asdict(job.device), job.round)
    # The point that was under way may be what brought the last attempt down.
    interrupted = attempt > 1 and partial_path(_attempt_path(results, suite, job.name, attempt - 1)).exists()
    for key in list(points)[: None if attempt == ATTEMPTS else int(interrupted)]:
        _add(record, key, unmeasured(job.subject, points.pop(key), job.device, "crashed", LOST))
    if points:
        _measure(job, points, record, results, partial_path(path), log)
    write_record(path, record)
    partial_path(path).unlink(missing_ok=True)
