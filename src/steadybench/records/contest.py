"""The cells that mark rows as variants: ways to do the same work. Those of one shape make a contest."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

Item = TypeVar("Item")
Cells = Mapping[str, Any]
Contest = tuple[str, str]

FAMILY, SHAPE, VARIANT, BASELINE, STANDING = "variant_of", "shape", "variant", "speedup_over", "standing"
SPEEDUPS = ("speedup", "speedup_low", "speedup_high")
COLUMNS = (FAMILY, SHAPE, VARIANT, STANDING, *SPEEDUPS, BASELINE)
BEST, TIED, SLOWER, DOUBTFUL, REFERENCE = "best", "tied", "slower", "doubtful", "reference"
KIND = "variants"  # of their `Pacing`


def contest_of(cells: Cells) -> Contest | None:
    is_variant = all(isinstance(cells.get(name), str) and cells[name] for name in (FAMILY, BASELINE))
    return (cells[FAMILY], cells[SHAPE]) if is_variant else None


def by_contest(items: Iterable[Item], cells_of: Callable[[Item], Cells]) -> dict[Contest, list[Item]]:
    """In order, and without the items that are no variants."""
    found = defaultdict(list)
    for item in items:
        if contest := contest_of(cells_of(item)):
            found[contest].append(item)
    return dict(found)
