"""The job of `steadybench compare`, so that its pairs are stored like any other evidence."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from steadybench.compare.head_to_head import VERDICT_COLUMNS, evidence
from steadybench.compare.live import LiveComparison
from steadybench.compare.points import SIDES, Comparison, Match, row_for
from steadybench.compare.render import params_label
from steadybench.files.ignored import ignore_in_git
from steadybench.measure.suite import Point, Subject
from steadybench.plugin.kinds import Suite
from steadybench.runner.command import measure_now
from steadybench.runner.loop import Runner
from steadybench.runner.rounds import Evidence

SIDE_COLUMNS = ("a_ms", "b_ms", "outputs", "outputs_note", "a_peak_mb", "b_peak_mb", "memory")
SUITE = Suite(
    "compare",
    lambda context, device: (),
    columns=("a", "b", "suite", "mode", "params", *VERDICT_COLUMNS, "threshold_pct", *SIDE_COLUMNS),
    naming=("a", "b", "suite"),
)


def run_recorded(
    comparison: LiveComparison, matches: Sequence[Match], names: Sequence[str], results: Path
) -> list[Comparison]:
    """Of more than two sides, each two have a stored point of their own."""
    bench, rows = comparison.runner.bench, []
    sides = [[match.subjects[side] for match in matches] for side in (0, 1)]
    subject = Subject(
        SUITE.name,
        " against ".join(names[::-1]),
        builder="",
        points=tuple(_stored(match, point, names) for match in matches for _, point in match.points),
        identity={letter: [each.identity for each in own] for letter, own in zip("ab", sides, strict=True)}
        | {"names": names, "budget_s": comparison.budget_s, "threshold": comparison.threshold}
        | {"memory_threshold": comparison.memory_threshold},
        columns={"a": names[0], "b": names[1], "threshold_pct": comparison.threshold * 100},
        files={path: content for own in sides for each in own for path, content in each.files.items()},
        code=tuple(
            dict.fromkeys(name for own in sides for each in own for name in (each.builder, *each.code))
        ),
        method=f"{__name__}:run_recorded",
    )

    def method(runner: Runner, subject: Subject, check: bool, trace_stem: Path | None) -> Iterator[Evidence]:
        comparison.runner = runner
        rows.extend(comparison.run(matches))
        for point, row in zip(subject.points, rows, strict=True):
            yield evidence(
                subject, point, bench.device, comparison, row, {name: name for name in SIDE_COLUMNS}
            )

    list(
        measure_now(
            SUITE, subject, bench.device, results, bench.timeout_s, bench.log, None, method, bench.hashes
        )
    )
    ignore_in_git(results / "records" / SUITE.name)
    return rows


def _stored(match: Match, point: Point, names: Sequence[str]) -> Point:
    row = row_for(match.subjects[1], point)
    params, columns = row.params, {"suite": row.suite, "mode": row.mode, "params": params_label(row)}
    if len(names) > 2:
        params = {**params, "#sides": "".join(SIDES[side] for side in match.sides)}  # for a key of its own
        columns |= {letter: names[side] for letter, side in zip("ab", match.sides, strict=True)}
    return Point(row.case, params, row.mode, columns)
