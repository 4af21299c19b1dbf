"""Panels with a row for each model, for plots that compare them at one point."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steadybench.report import facets, flagged, style
from steadybench.report.lineup import Lineup


def panels(
    lineup: Lineup, rows: pd.DataFrame, count: int, row_inches: float = facets.ROW_INCHES
) -> tuple[Figure, list[Axes], list[str]]:
    """Also returns the `name`s of `rows`, top down. A rule sets a sweep's groups apart."""
    entries = rows.drop_duplicates("name")
    figure, every = facets.listed_panels(list(entries["name"]), count, row_inches)
    groups = np.array([member.group if member.is_swept else -1 for member in lineup.of(entries)])
    for axes in every:
        axes.grid(axis="y", color="0.93")
        for last in np.flatnonzero(groups[:-1] != groups[1:]):
            axes.axhline(last + 0.5, color="0.45", linewidth=0.7)
    return figure, every, list(entries["name"])


def draw_marks(
    axes: Axes,
    lineup: Lineup,
    rows: pd.DataFrame,
    names: Sequence[str],
    x: str,
    rate: bool,
    texts: Sequence[str],
    marker: str = "o",
    down: float = 0,
) -> None:
    """A mark in its model's colour for each row, with its bar and its text, moved `down` by so many points."""
    bars, place = style.error_bars(rows, rows[x], rate), facets.shifted(axes, down=down)
    for at, (name, value, colour) in enumerate(zip(rows["name"], rows[x], lineup.colours(rows), strict=True)):
        look, y = {"color": colour, "marker": marker, **place}, names.index(name)
        drawn = axes.errorbar([value], [y], xerr=bars[:, [at]], ms=5, elinewidth=0.9, ls="none", **look)
        drawn.lines[0].set_label(name)
        flagged.hollow_marks(axes, rows.iloc[[at]], [value], [y], look, 5)
        end = min(value + np.nan_to_num(bars[1, at]), rows[x].max() * 1.1)
        note = axes.annotate(
            texts[at],
            (end, y),
            (6, -down),
            textcoords="offset points",
            va="center",
            size="small",
            color="0.25",
        )
        note.set(in_layout=False, bbox={"facecolor": "white", "edgecolor": "none", "pad": 0.3, "alpha": 0.8})


def scale(axes: Axes, rows: pd.DataFrame, x: str, rate: bool, room: float) -> None:
    """To hold `rows`, and to their right `room` times as much for the texts."""
    low, high = facets.log_limits(rows[x], style.error_bars(rows, rows[x], rate))
    axes.set_xlim(low, high * (high / low) ** room)
    style.log_axis(axes, "x")
