"""The profiled pass that follows a comparison's verdicts. It changes none of their figures."""

import math
from collections.abc import Sequence
from dataclasses import replace

from steadybench.compare.points import SIDES, Comparison, Match
from steadybench.explain.explanation import Explanation, Pair, explain
from steadybench.explain.profile import take_profiles
from steadybench.measure.lock import machine_lock
from steadybench.measure.suite import Point, Subject
from steadybench.runner.crew import Bench, Unmeasured
from steadybench.runner.loop import Runner
from steadybench.runner.sharing import shared_for_now

CHANGED = ("slower", "faster")
MAX_POINTS = 5
BUDGET_SHARE = 0.5  # of the verdicts' budget, on top of it
SAME_SHARE = 0.25  # of that, where there is no difference whose explanation could end the pass


def _worth_explaining(rows: Sequence[Comparison]) -> list[int]:
    """The largest changes. A point that is the same counts only where all are, since changes may cancel."""
    timed = [number for number, row in enumerate(rows) if row.ratio is not None and not row.by_memory]
    timed.sort(
        key=lambda number: (rows[number].verdict not in CHANGED, -abs(math.log(rows[number].ratio or 1)))
    )
    return [number for number in timed if rows[number].verdict in CHANGED][:MAX_POINTS] or timed[:1]


def _failed(failure: Unmeasured) -> Explanation:
    side, (status, cause) = next(
        (side, own) for side, own in zip(SIDES, failure.outcomes, strict=False) if own
    )
    if "No module named 'steadybench." in cause:
        cause = "that revision of steadybench has no profiled pass"
    elif status != "skipped":
        cause = f"{side if len(failure.outcomes) > 1 else 'a side'} failed in the profiled pass: {cause}"
    return Explanation(f"Not explained: {cause.removeprefix('SkipCase: ').rstrip('.')}.")


def _one(
    runner: Runner, subjects: Sequence[Subject], points: Sequence[Point], row: Comparison, budget_s: float
) -> Explanation:
    def take_pair(first: int) -> Pair:
        if row.method == "turns":
            return take_profiles(runner, subjects, points, first)
        alone = {side: take_profiles(runner, [subjects[side]], [points[side]]) for side in (first, 1 - first)}
        return [*alone[0], *alone[1]]

    case_files = [str(subject.source.get("path")) for subject in subjects]
    budget_s *= SAME_SHARE if row.verdict == "same" else 1
    try:
        return explain(take_pair, (row.b_ms or 0) - (row.a_ms or 0), budget_s, case_files)
    except Unmeasured as failure:
        return _failed(failure)


def explain_rows(
    bench: Bench, matches: Sequence[Match], rows: Sequence[Comparison], budget_s: float
) -> dict[int, Explanation]:
    """By the number of the row, the largest change first. `rows` starts with one for each point of `matches`."""
    work = [(match.subjects, points) for match in matches for points in match.points]
    chosen = _worth_explaining(rows)
    with machine_lock(timed=True), shared_for_now() as (parents, scratch):
        runner = Runner(replace(bench, parents=parents, scratch=scratch))
        return {
            number: _one(runner, *work[number], rows[number], BUDGET_SHARE * budget_s / len(chosen))
            for number in chosen
        }
