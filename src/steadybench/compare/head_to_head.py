"""Runs a head-to-head job in the place of a round."""

from collections.abc import Iterator
from dataclasses import replace

from steadybench.compare.evidence import Bench
from steadybench.compare.live import LiveComparison
from steadybench.compare.points import Comparison, Match
from steadybench.errors import BenchmarkError
from steadybench.measure.environment import machine, software
from steadybench.measure.process import Round, unmeasured
from steadybench.measure.result import BenchmarkResult
from steadybench.measure.suite import Point, Subject


class HeadToHead(Round):
    """Its results have no samples: what a pair finds is a ratio, and that is in their details."""

    def __iter__(self) -> Iterator[tuple[Point, BenchmarkResult]]:
        subject, settings = self.subject, self.subject.identity["settings"]
        matches: dict[str, Match] = {}
        for point in subject.points:
            a, b = (replace(Subject.from_json(side), needs=None) for side in subject.source[point.case])
            matches.setdefault(point.case, Match((a, b))).points.append((point, point))
        points = [point for match in matches.values() for point, _ in match.points]
        comparison = LiveComparison(
            Bench(self.device, self.timeout_s, self.log),
            settings["budget_s"],
            settings["threshold"] / 100,
            points=subject.identity["points"],
            hashes=self.hashes,
        )
        try:
            self.environment |= machine(self.device) | software(subject.libraries)
            rows = comparison.run(list(matches.values()))
        except BenchmarkError as error:
            yield from (
                (point, unmeasured(subject, point, self.device, "error", str(error))) for point in points
            )
            return
        for point, row in zip(points, rows, strict=True):
            yield point, self._result(point, row, comparison.retry)

    def _result(self, point: Point, row: Comparison, retry: bool) -> BenchmarkResult:
        if row.ratio is None:
            statuses = [status for status in (row.status_b, row.status_a) if status and status != "ok"]
            status = next((status for status in statuses if status != "skipped"), "skipped")
            return unmeasured(self.subject, point, self.device, status, row.note, retry)
        details = {
            name: getattr(row, name) for name in ("ratio", "ci_low", "ci_high", "verdict", "pairs", "method")
        }
        return replace(
            unmeasured(self.subject, point, self.device, "ok", row.note),
            checked=row.checked,
            details=details | {"baseline_ms": row.a_ms, "checkpoint_ms": row.b_ms},
        )
