"""A table as it is shown: a row's name first, then its figures, then all else."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from numbers import Real
from typing import Any

import pandas as pd

from steadybench.files.terminal import visible
from steadybench.report.page.guides import FLAGS, STATUSES, Guide
from steadybench.report.units import figure

_PLACE = ("device", "hardware", "results")
NO_MEANING = "The case or the suite that reported it gives no meaning."
_NAME_MEANING = "The row's name: the values of these columns, which tell it from the other rows."


@dataclass(frozen=True)
class Column:
    name: str
    meaning: str
    texts: list[str]
    values: list[float | None] | None = None  # unrounded, if it holds numbers
    detail: bool = False


@dataclass(frozen=True)
class Grid:
    columns: list[Column]
    terms: dict[str, str]  # the statuses and flags that occur in it

    @property
    def size(self) -> int:
        return len(self.columns[0].texts) if self.columns else 0


def _text(value: Any) -> str:
    if isinstance(value, Real) and not isinstance(value, bool):
        return figure(float(value))
    return "" if value is None or value is pd.NA else visible(str(value))


def _exact(value: Any) -> str:
    """A parameter names its point, so it is not rounded."""
    is_fraction = isinstance(value, float) and math.isfinite(value) and not value.is_integer()
    return repr(value) if is_fraction else _text(value)


def _column(name: str, cells: "pd.Series[Any]", guide: Guide, is_parameter: bool) -> Column:
    given = cells.tolist()
    texts = list(map(_exact if is_parameter or name.startswith("param_") else _text, given))
    values = None
    if cells.dtype.kind in "iuf":
        values = [float(value) if text else None for value, text in zip(given, texts, strict=True)]
    return Column(visible(name), guide.meaning(name) or NO_MEANING, texts, values, guide.is_detail(name))


def _naming(columns: dict[str, Column], declared: Sequence[str]) -> list[str]:
    """Those of `declared` that vary, then whatever else it takes to tell the rows apart."""

    def distinct(names: Iterable[str]) -> int:
        return len(set(zip(*(columns[name].texts for name in names), strict=True)))

    def varies(name: str) -> bool:
        texts = set(columns[name].texts)
        return len(texts - {""} if name in _PLACE else texts) > 1

    declared = [name for name in dict.fromkeys(declared) if name in columns]
    chosen = list(filter(varies, declared))
    if declared and not any(columns[name].values is None for name in chosen):
        chosen = list(dict.fromkeys([declared[0], *chosen]))  # numbers alone name nothing
    before = list(columns)[: list(columns).index("status")] if "status" in columns else list(columns)[:1]
    whole = (
        name for name in before if all(value % 1 == 0 for value in filter(None, columns[name].values or ()))
    )
    for name in (name for name in (*_PLACE, *whole) if name in columns):
        if varies(name) and distinct([*chosen, name]) > distinct(chosen):
            chosen.append(name)
    return chosen or list(columns)[:1]


def _joined(parts: Sequence[Column]) -> Column:
    """One column can stay in view on a phone, where several would fill it."""
    words = (
        [f"{part.name}\N{NO-BREAK SPACE}{text}" if text and part.values else text for text in part.texts]
        for part in parts
    )
    texts = [", ".join(filter(None, row)) for row in zip(*words, strict=True)]
    return Column(", ".join(part.name for part in parts), _NAME_MEANING, texts)


def _terms(columns: dict[str, Column]) -> dict[str, str]:
    texts = (text for name in ("status", "flags") if name in columns for text in set(columns[name].texts))
    words = {word for text in texts for word in text.split()}
    return {word: meaning for word, meaning in (STATUSES | FLAGS).items() if word in words}


def grid(table: pd.DataFrame, guide: Guide | None = None) -> Grid:
    """Without the columns that are empty in every row."""
    guide = guide or Guide("")
    every = {
        str(name): _column(str(name), table[name], guide, name in guide.naming) for name in table.columns
    }
    columns = {name: column for name, column in every.items() if any(column.texts)}
    if not columns:
        return Grid([], {})
    naming = _naming(columns, guide.naming or ("case", "mode", "params"))
    first = columns[naming[0]] if len(naming) == 1 else _joined([columns[name] for name in naming])
    has_others = "status" in columns and set(columns["status"].texts) != {"ok"}
    wanted = [*["status"] * has_others, *guide.figures, "flags"]
    leading = [name for pattern in wanted for name in columns if fnmatchcase(name, pattern)]
    order = dict.fromkeys([*leading, *sorted(columns, key=lambda name: name == "note")])
    rest = [columns[name] for name in order if columns[name] is not first]
    return Grid([Column(first.name, first.meaning, first.texts, first.values), *rest], _terms(columns))
