"""Gives paced rows their ratio to the pacer, and a time that is free of the machine's drift.

A link joins two points that took turns. Links between subjects give `relative`. The pacer's links with itself
give the shape of its curve, and all of its readings together give that curve's level.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import median

from steadybench.records.contest import contest_of
from steadybench.records.index import Index, Round, Row
from steadybench.report.standings import add_standings
from steadybench.stats.pacing import Chains, Draw, estimate
from steadybench.stats.verdicts import Estimate

COLUMNS = (
    "steady_ms",
    "relative",
    "relative_low",
    "relative_high",
    "relative_to",
    "pairs",
    "curve_error_pct",
)
IMPRECISE, UNPACED = "imprecise", "unpaced"
CANCELLED_FLAGS = (
    "noisy",
    "drifting",
    "machine_moved",
)  # by taking turns; the ratio's interval has what is left


class _Web:
    """The links of one device and hardware."""

    def __init__(self, rounds: Mapping[str, Sequence[Round]], known_ms: Mapping[str, float]) -> None:
        self._known_ms = known_ms
        joined: dict[tuple[str, str], list[Draw]] = defaultdict(list)
        at_one_point = set()
        self._readings_ms: dict[str, list[float]] = defaultdict(list)
        self._names: dict[str, str] = {}
        self._followers: Counter[str] = Counter()  # of each point, pairs of other subjects
        self._anchors: Counter[str] = Counter()  # and of its own subject
        self.pairs: Counter[str] = Counter()
        for key, own in rounds.items():
            for number, link in ((stored.number, link) for stored in own for link in stored.links):
                self._readings_ms[link.key].append(link.pacer_ms)
                (self._followers if link.name else self._anchors)[link.key] += 1
                self._names |= {link.key: link.name} if link.name else {}
                self.pairs.update((key, link.key))
                ends, sign = ((link.key, key), 1) if link.key < key else ((key, link.key), -1)
                joined[ends].append(Draw(sign * link.log_ratio, link.contended, (key, number)))
                at_one_point |= {ends} if link.name else set()
        ratios = {ends: estimate(draws) for ends, draws in joined.items()}
        self._all = Chains((*ends, ratio) for ends, ratio in ratios.items())
        self._at_point = Chains((*ends, ratio) for ends, ratio in ratios.items() if ends in at_one_point)
        self._relative: dict[str, dict[str, Estimate]] = {}
        self._curves: dict[str, tuple[float, float | None]] = {}

    def note_own_time(self, key: str, median_ms: float) -> None:
        self._readings_ms[key].append(median_ms)

    def relative_to(self, key: str) -> dict[str, Estimate]:
        if key not in self._relative:
            self._relative[key] = self._at_point.relative_to(key)
        return self._relative[key]

    def pacer_of(self, row: Row) -> tuple[str, str] | None:
        """The config's, if a chain leads to it. Otherwise the one that most of the row's chain was paced by."""
        key, asked = row.wanted.key, row.wanted.pacer
        if asked and key in self.relative_to(asked[0]):
            return asked
        hub = max(sorted(self._at_point.relative_to(key)), key=self._followers.__getitem__)
        return (hub, self._names[hub]) if hub in self._names else None

    def steady(self, key: str) -> tuple[float, float | None]:
        """A pacer's time at that point, and its error against the rest of its curve."""
        if key not in self._curves:
            reached = sorted(self._all.relative_to(key))
            origin = max(reached, key=lambda each: (each in self._known_ms, self._anchors[each], each == key))
            offsets = self._all.relative_to(origin)
            level_ms = self._known_ms.get(origin) or median(
                time_ms / offset.ratio
                for each, offset in offsets.items()
                for time_ms in self._readings_ms[each]
            )
            on_curve = bool(self._anchors[origin])
            self._curves |= {
                each: (level_ms * offset.ratio, offset.half_width if on_curve else None)
                for each, offset in offsets.items()
            }
        return self._curves[key]


def _fill(row: Row, web: _Web, pacer: tuple[str, str] | None, precision: float) -> None:
    cells, flags = row.cells, row.cells["flags"].split()
    if pacer is None:
        # A variant that never gave up on a pacer had no rival left.
        had_rival = not contest_of(cells) or any(each.paced and each.paced.gave_up for each in row.rounds)
        flags += [UNPACED] if row.wanted.pacer and had_rival else []
    else:
        others = web.relative_to(pacer[0])
        relative, (pacer_ms, curve_error) = others[row.wanted.key], web.steady(pacer[0])
        low, high = relative.interval or (None, None)
        cells |= {"steady_ms": relative.ratio * pacer_ms, "pairs": web.pairs[row.wanted.key]}
        cells |= {
            "relative": relative.ratio,
            "relative_low": low,
            "relative_high": high,
            "relative_to": pacer[1],
        }
        if curve_error is not None and curve_error < 1:
            cells["curve_error_pct"] = 100 * math.expm1(curve_error)
        flags = [flag for flag in flags if flag not in CANCELLED_FLAGS or len(others) == 1]
        error = curve_error or 0 if row.wanted.key == pacer[0] else relative.half_width
        flags += [IMPRECISE] if error > math.log1p(precision) else []
    cells["flags"] = " ".join(flags)


def add_ratios(rows: Sequence[Row], index: Index, lent: Sequence[Row] = ()) -> None:
    """`lent` are rows of another table, whose `steady_ms` stand."""
    places: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in rows:
        if row.rounds and row.rounds[0].paced:
            places[row.cells["device"], row.cells["hardware"]].append(row)
    for (_, hardware), own in places.items():
        rounds = {row.wanted.key: row.rounds for row in own}
        former = index.former_pacers((stored for row in own for stored in row.rounds), rounds)
        rounds |= {
            key: [each for each in found if each.hardware == hardware] for key, found in former.items()
        }
        known = (row for row in lent if row.cells.get("steady_ms") and row.cells["hardware"] == hardware)
        web = _Web(rounds, {row.wanted.key: row.cells["steady_ms"] for row in known})
        pacers = [web.pacer_of(row) for row in own]
        for row, pacer in zip(own, pacers, strict=True):
            if pacer and pacer[0] == row.wanted.key:
                web.note_own_time(pacer[0], row.cells["median_ms"])
        for row, pacer in zip(own, pacers, strict=True):
            assert row.rounds[0].paced
            _fill(row, web, pacer, row.rounds[0].paced.precision)
        add_standings(own, web.relative_to)
