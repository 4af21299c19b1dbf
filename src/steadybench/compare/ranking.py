"""From the verdicts on each two sides of a point to their order, with ties."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from statistics import fmean, median

from steadybench.compare.outputs import DIFFER, NOT_COMPARED, SAME
from steadybench.compare.points import Comparison

ABSENT = "absent"  # the status of a side that has no such point
NO_FAILURES = (ABSENT, "not_run", "ok", "skipped")


@dataclass
class Standing:
    """One side at one point."""

    name: str
    rank: int | None = None  # 1, plus the sides shown to be faster. None if it failed or may be wrong
    ms: float | None = None
    ratio: float | None = None  # its time over that of the point's first row
    ci_low: float | None = None
    ci_high: float | None = None
    pairs: int | None = None  # with that row
    same_as: list[str] = field(default_factory=list)  # the sides that it is shown to equal
    undecided: list[str] = field(default_factory=list)  # and those against which it has no verdict
    status: str = ABSENT
    outputs: str = NOT_COMPARED
    peak_mb: float | None = None
    note: str = ""


@dataclass(frozen=True)
class Ranking:
    """One point."""

    standings: Mapping[int, Standing]  # by side, from the best
    comparisons: Mapping[tuple[int, int], Comparison]

    @property
    def point(self) -> Comparison:
        return next(iter(self.comparisons.values()))

    @property
    def leaders(self) -> list[int]:
        return [side for side, standing in self.standings.items() if standing.rank == 1]

    @property
    def best(self) -> str | None:
        """The side that is shown to be faster than all others that have a rank."""
        return self.standings[self.leaders[0]].name if len(self.leaders) == 1 else None

    @property
    def failed(self) -> list[int]:
        return [side for side, standing in self.standings.items() if standing.status not in NO_FAILURES]

    @property
    def differing(self) -> list[int]:
        return [side for side, standing in self.standings.items() if standing.outputs == DIFFER]


def told_apart(names: Sequence[str]) -> list[str]:
    """Equal names get their place among the sides, from 1."""
    found = list(names)
    while len(set(found)) < len(found):
        found = [f"{name} #{n}" if found.count(name) > 1 else name for n, name in enumerate(found, 1)]
    return found


def rank(rows: Mapping[tuple[int, int], Sequence[Comparison]], names: Sequence[str]) -> list[Ranking]:
    """`rows` has those of each two sides, with the earlier side as A. No two `names` may be equal."""
    points: dict[str, dict[tuple[int, int], Comparison]] = defaultdict(dict)
    for two, own in rows.items():
        for row in own:
            points[row.name][two] = row
    return [_Point(comparisons, names).ranking() for comparisons in points.values()]


def _gravity(status: str) -> int:
    return NO_FAILURES.index(status) if status in NO_FAILURES else len(NO_FAILURES)


class _Point:
    def __init__(self, comparisons: Mapping[tuple[int, int], Comparison], names: Sequence[str]) -> None:
        self._rows, self._standings = comparisons, [Standing(name) for name in names]
        self._notes: list[list[str]] = [[] for _ in names]
        self._timed = sorted({side for two, row in comparisons.items() if row.ratio for side in two})
        for two, row in comparisons.items():
            for place, status in enumerate((row.status_a, row.status_b)):
                standing = self._standings[two[place]]
                standing.status = max(standing.status, status or ABSENT, key=_gravity)
                self._notes[two[place]] += [note for side, note in row.notes if side == place]

    def _row(self, one: int, other: int) -> Comparison:
        return self._rows[min(one, other), max(one, other)]

    def _ratio(self, side: int, over: int) -> float:
        ratio = 1.0 if side == over else self._row(side, over).ratio or 1.0
        return ratio if side > over else 1 / ratio

    def ranking(self) -> Ranking:
        sound = self._sound() if self._timed else []
        for side in sound:
            standing, others = self._standings[side], [other for other in sound if other != side]
            standing.rank = 1 + len(self._faster_than(side, sound))
            for verdict, tied in (("same", standing.same_as), ("inconclusive", standing.undecided)):
                tied += [self._standings[o].name for o in others if self._row(side, o).verdict == verdict]
        if self._timed:
            first = min(
                self._timed, key=lambda side: (self._standings[side].rank or math.inf, self._level(side))
            )
            for side in self._timed:
                self._measure(side, first)
        for standing, notes in zip(self._standings, self._notes, strict=True):
            standing.note = " ".join("; ".join(filter(None, dict.fromkeys(notes))).split())
        order = sorted(
            enumerate(self._standings), key=lambda item: (item[1].rank or math.inf, item[1].ratio or math.inf)
        )
        return Ranking(dict(order), self._rows)

    def _level(self, side: int) -> float:
        return fmean(math.log(self._ratio(side, other)) for other in self._timed)

    def _sound(self) -> list[int]:
        """The sides whose outputs give no cause for doubt.

        Nothing says who is right. So the first side stands for the truth only while most sides agree with it.
        """
        first, *others = self._timed
        odd = {side: self._row(first, side) for side in others if self._row(first, side).outputs == DIFFER}
        for two in combinations([side for side in others if side not in odd], 2):
            odd |= dict.fromkeys(two, self._rows[two]) if self._rows[two].outputs == DIFFER else {}
        sound = [side for side in self._timed if side not in odd]
        if 2 * len(sound) <= len(self._timed):
            sound = []
        for side in self._timed:
            rows = [self._row(side, other) for other in sound or self._timed if other != side]
            row = odd.get(side) or min(rows, key=lambda row: [DIFFER, SAME, NOT_COMPARED].index(row.outputs))
            self._standings[side].outputs = row.outputs
            if side in odd:
                self._notes[side].insert(0, f"{' and '.join(row.labels)} disagree: {row.outputs_note}")
            elif row.outputs != DIFFER and row.outputs_note not in self._notes[first]:
                self._notes[side].insert(0, row.outputs_note)
        return sound

    def _faster_than(self, side: int, among: Collection[int]) -> set[int]:
        """Also those that beat a side which beats it: the intervals hold together, so that follows."""
        found, waiting = {side}, [side]
        while waiting:
            slow = waiting.pop()
            for other in set(among) - found:
                behind = ("slower", "more_memory") if slow > other else ("faster", "less_memory")
                if self._row(slow, other).verdict in behind:
                    found.add(other)
                    waiting.append(other)
        return found - {side}

    def _own(self, side: int, field: str) -> list[float]:
        """What its rows hold of `a_<field>` or `b_<field>`."""
        values = (
            getattr(self._row(side, other), f"{'ab'[side > other]}_{field}")
            for other in self._timed
            if other != side
        )
        return [value for value in values if value is not None]

    def _measure(self, side: int, first: int) -> None:
        """As with two sides, a time is the first's times the ratio: own medians come from different moments."""
        standing = self._standings[side]
        standing.ratio = self._ratio(side, first)
        standing.ms = median(self._own(first, "ms")) * standing.ratio
        standing.peak_mb = median(peaks) if (peaks := self._own(side, "peak_mb")) else None
        if side != first:
            row = self._row(side, first)
            standing.pairs = row.pairs
            if row.ci_low and row.ci_high:
                ends = (row.ci_low, row.ci_high) if side > first else (1 / row.ci_high, 1 / row.ci_low)
                standing.ci_low, standing.ci_high = ends
            self._notes[side] += [note for whose, note in row.notes if whose is None and standing.rank]
