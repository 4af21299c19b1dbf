"""How a sweep is drawn: one of its varied keys gives the lines, and the others give the panels."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from steadybench.records.varied import varied_keys

Point = Mapping[str, str]  # each varied key's value
_KEY = r"[A-Za-z_][\w.]*"
_NOT_WORDS = ("true", "false", "null", "none", "")  # alone, these would not say what they are the value of


@dataclass(frozen=True)
class Seat:
    """Where one checkpoint of a sweep is drawn."""

    line: str  # such as `gqa` or `dim=256`
    panel: str  # such as `dim=256 num_blocks=4`; empty if the sweep needs only one
    row: str  # the part of `panel` that a row of panels shares


def natural(name: str) -> list[Any]:
    """A sort key that puts `run2` before `run10`."""
    return [(len(part), part) if part.isdigit() else (0, part) for part in re.split(r"([0-9]+)", name)]


def point_of(name: str, cells: Mapping[Any, Any]) -> Point:
    """Empty unless the checkpoint is of a sweep. Its name goes first, as not every table has the keys' columns."""
    if re.match(f"{_KEY}=", name):
        return dict(part.split("=", 1) for part in re.split(f" (?={_KEY}=)", name))
    return {key: _spelled(cells.get(key)) for key in varied_keys(cells)}


def _spelled(value: Any) -> str:
    return "" if pd.isna(value) else f"{value:.12g}" if isinstance(value, float) else str(value)


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def _is_word(text: str) -> bool:
    return not _is_number(text) and text.lower() not in _NOT_WORDS


class Sweep:
    """`points` are by checkpoint, in the config's order, and all have the same keys."""

    def __init__(self, points: Mapping[str, Point]) -> None:
        self._points = points
        keys = list(next(iter(points.values())))
        self._values = {key: list(dict.fromkeys(point[key] for point in points.values())) for key in keys}
        varied = [key for key in keys if len(self._values[key]) > 1] or keys
        lead = next((key for key in varied if any(map(_is_word, self._values[key]))), varied[0])
        self._line_keys = [key for key in varied if key == lead or self._together(lead, key)]
        self._panel_keys = [key for key in keys if key not in self._line_keys]
        self.is_numeric = not any(map(_is_word, self._values[lead]))

    def _together(self, first: str, second: str) -> bool:
        """Keys that are crossed make at least as many pairs as they have values, even with a few missing."""
        pairs = {(point[first], point[second]) for point in self._points.values()}
        return len(pairs) < len(self._values[first]) + len(self._values[second])

    def _rank(self, name: str, keys: Sequence[str], by_config: bool) -> list[Any]:
        def rank(key: str, value: str) -> tuple[int, Any]:
            if _is_number(value):
                return 0, float(value)
            return 1, self._values[key].index(value) if by_config else natural(value)

        return [rank(key, self._points[name][key]) for key in keys]

    def _seat(self, name: str) -> Seat:
        point = self._points[name]

        def text(keys: Sequence[str]) -> str:
            return " ".join(f"{key}={point[key]}" for key in keys)

        first = point[self._line_keys[0]]
        line = first if len(self._line_keys) == 1 and _is_word(first) else text(self._line_keys)
        varied = [key for key in self._panel_keys if len(self._values[key]) > 1]
        row = [key for key in varied if not self._together(key, varied[-1])]
        return Seat(line, text(self._panel_keys), text(row))

    def seats(self) -> dict[str, Seat]:
        """Panel by panel. Numbers rise, and words keep the config's order."""
        keys = [*self._panel_keys, *self._line_keys]
        return {
            name: self._seat(name) for name in sorted(self._points, key=lambda n: self._rank(n, keys, True))
        }

    def lines(self) -> list[str]:
        """In an order that does not depend on that of a table's rows, to give them colours by."""
        names = sorted(self._points, key=lambda name: self._rank(name, self._line_keys, False))
        return list(dict.fromkeys(self._seat(name).line for name in names))
