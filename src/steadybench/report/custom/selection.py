"""The rows that a user chose, and what tables and plots both ask of them."""

import copy
import math
import operator
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import pandas as pd

from steadybench.errors import BenchmarkError
from steadybench.files.settings import key_name, nearest
from steadybench.files.terminal import clipped, printable, shown
from steadybench.records.result import STATUSES
from steadybench.report.custom import headings
from steadybench.report.custom.choices import Choices
from steadybench.report.custom.filters import Condition, conditions, equality
from steadybench.report.custom.keys import PARTS, count, filled, is_number, keys_of, swept, telling

DAGGER = "†"  # random weights
MAX_LISTED = 6
_NO_FIGURE = {*STATUSES, "failed"} - {"ok"}
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_SEARCHED = ("checkpoint", "format", "weights", "status", "flags", "verdict")  # besides the keys
# What a point that never ran lacks, and the columns by which other rows can supply it.
_SUPPLIED = {
    "hardware": ["device"],
    "type": ["checkpoint"],
    "weights": ["checkpoint"],
    "format": ["checkpoint", "engine", "dtype"],
}
# What paced rows also get at their steady time, and the power of the time that each goes with.
_STEADIED = {"tokens_per_s": -1, "gflops_per_s": -1, **dict.fromkeys(PARTS, 1)}

Level = tuple[Any, ...]  # a row's values in some columns; None for an empty number


def _number(text: Any) -> float:
    try:
        return float(str(text).replace(",", "") if re.fullmatch(r"\d{1,3}(,\d{3})+", str(text)) else text)
    except (TypeError, ValueError):
        return math.nan


def spelt(value: Any) -> str:
    """A value that names a row, so it is not rounded."""
    if isinstance(value, str) or pd.isna(value):
        return value if isinstance(value, str) else ""
    return str(int(value)) if value == int(value) and abs(value) < 1e19 else f"{value:.12g}"


def _listed(column: pd.Series) -> str:
    values = [printable(clipped(spelt(value), 60)) or "empty" for value in column.unique()]
    more = f" and {len(values) - MAX_LISTED} more" * (len(values) > MAX_LISTED)
    return ", ".join(values[:MAX_LISTED]) + more


def text_column(rows: pd.DataFrame, name: str) -> pd.Series:
    """Empty if the table has no such text."""
    return rows[name] if name in rows and not is_number(rows[name]) else pd.Series("", rows.index, dtype=str)


def _completed(table: pd.DataFrame) -> pd.DataFrame:
    table = table.copy()
    failed = text_column(table, "status").isin(_NO_FIGURE)
    for name, by in _SUPPLIED.items():
        if failed.any() and {name, *by} <= set(table) and not is_number(table[name]):
            known = table[name].mask(table[name] == "").groupby([table[each] for each in by])
            only = known.transform("first").where(known.transform("nunique") == 1).fillna("")
            table[name] = table[name].mask(failed & (table[name] == ""), only)
    numbers = {name for name in table if is_number(table[name])}
    for name, power in _STEADIED.items():
        if {name, "median_ms", "steady_ms"} <= numbers and f"steady_{name}" not in table:
            table[f"steady_{name}"] = table[name] * (table["steady_ms"] / table["median_ms"]) ** power
    return table


