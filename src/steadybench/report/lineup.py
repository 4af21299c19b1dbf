"""Each model's colour and its place among the others, the same in every plot.

    lineup = Lineup(table)                   # the whole table, failed and skipped rows included
    rows = lineup.ordered(rows)              # any of its rows: sweeps by their keys, other names naturally
    colours = lineup.colours(rows)           # a colour for each row
    looks = lineup.looks(rows, rows["name"])  # for each name, keywords for `plot` or `errorbar`

For lines in panels, `steadybench.models.panels.grouped` does all this.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from steadybench.plugin.kinds import Engine
from steadybench.plugin.registry import installed, is_own
from steadybench.report import frames
from steadybench.report.palette import COLOURS, DASHES, MARKERS, MORE_MARKERS, NEUTRAL, ORDERED
from steadybench.report.sweeps import Point, Seat, Sweep, natural, point_of
from steadybench.report.tables import read_table

VARIANT = ["engine", "dtype", "settings"]
NAMING = ["checkpoint", *VARIANT]
_BESIDE: ContextVar[tuple[Path, ...]] = ContextVar("beside", default=())


@dataclass(frozen=True)
class Member:
    """What has a colour: a checkpoint or, if there is only one, an engine or a variant of it."""

    colour: str
    number: int  # of its `seat.line` among all
    seat: Seat
    group: int  # the members of a group differ in colour, and fit one panel
    is_swept: bool = False


@contextmanager
def beside(paths: Iterable[Path]) -> Iterator[None]:
    """Within it, a `Lineup` also knows the models of these CSV files, which a plot's own tables may lack."""
    token = _BESIDE.set(tuple(paths))
    try:
        yield
    finally:
        _BESIDE.reset(token)


def _tables_beside() -> Iterator[pd.DataFrame]:
    for path in _BESIDE.get():
        with path.open("rb") as file:
            if b"checkpoint" in file.readline():
                yield read_table(path)


def _subjects(table: pd.DataFrame) -> list[dict[Any, Any]]:
    """A row for each variant. A baseline may have none of its own."""
    if "checkpoint" not in table:
        return []
    rows = frames.completed(table, [*NAMING, "baseline"]).drop_duplicates([*NAMING, "baseline"])
    baselines = rows[VARIANT].assign(checkpoint=rows["baseline"])
    return [row for own in (rows, baselines) for row in own.to_dict("records") if row["checkpoint"]]


def _unit(tables: Sequence[pd.DataFrame]) -> list[str]:
    """The columns that decide a row's colour. Only what varies within a table counts, since a suite may put
    another engine in the place of `auto`."""
    if len({name for table in tables for name in table["checkpoint"]}) != 1:
        return ["checkpoint"]
    varied = [column for column in VARIANT if any(table[column].nunique() > 1 for table in tables)]
    has_sweep = any(table.drop_duplicates().duplicated(["engine", "dtype"]).any() for table in tables)
    return ["engine"] if "engine" in varied and not has_sweep else varied or ["checkpoint"]


def _own_engines() -> list[str]:
    return sorted(name for name, engine in installed(Engine).working.items() if is_own(engine.builder))


