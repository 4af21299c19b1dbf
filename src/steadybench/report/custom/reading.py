"""Any CSV as a frame in which a column holds either numbers, or text with "" for none."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from steadybench.errors import BenchmarkError
from steadybench.files.terminal import shown
from steadybench.files.text import read_text
from steadybench.report.tables import TEXT_COLUMNS, as_typed, read_table

MAX_BYTES = 200_000_000
_OURS = {b"device", b"status", b"note"}
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "-")
_NAMES = set(TEXT_COLUMNS) - {"params"}  # elsewhere, that is a count


def _lines(path: Path) -> tuple[list[list[str]], str]:
    """(the headings and the rows, the delimiter)."""
    text = read_text(path, MAX_BYTES)
    first = re.sub(r'"[^"]*"', "", text.lstrip().partition("\n")[0])
    delimiter = max(",;\t|", key=first.count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    lines: list[list[str]] = []
    try:
        for cells in reader:
            if not any(cells := [cell.strip() for cell in cells]):
                continue
            count = len(lines[0] if lines else cells)
            if any(cells[count:]):
                raise csv.Error(f"{len(cells)} cells, but {count} heading{'s' * (count != 1)}")
            lines.append([*cells, *[""] * count][:count])
    except csv.Error as error:
        raise BenchmarkError(
            f"{path}, line {reader.line_num}: {error}. The first line must hold the headings, and a cell "
            f"with a {delimiter!r} in it needs quotes."
        ) from error
    return lines, delimiter


def _typed(name: str, cells: "pd.Series[str]", delimiter: str) -> pd.Series:
    given = cells.mask(cells.str.lower().isin(_MISSING))
    has_commas = delimiter == ";" and not given.str.contains(".", regex=False).any()
    for group, point in (",.", ".,", " ,", " ."):  # only both together say which is which
        spaced = given.str.replace("[\u00a0\u202f]", " ", regex=True)
        grouped = rf"-?\d{{1,3}}(?:[{group}]\d{{3}})"
        is_sure = spaced.str.fullmatch(rf"{grouped}+[{point}]\d+").any()
        if is_sure and spaced.dropna().str.fullmatch(rf"{grouped}*(?:[{point}]\d+)?").all():
            given, has_commas = spaced.str.replace(group, ""), point == ","
    if has_commas:
        given = given.str.replace(",", ".")
    if name not in _NAMES and not given.str.match(r"0\d").any():
        with suppress(ValueError):
            return pd.to_numeric(given.astype(object))
    return cells.map(as_typed)


def _foreign(path: Path) -> pd.DataFrame:
    lines, delimiter = _lines(path)
    if not lines:
        raise BenchmarkError(f"{path}: the file is empty. It needs a line of headings, and rows.")
    if 2 * sum(map(bool, lines[0])) < max(sum(map(bool, line)) for line in lines[:10]):
        raise BenchmarkError(f"{path}: most columns have no heading. Remove any lines above the headings.")
    names = [name or f"column_{number}" for number, name in enumerate(lines[0], 1)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise BenchmarkError(f"{path}: two columns have the heading {shown(twice[0])}. Rename one.")
    cells = pd.DataFrame(lines[1:], columns=names, dtype=str)
    cells = cells.loc[:, [bool(heading) for heading in lines[0]] | (cells != "").any().to_numpy()]
    return pd.DataFrame({name: _typed(name, cells[name], delimiter) for name in cells})


def _own(path: Path) -> pd.DataFrame | None:
    """Only `read_table` knows which of our cells are text that looks like a number."""
    with suppress(OSError, ValueError), path.open("rb") as file:
        if path.suffix == ".csv" and set(file.readline(100_000).strip().split(b",")) >= _OURS:
            table = read_table(path)
            return table if isinstance(table.index, pd.RangeIndex) else None  # else a row is too long
    return None


def read_any(path: Path) -> pd.DataFrame:
    table = _own(path)
    table = _foreign(path) if table is None else table
    if table.empty:
        raise BenchmarkError(f"{path}: the table has no rows.")

    def tidy(column: pd.Series) -> pd.Series:
        if column.dtype.kind in "iuf":
            return column.where(np.isfinite(column))
        return column.astype(object).fillna("").astype(str)

    return pd.DataFrame({name: tidy(table[name]) for name in table})
