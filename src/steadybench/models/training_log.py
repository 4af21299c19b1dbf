"""The last validation loss of a `training_log.csv`, also after a spreadsheet has saved it."""

from __future__ import annotations

import csv
import math
import re
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.files.text import read_text

MAX_LOG_BYTES = 200_000_000  # about two million evaluations
_COLUMN = "valloss"  # with case, spaces and punctuation removed
_NO_VALUE = frozenset({"", "-", "na", "n/a", "#n/a", "none", "null"})


def last_val_loss(path: Path) -> float | None:
    """None if no row has one. A log that cannot be understood is a BenchmarkError."""
    lines = read_text(path, MAX_LOG_BYTES).split("\n")
    if not any(map(str.strip, lines)):
        return None
    try:
        header_at, delimiter, header = _header(path, lines)
        for number in range(len(lines) - 1, header_at, -1):
            cells = _cells(lines[number], delimiter)
            if any(cells[len(header) :]):
                raise BenchmarkError(
                    f"{path}, line {number + 1}: it has more cells than the header. "
                    "Save it with decimal points, or with semicolons between cells."
                )
            # A trainer that is still running, or was killed, may have written half of its last number.
            unfinished = number == len(lines) - 1 and len(cells) < len(header)
            cell = dict(zip(header, cells, strict=False)).get(_COLUMN, "")
            if not unfinished and cell.lower() not in _NO_VALUE and _name(cell) != _COLUMN:
                return _loss(path, number + 1, cell)
    except csv.Error as error:
        raise BenchmarkError(f"{path}: not valid CSV ({error}). Save it again as CSV.") from error
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _name(cell: str) -> str:
    return re.sub(r"[\s_-]", "", cell.lower())


def _header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines):
        if _COLUMN in _name(line):
            fits = [(mark, [_name(cell) for cell in _cells(line, mark)]) for mark in ";\t,|"]
            delimiter, names = max(fits, key=lambda fit: (_COLUMN in fit[1], len(fit[1])))
            if _COLUMN in names:
                return number, delimiter, names
    raise BenchmarkError(f"{path}: it has no `val_loss` column. Add that header to get a loss.")


def _loss(path: Path, line: int, cell: str) -> float:
    try:
        loss = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        raise BenchmarkError(
            f"{path}, line {line}: `val_loss` is {cell!r:.40}, which is not a number. Correct or empty that cell."
        ) from None
    if not math.isfinite(loss):
        raise BenchmarkError(f"{path}, line {line}: the last `val_loss` is {cell}, so the run has no loss.")
    return loss
