"""Finds the stored files that a config no longer uses."""

from collections.abc import Iterator
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.measure.suite import Json
from steadybench.pipeline.job import jobs_folder
from steadybench.pipeline.plan import Planner
from steadybench.pipeline.registry import LOAD, SUITES, enabled_suites
from steadybench.records.store import NewerFormat, read_record, record_files


def _used_keys(config: Json, results: Path) -> set[str]:
    planner = Planner(config, results)
    tasks = [task for suite in enabled_suites(config) for task in planner.tasks(suite)]
    return {key for task in tasks for key in (*task.keys, *(task.needs.keys if task.needs else ()))}


def unused_files(config: Json, results: Path) -> Iterator[tuple[Path, str]]:
    """(path, what it is). A record stays if any of its points is in use, or if a later release wrote it."""
    used = _used_keys(config, results)
    for suite in (LOAD, *SUITES):
        for path in record_files(results, suite):
            try:
                record = read_record(path)
            except NewerFormat:
                continue
            except BenchmarkError:
                yield path, "damaged record"
                continue
            if used.isdisjoint(point["key"] for point in record.points):
                yield path, f"{record.subject} on {record.device['name']}, round {record.round}"
                log = results / "logs" / suite / f"{path.stem}.log"
                yield from [(log, "its log")] if log.exists() else ()
                yield from (
                    (trace, "its trace") for trace in (results / "traces" / suite).glob(f"{path.stem}-*")
                )
    leftovers = [*jobs_folder(results).glob("*"), *results.rglob(".*.tmp")]
    yield from ((path, "left by an interrupted run") for path in dict.fromkeys(leftovers))
