"""CSV files in which text stays text, counts stay integers, and a value not measured is empty."""

import csv
import io
import json
import math
import numbers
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


def write_csv(path: Path, rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(cell, columns))
    writer.writerows([cell(row.get(column)) for column in columns] for row in rows)
    write_atomically(path, text.getvalue())


def write_table(path: Path, table: "pd.DataFrame") -> None:
    write_csv(path, table.astype(object).where(table.notna(), None).to_dict("records"), list(table.columns))


def as_typed(text: Any) -> Any:
    return text[1:] if isinstance(text, str) and text.startswith("'") and _needs_apostrophe(text) else text


def read_table(path: Path) -> "pd.DataFrame":
    """The inverse of `write_csv`. An empty cell is NaN, or "" in a text column."""
    import pandas as pd

    table = pd.read_csv(
        path, dtype=dict.fromkeys(TEXT_COLUMNS, str), keep_default_na=False, na_values=[""], low_memory=False
    )
    for column in table.columns:
        if column in TEXT_COLUMNS:
            table[column] = table[column].fillna("").map(as_typed).astype(str)
        elif not pd.api.types.is_numeric_dtype(table[column]):
            table[column] = table[column].map(as_typed)
    return table
