"""Lays the chosen rows out as a table, with every figure rounded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from steadybench.errors import BenchmarkError
from steadybench.report.custom import notes, rounding
from steadybench.report.custom.headings import is_speed, words_and_unit
from steadybench.report.custom.intervals import OF_RATIO, STANDARD_ERROR, interval_of
from steadybench.report.custom.keys import OUTCOMES, PARTS, count, headline, is_number, is_whole, parts
from steadybench.report.custom.selection import DAGGER, Selection, spelt

NONE = "\N{EN DASH}"
FLAGGED = "*"
MAX_OWN_COLUMNS = 8  # that a sweep is spread over without being asked
MAX_COLUMNS = 200
_SUBJECTS = {"case", "checkpoint"}


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""
    marks: str = ""
    is_figure: bool = False  # otherwise it may be a user's text


@dataclass(frozen=True)
class Column:
    heading: str
    group: str  # a heading above it and its neighbours, or ""
    alone: str  # the heading where there is no room for two
    is_number: bool
    cells: list[Cell]


@dataclass(frozen=True)
class Grid:
    title: str
    columns: list[Column]
    notes: list[str]

    @staticmethod
    def saying(heading: str, text: str) -> "Grid":
        return Grid("", [Column(heading, "", heading, False, [Cell(text)])], [])

    @property
    def lines(self) -> list[tuple[Cell, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))


def _is_figure(selection: Selection, name: str) -> bool:
    """Whether a user who names it under `columns` wants to see it, not to split the table by it."""
    column = selection.table[name]
    if name in selection.keys or not is_number(column):
        return name in OUTCOMES
    return not is_whole(column) or bool(words_and_unit(name)[1] or interval_of(selection.rows, name))


def _roles(selection: Selection) -> tuple[list[str], list[str], list[str], bool]:
    """(the columns that name the rows, those that head the columns, the values, whether it is a plain list)."""
    rows, down, across, values = selection.rows, *map(selection.chosen, ("rows", "columns", "value"))
    is_list = not values and any(_is_figure(selection, name) for name in across)
    if is_list:
        values = [name for name in across if name not in (*selection.keys, *down)]
        down, across = list(dict.fromkeys([*down, *(name for name in across if name not in values)])), []
    if both := set(down) & set(across):
        spelt_roles = " and ".join(map(selection.choices.spelt, ("rows", "columns")))
        raise BenchmarkError(f"`{both.pop()}` is in both {spelt_roles}. Keep it in one.")
    free = selection.undecided([*down, *across])
    split = [] if values else parts(rows)
    if not (across or is_list or (split and not down)):
        sweeps = [name for name in free if is_number(rows[name])][-1:]
        if down and count(rows, free) <= MAX_OWN_COLUMNS:
            across = free
        elif not down and len(values) <= 1 < len(free) and "status" in rows:
            is_dense = count(rows, set(free) - set(sweeps)) * count(rows, sweeps) <= 1.5 * len(rows)
            across = sweeps if is_dense and count(rows, sweeps) <= MAX_OWN_COLUMNS else []
    is_plain = not (across or selection.chosen("rows"))
    if not selection.chosen("rows"):
        down += [name for name in selection.undecided([*down, *across]) if name not in values]
        down += [name for name in selection.hidden([*down, *across]) if name not in values and not is_list]
    if not down and not is_list:  # a lone line still gets its name
        names = [name for name in reversed(selection.keys) if name in _SUBJECTS and name not in across]
        down = [name for name in names if count(rows, [name]) == 1][:1]
    if not is_plain:
        selection.require_one_row_each([*down, *across], "cell", ("rows", "columns"))
    usual = headline(rows, {*selection.keys, *down, *across})
    if split:
        values = (
            split if across else [*split, *usual[:1], *(["pct_of_step"] if "pct_of_step" in rows else [])]
        )
    return down, across, values or usual[: 1 if across else None], is_plain


def _digits(selection: Selection, name: str) -> int:
    """Of a figure that has no interval. A step's parts are from a few profiled steps."""
    is_part = name.removeprefix("steady_") in PARTS
    return selection.choices.digits or (rounding.SINGLE_ROUND_DIGITS if is_part else rounding.DIGITS)


