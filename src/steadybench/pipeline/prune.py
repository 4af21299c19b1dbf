"""Finds the stored files that a config no longer uses."""

import glob
from collections.abc import Iterator
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.measure.suite import Json
from steadybench.pipeline.assignments import Assignments
from steadybench.pipeline.registry import LOAD, SUITES, enabled_suites
from steadybench.plugin.kinds import Backend, Engine, Format, Suite
from steadybench.plugin.registry import installed
from steadybench.records.index import Index
from steadybench.records.record import FORMAT
from steadybench.records.store import Unreadable, read_record, read_records, record_files


def _used_keys(config: Json, results: Path) -> set[str]:
    if (
        broken := installed(Suite).broken
        | installed(Engine).broken
        | installed(Format).broken
        | installed(Backend).broken
    ):
        raise BenchmarkError(
            f"the plug-in {min(broken)} is broken, so its records would seem unused. Mend it first."
        )
    asked = Assignments(config, results)
    found = [each for suite in enabled_suites(config) for each in asked.of(suite)]
    used = {key for each in found for key in (*each.keys, *(each.needs.keys if each.needs else ()))}
    for suite in {
        each.subject.suite for each in found if each.subject.pacing
    }:  # ratios rest on former pacers too
        index = Index(read_records(results, suite), used, with_results=False)
        standing = (
            stored for each in found for key in each.keys for stored in index.standing(key, each.rounds)
        )
        used |= index.former_pacers(standing, used).keys()
    return used


def unused_files(config: Json, results: Path) -> Iterator[tuple[Path, str]]:
    """(path, what it is). A record stays if any of its points is in use, or if this release cannot tell."""
    used = _used_keys(config, results)
    for suite in (LOAD, *SUITES):
        jobs: dict[str | None, bool] = {}  # whether any of a job's records stays
        for path in record_files(results, suite):
            try:
                record = read_record(path)
            except Unreadable:
                continue
            except BenchmarkError:
                yield path, "damaged record"
                continue
            stays = record.format != FORMAT or any(point.key in used for point in record.points)
            jobs[record.job] = stays or jobs.get(record.job, False)
            if not stays:
                yield path, f"{record.subject} on {record.device['name']}, round {record.round}"
                traces = (results / "traces" / suite).glob(f"{glob.escape(path.stem)}-*")
                yield from ((trace, "its trace") for trace in traces)
        logs = (results / "logs" / suite).glob("*.log")
        yield from ((log, "its log") for log in logs if jobs.get(log.stem) is False)
    leftovers = [*results.glob("work/jobs/*.json"), *results.rglob(".*.tmp")]
    yield from ((path, "left by an interrupted run") for path in leftovers)
