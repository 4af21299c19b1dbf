"""How every plot shows a point that has a flag: its mark or bar is hollow, and the caption names the flags."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

HOLLOW = "white"
EDGE_POINTS = 1.1


def _flags(rows: pd.DataFrame) -> list[list[str]]:
    cells = rows["flags"] if "flags" in rows else [""] * len(rows)
    return [cell.split() if isinstance(cell, str) else [] for cell in cells]


def mask(rows: pd.DataFrame) -> np.ndarray:
    return np.array([bool(flags) for flags in _flags(rows)], bool)


def hollow_marks(
    axes: Axes, rows: pd.DataFrame, x: Any, y: Any, look: Mapping[str, Any], size: float, zorder: float = 4
) -> None:
    """Covers the marks of those `rows` that are flagged. `x` and `y` have a value for each row."""
    if (chosen := mask(rows)).any():
        at = (np.asarray(values, float)[chosen] for values in (x, y))
        own = {"color": look["color"], "marker": look["marker"], "linestyle": "none"}
        own |= {"transform": look["transform"]} if "transform" in look else {}
        axes.plot(*at, markersize=size, mfc=HOLLOW, mew=EDGE_POINTS, zorder=zorder, **own)


def hollow_bars(bars: Iterable[Patch], rows: pd.DataFrame) -> None:
    for bar, is_flagged in zip(bars, mask(rows), strict=True):
        if is_flagged:
            bar.set(edgecolor=bar.get_facecolor(), facecolor=HOLLOW, linewidth=1.5 * EDGE_POINTS)


def remark(rows: pd.DataFrame) -> str:
    """For the caption of a plot that draws `rows`."""
    names = sorted({flag for flags in _flags(rows) for flag in flags})
    return f"Hollow: flagged {', '.join(names)}." if names else ""
