"""Runs one job and stores whatever came of it. A failed point is a stored result, not a failed job."""

import contextlib
import itertools
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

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


def _attempt_path(results: Path, suite: str, name: str, attempt: int) -> Path:
    """Each attempt has a record of its own, as it may run on other hardware."""
    return record_path(results, suite, name if attempt == 1 else f"{name}-attempt{attempt}")


def _attempts(results: Path, suite: str, name: str) -> Iterator[Path]:
    """The records, whole or partial, of the job's attempts so far."""
    for attempt in itertools.count(1):
        path = _attempt_path(results, suite, name, attempt)
        stored = next(filter(Path.exists, (path, partial_path(path))), None)
        if stored is None:
            return
        yield stored


def _statuses(records: Iterable[Path]) -> dict[str, set[str]]:
    statuses: dict[str, set[str]] = {}
    for path in records:
        with contextlib.suppress(BenchmarkError):  # a damaged record holds nothing
            for point in read_record(path).points:
                statuses.setdefault(point["key"], set()).add(point["result"]["status"])
    return statuses


def _worth_trying(job: Job, results: Path) -> dict[str, Point]:
    """What just failed or was skipped in the load or an earlier round would only do so again."""
    earlier = _statuses(path for suite, name in job.after for path in _attempts(results, suite, name))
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
    # Counted on disk, as Snakemake's count starts afresh on a cluster's node and includes jobs that never began.
    before = list(_attempts(results, suite, job.name))
    finished = _statuses(before)
    points = {key: point for key, point in _worth_trying(job, results).items() if key not in finished}
    if not points:
        return
    path = _attempt_path(results, suite, job.name, len(before) + 1)
    record = Record(suite, job.subject.name, asdict(job.device), job.round)
    # The point that was under way may be what brought the last attempt down.
    for key in list(points)[: None if attempt >= ATTEMPTS else int(bool(before))]:
        _add(record, key, unmeasured(job.subject, points.pop(key), job.device, "crashed", LOST))
    if points:
        _measure(job, points, record, results, partial_path(path), log)
    write_record(path, record)
    partial_path(path).unlink(missing_ok=True)
