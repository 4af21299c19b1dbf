"""CSV files in which text stays text, counts stay integers, and a value not measured is empty."""

import io
import json
import math
import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from steadybench.files.atomic import write_atomically

if TYPE_CHECKING:
    import pandas as pd

# A spreadsheet runs a cell that starts like this as a formula, unless an apostrophe comes first.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# Never read as numbers or as missing, even for a checkpoint named `007` or `NA`.
TEXT_COLUMNS = (
    *("case", "device", "hardware", "host", "results", "status", "note", "flags", "params"),
    *("checkpoint", "baseline", "relative_to", "run", "group", "layout", "package", "file"),
)
# In any other column, text that would be read as a number or a truth value is told from one by its quotes.
_LIKE_A_VALUE = re.compile(r"[\s.+-]*\d[\d\s.e+-]*|\s*[+-]?(inf|infinity|nan|true|false)\s*", re.IGNORECASE)
_NEEDS_QUOTES = re.compile('[,"\r\n]')
_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')
_MARK = "\ufdd0"  # a noncharacter, which carries such text, and NUL, through pandas


def _needs_apostrophe(text: str) -> bool:
    return text.lstrip("'").startswith(_FORMULA_STARTS)


def cell(value: Any) -> str:
    if isinstance(value, str):
        return f"'{value}" if _needs_apostrophe(value) else value
    if value is None:
        return ""
    if isinstance(value, numbers.Integral):
        return str(value)
    if isinstance(value, numbers.Real):
        return f"{value:.12g}" if math.isfinite(value) else ""
    if isinstance(value, Mapping | list | tuple):
        return json.dumps(value)
    return cell(str(value))


def _field(value: Any) -> str:
    """The csv module cannot quote one cell and not the next."""
    text = cell(value)
    if isinstance(value, int | float):
        return text
    if _NEEDS_QUOTES.search(text) or (isinstance(value, str) and _LIKE_A_VALUE.fullmatch(text)):
        return '"' + text.replace('"', '""') + '"'
    return text


def _csv_text(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> str:
    lines = [map(_field, columns), *([_field(row.get(column)) for column in columns] for row in rows)]
    return "".join((",".join(line) or '""') + "\r\n" for line in lines)


def write_csv(path: Path, rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> None:
    write_atomically(path, _csv_text(rows, columns))


def table_text(table: "pd.DataFrame") -> str:
    return _csv_text(table.astype(object).where(table.notna(), None).to_dict("records"), list(table.columns))


def write_table(path: Path, table: "pd.DataFrame") -> None:
    write_atomically(path, table_text(table))


def as_typed(text: Any) -> Any:
    return text[1:] if isinstance(text, str) and text.startswith("'") and _needs_apostrophe(text) else text


def _marked(text: str) -> str:
    def mark(found: re.Match[str]) -> str:
        return f'"{_MARK}t{found[0][1:]}' if _LIKE_A_VALUE.fullmatch(found[0][1:-1]) else found[0]

    text = text.replace(_MARK, f"{_MARK}m").replace("\0", f"{_MARK}0")
    # Where another program has quoted the headings, its quotes say nothing of a cell.
    return text if text.startswith('"') else _QUOTED.sub(mark, text)


def _unmarked(text: Any) -> Any:
    if isinstance(text, str) and _MARK in text:
        text = text.replace(f"{_MARK}t", "").replace(f"{_MARK}0", "\0").replace(f"{_MARK}m", _MARK)
    return as_typed(text)


def read_table(path: Path) -> "pd.DataFrame":
    """The inverse of `write_csv`. An empty cell is NaN, or "" in a text column."""
    import pandas as pd

    source: Any = path  # pandas also takes an open or a compressed file
    if isinstance(path, str | Path) and str(path).endswith(".csv"):
        source = io.BytesIO(_marked(Path(path).expanduser().read_bytes().decode("utf-8-sig")).encode())
    table = pd.read_csv(
        source,
        dtype=dict.fromkeys(TEXT_COLUMNS, str),
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
    )
    for column in table.columns:
        if column in TEXT_COLUMNS:
            table[column] = table[column].fillna("").map(_unmarked).astype(str)
        elif not pd.api.types.is_numeric_dtype(table[column]):
            table[column] = table[column].map(_unmarked)
    return table.rename(columns=_unmarked)
