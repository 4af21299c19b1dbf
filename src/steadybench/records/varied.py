"""The column that names the keys which a sweep varies. Each of those has a column of its own."""

from collections.abc import Iterable, Mapping
from typing import Any

VARIED = "varied"


def keys_in(column: Iterable[Any]) -> list[str]:
    """All that these cells name, in order. An empty cell may be None or NaN."""
    return list(
        dict.fromkeys(key for cell in column if isinstance(cell, str) for key in cell.split(",") if key)
    )


def varied_keys(cells: Mapping[str, Any]) -> list[str]:
    """Of one row; none if it is not of a sweep."""
    return keys_in([cells.get(VARIED)])
