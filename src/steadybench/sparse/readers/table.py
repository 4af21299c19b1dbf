"""Reads a table in text, a point a line: XYZ, PTS, CSV and the like, with or without a header."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from steadybench.sparse.readers.rows import AdvisedError, lines_of

STRINGS_ARE_CODE = True  # so none is left out of a key as a message
MAX_TITLE_LINES = 1000
MIN_NUMBERED_ROWS = 8
AXIS_NAMES = (
    ("x", "y", "z"),
    ("points0", "points1", "points2"),  # ParaView
    ("easting|east|e", "northing|north|n", "elevation|elev|height|altitude|alt|z|h"),
    ("longitude|long|lon|lng", "latitude|lat", "elevation|elev|height|altitude|alt|z|h"),
)
_is_comment = re.compile(r"\s*(#(?![A-Z/0]+[!?]|N/A)|//|%)").match  # not a spreadsheet's #DIV/0!
_BLANKS = ("", "na", "n/a", "null", "#n/a")
_NAME_THEM = "Name the columns x, y and z in a first line"

Lines = Iterator[tuple[int, str]]


def read_table(file: BinaryIO, max_points: int) -> np.ndarray:
    lines = ((number, line) for number, line in enumerate(lines_of(file), 1) if line.strip(",; \t\n\x1a\xa0"))
    titles: list[str] = []
    for first in itertools.islice(lines, MAX_TITLE_LINES):
        separator = _separator(first[1])
        cells = _cells(first[1], separator)
        if not _is_comment(first[1]) and _are_values(cells) and not _are_labels(cells, titles):
            break
        titles.append(first[1])
    else:
        raise ValueError("has no line with the three numbers of a point")
    axes = _named_axes(titles, separator, cells)
    rows = _positions(itertools.chain([first], lines), separator, len(cells), axes or [0, 1, 2], titles)
    points = np.fromiter(itertools.islice(rows, max_points + 2), dtype=(np.float64, 3))
    if axes is None and len(cells) > 3 and _is_numbered(points):
        raise AdvisedError(f"its first column counts the lines, so it may not be x. {_NAME_THEM}")
    # Without its index, pandas' header is 0,1,2, and the floats below it have decimal points.
    is_header = (
        first[1].strip() == ",".join(map(str, range(len(cells)))) and not titles and (points % 1).any()
    )
    points = points[1:] if is_header else points
    if len(points) > max_points:
        raise ValueError(f"has too many points: the limit is {max_points:,}")
    return points


def _separator(line: str) -> str | None:
    """None for spaces. A comma that is not the separator is a decimal one."""
    if ";" in line or "|" in line:
        return ";" if ";" in line else "|"
    words = line.split()
    if "," in line and (
        len(words) < 3 or any("," in (word[0], word[-1]) or word.count(",") > 1 for word in words)
    ):
        return ","
    return "\t" if "\t" in line and " " not in line.strip() and "\t\t" not in line else None


def _cells(line: str, separator: str | None) -> list[str]:
    if '"' not in line:
        return line.split(separator)
    try:
        return next(csv.reader([line.strip()], delimiter=separator or " ", skipinitialspace=True))
    except csv.Error:
        return [line]


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        if cell.strip().lower() in _BLANKS:
            return np.nan
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))


def _is_number(cell: str) -> bool:
    try:
        return bool(cell.strip()) and _number(cell) is not None
    except ValueError:
        return False


def _are_values(cells: list[str]) -> bool:
    count = sum(map(_is_number, cells))
    return count >= 3 or 2 * count > len(cells) > 2


def _are_labels(cells: list[str], titles: list[str]) -> bool:
    """As pandas names columns that have no names, beside its index."""
    return not titles and [cell.strip() for cell in cells] == ["", *map(str, range(len(cells) - 1))]


def _named_axes(titles: list[str], separator: str | None, cells: list[str]) -> list[int] | None:
    """None if there is no header."""
    for title in reversed(titles):
        text = re.sub(r"\[.*?\]|\(.*?\)", "", title.lstrip(" #/%"))  # without units
        for own in (separator, _separator(text)):
            names = [re.sub(r"_m$|[\W_]", "", name.strip().lower()) for name in _cells(text, own)]
            if names[:4] == ["", "0", "1", "2"]:
                return [1, 2, 3]
            for patterns in AXIS_NAMES if _filled(names) <= len(cells) <= len(names) + 1 else ():
                places = [
                    [at for at, name in enumerate(names) if re.fullmatch(axis, name)] for axis in patterns
                ]
                if all(places):
                    # R writes no name above its row labels.
                    return [found[0] + (_filled(cells) > len(names)) for found in places]
    header = titles[-1].strip() if titles else "#"
    if len(_cells(header, separator)) == len(cells) and _filled(cells) > 3 and not _is_comment(header):
        raise AdvisedError(
            f"its header {header[:80]!r} does not say which columns are the axes. {_NAME_THEM}"
        )
    return None


def _filled(cells: list[str]) -> int:
    """How many there are, without blank ones at the end."""
    return max((at for at, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _positions(
    lines: Lines, separator: str | None, width: int, axes: list[int], titles: list[str]
) -> Iterator[tuple[float, float, float]]:
    # PTS puts the number of points before each scan.
    owed = int(titles[0]) if len(titles) == 1 and titles[0].strip().isdecimal() else None
    x, y, z = axes
    for number, line in lines:
        cells = _cells(line, separator)
        try:
            position = _number(cells[x]), _number(cells[y]), _number(cells[z])
            if len(cells) != width and not (separator and _filled(cells) <= width <= len(cells) + 1):
                raise IndexError
        except (ValueError, IndexError):
            if owed == 0 and line.strip().isdecimal():
                owed = int(line)
            elif not (_is_comment(line) or line in titles[-1:]):
                raise AdvisedError(
                    f"line {number:,} is {line.strip()[:60]!r}, not {width} values with numbers for x, y and z. "
                    "Correct or remove it"
                ) from None
            continue
        owed = None if owed is None else owed - 1
        yield position
    if owed is not None and owed > 0:
        raise ValueError(f"is truncated: it lacks {owed:,} of the points that it declares")


def _is_numbered(points: np.ndarray) -> bool:
    counts_up = len(points) >= MIN_NUMBERED_ROWS and (np.diff(points[:, 0]) == 1).all()
    return bool(counts_up and np.ptp(points[:, 1:], axis=0).all())
