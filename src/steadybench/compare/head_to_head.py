"""A comparison as a job's evidence: each point's pairs, with its ratio in the result's details."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from steadybench.compare.live import LiveComparison
from steadybench.compare.points import Comparison, Match
from steadybench.errors import BenchmarkError
from steadybench.measure.devices import Device
from steadybench.measure.suite import Point, Subject
from steadybench.runner.loop import Runner
from steadybench.runner.rounds import Evidence, unmeasured

VERDICT_COLUMNS = ("ratio", "ci_low", "ci_high", "verdict", "pairs", "method")


def evidence(
    subject: Subject,
    point: Point,
    device: Device,
    comparison: LiveComparison,
    row: Comparison,
    columns: Mapping[str, str],
) -> Evidence:
    """`columns` maps the result's further columns to the row's fields."""
    if row.ratio is None:
        statuses = [status for status in (row.status_b, row.status_a) if status and status != "ok"]
        status = next((status for status in statuses if status != "skipped"), "skipped")
        return unmeasured(subject, point, device, status, row.note, comparison.retry), []
    details = {name: getattr(row, columns.get(name, name)) for name in (*VERDICT_COLUMNS, *columns)}
    result = unmeasured(subject, point, device, "ok", row.note)
    return replace(result, checked=row.checked, details=details), comparison.pairs(row)


def take_pairs(runner: Runner, subject: Subject, check: bool, trace_stem: Path | None) -> Iterator[Evidence]:
    settings, device = subject.identity["settings"], runner.bench.device
    matches: dict[str, Match] = {}
    for point in subject.points:  # those of a case are together
        a, b = map(Subject.from_json, subject.source[point.case])
        matches.setdefault(point.case, Match((a, b))).points.append((point, point))
    comparison = LiveComparison(
        runner, settings["budget_s"], settings["threshold"] / 100, points=subject.identity["points"]
    )
    try:
        rows = comparison.run(list(matches.values()))
    except BenchmarkError as error:
        yield from ((unmeasured(subject, point, device, "error", str(error)), []) for point in subject.points)
        return
    for point, row in zip(subject.points, rows, strict=True):
        yield evidence(
            subject, point, device, comparison, row, {"baseline_ms": "a_ms", "checkpoint_ms": "b_ms"}
        )
