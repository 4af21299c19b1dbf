"""Runs one job and stores whatever came of it. A failed point is a stored result, not a failed job."""

import contextlib
import itertools
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from steadybench import __version__
from steadybench.errors import BenchmarkError
from steadybench.files.hashing import FileMemo
from steadybench.files.terminal import PROGRESS_VARIABLE, printable
from steadybench.measure.lock import machine_lock
from steadybench.measure.suite import Json, Pacing, Subject, resolve
from steadybench.records.record import Pair, Record, StoredPoint
from steadybench.records.result import FAILURES
from steadybench.records.store import Journal, partial_path, read_record, record_path
from steadybench.runner.crew import Bench
from steadybench.runner.job import Job, cells_of
from steadybench.runner.loop import Runner
from steadybench.runner.rounds import Evidence, Method, Placed, unmeasured
from steadybench.runner.sharing import shared_by
from steadybench.runner.states import UNSETTLED, States, own_folders

# Snakemake starts a job again if its supervisor dies. The last attempt only writes off what is left, so that
# the merge can go ahead even if every attempt at measuring would end the same way.
ATTEMPTS = 3
LOST = "the job was stopped from outside, as by a signal or a scheduler's time or memory limit"
PROGRESS_EVERY_S = 5.0


def _attempt_path(results: Path, suite: str, stem: str, attempt: int) -> Path:
    """Each attempt has a record of its own, as it may run on other hardware."""
    return record_path(results, suite, stem if attempt == 1 else f"{stem}-attempt{attempt}")


def _attempts(results: Path, suite: str, stem: str) -> Iterator[Path]:
    """The records, whole or partial, of the job's attempts so far."""
    for attempt in itertools.count(1):
        path = _attempt_path(results, suite, stem, attempt)
        stored = next(filter(Path.exists, (path, partial_path(path))), None)
        if stored is None:
            return
        yield stored


def _readable(records: Iterable[Path]) -> Iterator[Record]:
    for path in records:
        with contextlib.suppress(BenchmarkError):  # a damaged record holds nothing
            yield read_record(path)


def _statuses(records: Iterable[Path]) -> dict[str, set[str]]:
    statuses: dict[str, set[str]] = {}
    for point in (point for record in _readable(records) for point in record.points):
        statuses.setdefault(point.key, set()).add(point.result.status)
    return statuses


def _earlier_records(job: Job, results: Path) -> Iterator[Path]:
    return (path for suite, name in job.after for path in _attempts(results, suite, job.run.stem(name)))


def _worth_trying(job: Job, results: Path) -> list[int]:
    """What just failed or was skipped in the load or an earlier round would only do so again."""
    earlier = _statuses(_earlier_records(job, results))
    if any(earlier.get(key) != {"ok"} for key in job.awaited):
        return []
    return [number for number, key in enumerate(job.keys) if earlier.get(key, {"ok"}) == {"ok"}]


def _with_earlier_pairs(job: Job, results: Path) -> Subject:
    """The job's subject, told of the pairs that its earlier rounds of this run took."""
    if job.subject.pacing is None:
        return job.subject
    labels = dict(zip(job.keys, map(Pacing.label, job.subject.points), strict=True))
    earlier: dict[int, dict[str, list[Json]]] = defaultdict(dict)
    for record in _readable(_earlier_records(job, results)):
        for point in filter(lambda point: point.key in labels, record.points):
            earlier[record.round][labels[point.key]] = list(map(vars, point.pairs))
    return replace(job.subject, pacing=replace(job.subject.pacing, earlier=list(earlier.values())))


def empty_record(job: Job) -> Record:
    return Record(
        *(job.subject.suite, job.subject.name, asdict(job.device), job.round),
        steadybench=__version__,
        commit=job.run.commit,
        job=job.name,
        basis=job.basis,
        files=job.subject.files,
        needs=job.needs,
        columns=job.columns,
        naming=job.naming,
    )


def stored_point(job: Job, number: int, evidence: Evidence) -> StoredPoint:
    now = datetime.now(UTC).isoformat(timespec="microseconds")
    cells = cells_of(job.subject, job.subject.points[number], job.device)
    order = (job.generations[number], job.revisions[number] if job.revisions else 0)
    return StoredPoint(job.keys[number], now, evidence[0], cells, evidence[1], *order)