class Selection:
    def __init__(self, table: pd.DataFrame, choices: Choices, known_keys: Collection[str] = ()) -> None:
        self.table, self.choices = _completed(table), choices
        self.keys = keys_of(self.table, known_keys)
        self.labels = {self.column(name, "labels"): text for name, text in choices.labels.items()}
        self.rows = self.table
        for condition in conditions(choices.filter):
            self.rows = self._kept(condition)
        status = text_column(self.rows, "status")
        self.failure = status.where(status.isin(_NO_FIGURE), "")  # "" for a row whose figures count
        self.flags = text_column(self.rows, "flags").where(self.failure == "", "")

    def column(self, name: str, role: str) -> str:
        """Its heading in the table. Case and dashes do not matter."""
        alike = [each for each in self.table if key_name(each) in (key_name(name), f"param_{key_name(name)}")]
        if name in self.table or alike:
            return name if name in self.table else min(alike, key=len)
        fix = f"Did you mean `{printable(nearest(name, self.table))}`?"
        if re.search("[<>=]", name):
            fix = f"A condition belongs in {self.choices.spelt('filter')}."
        raise BenchmarkError(
            f"{self.choices.spelt(role)}: the table has no column {shown(name)}. {fix} "
            f"It has {printable(clipped(', '.join(self.table), 1500))}."
        )

    def chosen(self, role: str) -> list[str]:
        """The columns that the user named for `role`."""
        given = self.choices.named(role)
        names = (part for name in given for part in ([name] if name in self.table else name.split(",")))
        return list(dict.fromkeys(self.column(name.strip(), role) for name in names if name.strip()))

    def _holds(self, name: str, sign: str, value: str) -> pd.Series:
        column, parts = self.rows[name], [part.strip() for part in value.split(",")]
        # `8,192` is one value if the table has it, and otherwise two.
        if not is_number(column) and sign not in _ORDERINGS:
            is_one = value.casefold() in set(self.table[name].str.casefold())
            wanted = [value] if is_one else parts
            is_exact = set(wanted) <= set(self.table[name])
            equal = column.isin(wanted) if is_exact else column.str.casefold().isin(map(str.casefold, wanted))
            return equal if sign == "=" else ~equal
        is_one = sign in _ORDERINGS or (self.table[name] == _number(value)).any()
        numbers = [_number(part) for part in ([value] if is_one else parts)]
        if any(map(math.isnan, numbers)) and (value or sign in _ORDERINGS):
            raise BenchmarkError(
                f"{self.choices.spelt('filter')}: {shown(name + sign + value)} needs a plain number, with no unit."
            )
        if sign in _ORDERINGS:
            return _ORDERINGS[sign](pd.to_numeric(column, errors="coerce"), numbers[0])
        return column.isin(numbers) if sign == "=" else ~column.isin(numbers)

    def _has_word(self, word: str) -> pd.Series:
        found = pd.Series(False, self.rows.index)
        for name in {*self.keys, *_SEARCHED} & set(self.rows):
            column = self.rows[name]
            if is_number(column):
                found |= column == _number(word)
            elif name != "hardware" or math.isnan(_number(word)):
                found |= column.str.casefold().str.contains(word.casefold(), regex=False)
        return found

    def _kept(self, condition: Condition) -> pd.DataFrame:
        name = condition.column and self.column(condition.column, "filter")
        kept = self._holds(name, condition.sign, condition.value) if name else self._has_word(condition.value)
        if not kept.any():
            there = f"`{name}` is {_listed(self.rows[name])}" if name else "no name has that word"
            among = "In the rows that were left" if len(self.rows) < len(self.table) else "In the table"
            raise BenchmarkError(
                f"{self.choices.spelt('filter')}: {shown(str(condition))} leaves no row. {among}, {there}."
            )
        return self.rows[kept]

    def where(self, kept: pd.Series) -> "Selection":
        part = copy.copy(self)
        part.rows, part.failure, part.flags = self.rows[kept], self.failure[kept], self.flags[kept]
        return part

    def undecided(self, used: Sequence[str]) -> list[str]:
        """The keys that are still needed to tell the rows apart."""
        return telling(self.rows, self.keys, used)

    def require_one_row_each(self, used: Sequence[str], what: str, roles: Sequence[str]) -> None:
        """Refuses to put several rows in one cell or mark."""
        if count(self.rows, used) >= len(self.rows):
            return
        groups = self.rows.groupby(list(dict.fromkeys(used)) or (lambda _: 0), dropna=False, sort=False)
        names = self.undecided(used) or telling(self.rows, self.rows, used)[:1]
        cause = f"{groups.size().max()} rows fall in one {what}, and are not averaged."
        if not names:
            raise BenchmarkError(f"{cause} They are alike in every column: remove the repeats.")
        differences = "; ".join(f"`{printable(name)}` ({_listed(self.rows[name])})" for name in names)
        example = " ".join(equality(name, spelt(self.rows[name].iloc[0])) for name in names)
        raise BenchmarkError(
            f"{cause} They differ in {differences}. Add {'that column' if len(names) == 1 else 'those columns'} "
            f"to {' or '.join(map(self.choices.spelt, roles))}, or keep one value, as with "
            f"{self.choices.spelt('filter')} '{printable(clipped(example, 200))}'."
        )

    def levels_of(self, columns: Sequence[str], rows: pd.DataFrame | None = None) -> list[Level]:
        """Each row's."""
        rows = self.rows if rows is None else rows
        cells = [rows[name].astype(object).where(rows[name].notna(), None) for name in columns]
        return list(zip(*cells, strict=True)) if columns else [()] * len(rows)

    def levels(self, columns: Sequence[str], rows: pd.DataFrame | None = None) -> list[Level]:
        """The distinct ones. Numbers rise, and names keep the table's order, which is the config's."""

        def ranks(name: str) -> dict[Any, int]:
            values = list(dict.fromkeys(value for (value,) in self.levels_of([name], self.table)))
            numbers = [value for value in values if not math.isnan(_number(value))]
            if is_number(self.table[name]) or 2 * len(numbers) > len(values):
                values = list(dict.fromkeys([*sorted(numbers, key=_number), *values]))
            return {value: place for place, value in enumerate(values)}

        order = list(map(ranks, columns))
        distinct = dict.fromkeys(self.levels_of(columns, rows))
        return sorted(
            distinct, key=lambda level: [own[value] for own, value in zip(order, level, strict=True)]
        )

    def heading(self, column: str) -> str:
        return self.labels.get(column) or headings.heading(column)

    def words(self, column: str) -> str:
        """For the middle of a sentence."""
        return self.labels.get(column) or headings.in_sentence(headings.words_and_unit(column)[0])

    def label(self, columns: Sequence[str], level: Level, bare: bool = False) -> str:
        """A number says what it counts, unless it is `bare` and alone under its column's heading."""
        parts = []
        for name, value in zip(columns, map(spelt, level), strict=True):
            is_plain = (math.isnan(_number(value)) and value not in ("True", "False")) or name == "checkpoint"
            unit = "" if name == "context" or name in self.labels else headings.words_and_unit(name)[1]
            is_plain = is_plain and name != "baseline"
            if value and (is_plain or (bare and len(columns) == 1)):
                parts.append(value)
            elif value:
                parts.append(f"{self.words(name)} {value} {unit}".strip())
        return ", ".join(parts) or ("default" if "settings" in columns else "none" if columns else "")

    def daggers(self, dimensions: Iterable[Sequence[str]]) -> tuple[dict[Any, str], pd.Series]:
        """Where to mark random weights: at the names that have no others, or else at the rows themselves.

        The first maps (*columns, level) to the mark.
        """
        weights = text_column(self.rows, "weights")
        random, other = weights == "random", ~weights.isin(["random", ""])
        for columns in dimensions if other.any() else ():
            marked = set(self.levels_of(columns, self.rows[random]))
            if not marked & set(self.levels_of(columns, self.rows[other])):
                return {(*columns, level): f" {DAGGER}" for level in marked}, random & False
        return {}, random & other.any()

    def valued(self, column: str) -> pd.Series:
        """Whether each row has a figure that counts."""
        return filled(self.rows[column]) & (self.failure == "")

    def hidden(self, shown_columns: Collection[str]) -> list[str]:
        """The keys that vary though no label shows it. A name that spells out others stands for them."""
        stands_for = {
            "checkpoint": swept(self.rows),
            "params": [name for name in self.rows if name.startswith("param_")],
            "device": ["hardware"],
            "case": ["group", "file"],
        }
        told = {*shown_columns, *(["checkpoint"] if "run" in shown_columns else [])}
        for name, parts in stands_for.items():
            present = [part for part in parts if part in self.rows]
            if name in told and count(self.rows, [name, *present]) == count(self.rows, [name]):
                told |= set(present)
            elif name in self.rows and count(self.rows, [name, *present]) == count(self.rows, present):
                told |= {name}
        return [name for name in self.keys if name not in told and count(self.rows, [name]) > 1]
