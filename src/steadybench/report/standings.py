"""Gives each variant's row its speed-up, and its standing among those of its shape."""

import math
from collections.abc import Callable, Mapping, Sequence

from steadybench.measure.case import LESS_WORK, UNFINISHED
from steadybench.records import contest
from steadybench.records.index import Row
from steadybench.report import leads
from steadybench.stats.verdicts import Estimate

# Two processes of the same code can differ by this much, however many turns they take.
MIN_LEAD = 1.02
Ratios = Callable[[str], Mapping[str, Estimate]]  # to the point of that key, of each that turns join it to


def time_ms(cells: leads.Cells) -> float:
    """The one to rank by."""
    return leads.number(cells, "steady_ms" if leads.is_paced(cells) else "median_ms")


def add_standings(rows: Sequence[Row], ratios: Ratios) -> None:
    """`rows` have times, and are of one device and hardware."""
    for own in contest.by_contest(rows, lambda row: row.cells).values():
        named = (row for row in own if row.cells[contest.VARIANT] == row.cells[contest.BASELINE])
        baseline = next(named, own[0])  # another, if that one failed
        for row in own if len(own) > 1 else ():
            row.cells |= dict(zip(contest.SPEEDUPS, _speedup(row, baseline, ratios), strict=True))
            row.cells[contest.BASELINE] = baseline.cells[contest.VARIANT]
        _rank([row for row in own if row.cells.get(contest.STANDING) != contest.REFERENCE], ratios)


def _speedup(row: Row, baseline: Row, ratios: Ratios) -> tuple[float | None, ...]:
    """Rows that never took turns have only their medians, and the widest ratio that their intervals allow."""
    if ratio := ratios(baseline.wanted.key).get(row.wanted.key):
        inverse = Estimate(-ratio.log_ratio, ratio.half_width)
        return inverse.ratio, *(inverse.interval or (None, None))
    ends = (("median_ms", "median_ms"), ("ci_low_ms", "ci_high_ms"), ("ci_high_ms", "ci_low_ms"))
    found = (leads.number(baseline.cells, a) / leads.number(row.cells, b) for a, b in ends)
    return tuple(value if math.isfinite(value) else None for value in found)


def _rank(rows: Sequence[Row], ratios: Ratios) -> None:
    """One whose calls may leave work out cannot win."""
    sound = [row for row in rows if not {LESS_WORK, UNFINISHED} & set(row.cells["flags"].split())]
    for row in rows:
        row.cells[contest.STANDING] = contest.DOUBTFUL
    if not sound:
        return
    leader, *others = sorted(sound, key=lambda row: time_ms(row.cells))
    behind = [_is_behind(row, leader, ratios) for row in others]
    leader.cells[contest.STANDING] = contest.BEST if all(behind) else contest.TIED
    for row, is_behind in zip(others, behind, strict=True):
        row.cells[contest.STANDING] = contest.SLOWER if is_behind else contest.TIED


def _is_behind(row: Row, leader: Row, ratios: Ratios) -> bool:
    """By the shortest chain between the two, which need not pass through the baseline."""
    ratio = ratios(leader.wanted.key).get(row.wanted.key)
    if ratio and ratio.interval:
        return ratio.interval[0] > 1 and ratio.ratio > MIN_LEAD
    return leads.lead(leader.cells, row.cells, time_ms(row.cells) / time_ms(leader.cells)).is_clear