def _with_remarks(evidence: Evidence, runner: Runner) -> Evidence:
    result, pairs = evidence
    unsettled = [name.partition(":")[2] for name, is_settled in runner.used.items() if not is_settled]
    remarks = [*runner.remarks, *(f"{os.path.basename(path)} {UNSETTLED}" for path in unsettled[:1])]
    notes = "; ".join(filter(None, [result.notes, *remarks]))
    return replace(result, notes=notes) if result.status == "ok" else result, pairs


def run_job(
    job: Job,
    results: Path,
    attempt: int = 1,
    log: IO[bytes] | None = None,
    trace_stem: Path | None = None,
    method: Method | None = None,
    owner: int | None = None,
) -> Iterator[tuple[Record, StoredPoint]]:
    """Each point as soon as it is first stored. The machine's lock is held meanwhile.

    The jobs of one `owner`, a process, share their warm parents and compiled programs.
    """
    subject, stem = _with_earlier_pairs(job, results), job.run.stem(job.name)
    # Counted on disk, as Snakemake's count starts afresh on a cluster's node and includes jobs that never began.
    before = list(_attempts(results, subject.suite, stem))
    finished = _statuses(before)
    if subject.timed and job.round == 1 and not subject.pacing:  # a row's peak memory is its rounds' highest
        subject = replace(subject, forked=False)
    numbers = [number for number in _worth_trying(job, results) if job.keys[number] not in finished]
    if not numbers:
        return
    # The point that was under way may be what brought the last attempt down.
    lost = len(numbers) if attempt >= ATTEMPTS else int(bool(before))
    points = tuple(subject.points[number] for number in numbers)
    check = job.round == 1 or subject.check_every_round
    record = empty_record(job)
    path = _attempt_path(results, subject.suite, stem, len(before) + 1)
    with (
        machine_lock(subject.timed or bool(subject.home)),  # what other jobs open would count as its input
        Journal(path, record) as journal,
        shared_by(job, results, owner) as shared,
    ):
        bench = Bench(job.device, job.timeout_s, log, FileMemo(known=job.hashes), *shared)
        runner, states = Runner(bench, own_folders(results)), States(results, job.variables)
        measured = (
            (method or resolve(subject.method))(
                runner, replace(subject, points=points[lost:]), check, trace_stem
            )
            if points[lost:]
            else ()
        )
        written_off = (
            (unmeasured(subject, point, job.device, "crashed", LOST), list[Pair]()) for point in points[:lost]
        )
        for place, found in enumerate(itertools.chain(written_off, measured)):
            place, found = (
                (lost + found.number, found.evidence) if isinstance(found, Placed) else (place, found)
            )
            sides = [runner.environments[side] for side in sorted(runner.environments)]
            record.environment = sides[-1] if sides else record.environment
            record.sides, record.probes = sides if len(sides) > 1 else [], runner.probes
            record.used, count = states.used(runner.used), len(record.points)
            journal.add(point := stored_point(job, numbers[place], _with_remarks(found, runner)), place)
            if len(record.points) > count or point.result.status != "ok":
                yield record, point
        states.save()


def supervise(
    job: Job, results: Path, attempt: int = 1, log: IO[bytes] | None = None, owner: int | None = None
) -> None:
    """A job of the workflow, which shows its failures and now and then its progress."""
    traced = job.round == 1 and job.subject.profile
    stem = results / "traces" / job.subject.suite / job.run.stem(job.name) if traced else None
    under_bar = PROGRESS_VARIABLE in os.environ  # then no line above says which job this is
    shown_at = time.monotonic()
    for done, (_, point) in enumerate(run_job(job, results, attempt, log, stem, owner=owner), 1):
        result = point.result
        if result.status in FAILURES or (not under_bar and time.monotonic() - shown_at > PROGRESS_EVERY_S):
            shown_at = time.monotonic()
            line = f"{f'{job.title}:' if under_bar else ' '} {done}/{len(job.keys)} {result.case}: {result.status}"
            with contextlib.suppress(OSError):  # the terminal may be gone; the record matters more
                print(printable(line), file=sys.stderr, flush=True)