def _cells(selection: Selection, name: str, daggered: pd.Series) -> tuple[list[Cell], bool]:
    """(each row's, whether any was rounded for want of an interval column)."""
    rows, choices = selection.rows, selection.choices
    column, interval = rows[name], interval_of(rows, name)
    if not is_number(column) or name in selection.keys:
        return [
            Cell(spelt(value) or status) for value, status in zip(column, selection.failure, strict=True)
        ], False
    is_exact = is_whole(selection.table[name]) and not (interval or is_speed(name))

    def cell(at: Any, value: float) -> Cell:
        if selection.failure[at] or pd.isna(value):
            return Cell(selection.failure[at] or NONE)
        text, ends = rounding.significant(value, _digits(selection, name)), ""
        if is_exact:
            text = rounding.exact(value)
        elif interval and pd.notna(interval.low[at]):
            low, high = interval.low[at], interval.high[at]
            is_error = interval.meaning == STANDARD_ERROR
            text, ends = (
                rounding.with_error(value, (high - low) / 2)
                if is_error
                else rounding.with_interval(value, low, high)
            )
        elif interval and is_speed(name) and not (interval.meaning == OF_RATIO and rows["relative"][at] == 1):
            text = rounding.significant(value, choices.digits or rounding.SINGLE_ROUND_DIGITS)
        marks = FLAGGED * bool(selection.flags[at] and (interval or is_speed(name))) + DAGGER * bool(
            daggered[at]
        )
        return Cell(text, ends if choices.intervals else "", marks, is_figure=True)

    is_rounded = not (is_exact or interval) and selection.valued(name).any()
    return [cell(at, value) for at, value in column.items()], is_rounded


def _headings(
    selection: Selection, across: Sequence[str], level: Any, value: str, is_only: bool
) -> tuple[str, str, str]:
    """As `Column` has them."""
    what = selection.heading(value)
    if not across:
        return what, "", what
    label, unit = selection.label(across, level), words_and_unit(value)[1]
    group = f"{what} by {notes.listed(selection, across)}"
    if len(across) == 1 and (own_unit := words_and_unit(across[0])[1]) and across[0] not in selection.labels:
        group += f" ({own_unit})"
    bare = selection.label(across, level, bare=True)
    if not (is_only and unit and unit in what):
        return bare, group, label if is_only else f"{what}, {label}"
    return bare, group, f"{unit} at {label}" if label != bare else f"{label} ({unit})"


def lay_out(selection: Selection) -> Grid:
    down, across, values, is_plain = _roles(selection)
    rows, choices = selection.rows, selection.choices
    if (wide := count(rows, across) * len(values)) > MAX_COLUMNS:
        raise BenchmarkError(
            f"that would be {wide:,} columns, and the limit is {MAX_COLUMNS}. Use {choices.spelt('filter')}, "
            f"or move a column to {choices.spelt('rows')}."
        )
    daggers, daggered = selection.daggers([*([name] for name in down), across])
    own_down, own_across = selection.levels_of(down), selection.levels_of(across)
    # In a plain list, rows that nothing tells apart each keep their line.
    own_lines = [(level, number if is_plain else 0) for number, level in enumerate(own_down)]
    places = {level: place for place, level in enumerate(selection.levels(down))}
    lines = sorted(set(own_lines), key=lambda line: (places[line[0]], line[1]))
    columns = []
    for at, name in enumerate(down):
        cells = [Cell(spelt(level[at]) + daggers.get((name, (level[at],)), "")) for level, _ in lines]
        columns.append(Column(what := selection.heading(name), "", what, is_number(rows[name]), cells))
    rounded = []
    for value in values:
        cells, is_rounded = _cells(selection, value, daggered)
        rounded += [value] * bool(is_rounded)
        found = dict(zip(zip(own_lines, own_across, strict=True), cells, strict=True))
        for level in selection.levels(across):
            heading, group, alone = _headings(selection, across, level, value, len(values) == 1)
            mark = daggers.get((*across, level), "")
            own = [found.get((line, level), Cell(NONE)) for line in lines]
            columns.append(Column(heading + mark, group, alone + mark, is_number(rows[value]), own))
    shown = [cell for column in columns[len(down) :] for cell in column.cells]
    remarks = notes.on_intervals(selection, values, *(("Brackets", "±") if choices.intervals else ("", "")))
    for digits in sorted({_digits(selection, name) for name in rounded}):
        alike = [name for name in rounded if _digits(selection, name) == digits]
        remarks.append(f"No interval, and {digits} digits: {notes.listed(selection, alike)}.")
    remarks += ["A dash: no value."] * any(cell.text == NONE for cell in shown)
    flagged = f"Marked {FLAGGED}" * any(FLAGGED in cell.marks for cell in shown)
    remarks += notes.on_rows(selection, [*down, *across, *values], values, flagged)
    return Grid(choices.title or "", columns, remarks)