class Lineup:
    """The models of `tables`, whatever their status. Rows that name no checkpoint have no part in it."""

    def __init__(self, *tables: pd.DataFrame | None) -> None:
        every = (*_tables_beside(), *map(pd.DataFrame, tables))
        by_table = list(map(_subjects, every))
        subjects = [row for own in by_table for row in own]
        named = pd.DataFrame(subjects, columns=NAMING)
        self.unit = _unit([pd.DataFrame(own, columns=NAMING) for own in by_table])
        self.members: dict[str, Member] = {}  # by name, in the order in which they are shown
        points: dict[str, Point] = {}
        for name, row in zip(self.names(named), subjects, strict=True):
            points[name] = points.get(name) or (point_of(name, row) if self.unit == ["checkpoint"] else {})
        by_keys: dict[tuple[str, ...], dict[str, Point]] = defaultdict(dict)
        for name, point in points.items():
            by_keys[tuple(point)][name] = point
        # What only some suites have comes last, so that it moves no other: training takes no settings.
        has_settings = set(self.names(named)[named["settings"] != ""]) if "settings" in self.unit else set()
        others = sorted(by_keys.pop((), {}), key=lambda name: (name not in has_settings, natural(name)))
        for keys in sorted(by_keys):
            sweep = Sweep(by_keys[keys])
            self._add(sweep.seats(), sweep.lines(), sweep)
        lines = list(dict.fromkeys([*_own_engines(), *others])) if self.unit == ["engine"] else others
        self._add({name: Seat(name, "", "") for name in others}, lines)

    def _add(self, seats: dict[str, Seat], lines: Sequence[str], sweep: Sweep | None = None) -> None:
        """`lines` get their colours in order, whether or not a seat has them."""
        if not seats:
            return
        taken = max((member.number + 1 for member in self.members.values()), default=0)
        numbers = {line: taken + count for count, line in enumerate(lines)}
        if sweep and sweep.is_numeric and len(COLOURS) < len(lines) <= len(ORDERED):
            shades = np.linspace(0, len(ORDERED) - 1, len(lines)).round().astype(int)
            colours, parts = [ORDERED[shade] for shade in shades], 1
        else:
            colours = [COLOURS[number % len(COLOURS)] for number in numbers.values()]
            parts = math.ceil(len(lines) / len(COLOURS))
        first = max((member.group + 1 for member in self.members.values()), default=0)
        panels = list(dict.fromkeys(seat.panel for seat in seats.values()))
        found = {}
        for name, seat in seats.items():
            place = lines.index(seat.line)
            group = first + panels.index(seat.panel) * parts + place * parts // len(lines)
            found[name] = Member(colours[place], numbers[seat.line], seat, group, sweep is not None)
        self.members |= sorted(found.items(), key=lambda item: item[1].group)

    def names(self, rows: pd.DataFrame) -> "pd.Series[str]":
        """Each row's key in `members`, or "" if it names no checkpoint."""
        cells = frames.completed(rows.filter(NAMING), NAMING)
        names = [", ".join(filter(None, own)) or "default" for own in cells[self.unit].to_numpy()]
        return pd.Series(names, rows.index, dtype=str).where((cells["checkpoint"] != "").to_numpy(), "")

    def of(self, rows: pd.DataFrame) -> list[Member]:
        """Each row's member. One that is not of this lineup is grey, and comes last."""
        last = len(self.members)
        return [
            self.members.get(name) or Member(NEUTRAL, 0, Seat(name, "", ""), last)
            for name in self.names(rows)
        ]

    def colours(self, rows: pd.DataFrame) -> "pd.Series[str]":
        return pd.Series([member.colour for member in self.of(rows)], rows.index, dtype=str)

    def ordered(self, rows: pd.DataFrame) -> pd.DataFrame:
        """A member's own rows keep their order."""
        places = {name: place for place, name in enumerate(self.members)}
        return rows.iloc[np.argsort([places.get(n, len(places)) for n in self.names(rows)], kind="stable")]

    def key(self, rows: pd.DataFrame) -> dict[str, dict[str, Any]]:
        """A legend's entries for the colours of `rows`. Empty if one colour would have two meanings."""
        colours = {member.seat.line: member.colour for member in self.of(self.ordered(rows))}
        looks = {line: {"color": own, "marker": "s", "ms": 9, "ls": "none"} for line, own in colours.items()}
        return looks if len(set(colours.values())) == len(colours) else {}

    def looks(
        self, rows: pd.DataFrame, names: Iterable[Any], panels: Iterable[Any] | None = None
    ) -> dict[Any, dict[str, Any]]:
        """A colour, mark and dash for each distinct one of `names`, of which each row has one.

        Those that share a colour differ in mark and dash. With `panels`, one for each row too, they need to
        only within a panel.
        """
        members = self.of(rows)
        series = frames.completed(rows.filter(VARIANT), VARIANT)[VARIANT].assign(
            twin=[(member.seat.panel, member.number // len(COLOURS)) for member in members],
            name=list(names),
            panel=0 if panels is None else list(panels),
            colour=[member.colour for member in members],
            number=[member.number for member in members],
        )
        series = series.drop_duplicates(["name", "panel"])
        alike = series.groupby(["panel", "colour"])
        apart = [column for column in ("twin", *VARIANT) if (alike[column].nunique() > 1).any()]
        tags: dict[tuple[Any, ...], int] = {}
        looks: dict[Any, dict[str, Any]] = {}
        for each in series.to_dict("records"):
            tag = tags.setdefault(tuple(each[column] for column in apart), len(tags))
            marker = (
                MORE_MARKERS[tag % len(MORE_MARKERS)] if apart else MARKERS[each["number"] % len(MARKERS)]
            )
            look = {"color": each["colour"], "marker": marker, "linestyle": DASHES[tag % len(DASHES)]}
            looks.setdefault(each["name"], look)
        return looks
