"""Layouts that stay legible for one subject and for dozens."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from steadybench.report import flagged, style

MIN_AXIS_RATIO = 2.0  # an axis zoomed in further makes noise look like a finding
ROW_INCHES = 0.22
DODGE_POINTS = 3.0  # between lines, so that their bars do not hide each other
MAX_DODGE_POINTS = 17.0  # for all lines together, so that none leaves the panel
TITLE_CHARS = 60
SHORT_LABEL_CHARS = 26  # a longer name has no room at the end of its line
MAX_LEGEND_COLUMNS = 4
END_LABEL_SHARE = 0.066  # of a panel's height: one line of text


def set_title(axes: Axes, *lines: str) -> None:
    axes.set_title("\n".join(textwrap.fill(line, TITLE_CHARS) for line in lines if line), fontsize="medium")


def draw_lines(
    axes: Axes, rows: pd.DataFrame, looks: dict[str, Any], x: str, y: str, rate: bool, dodge: bool = True
) -> dict[str, Line2D]:
    """One for each value of the column `line` that is in `looks`, labelled with its rows' `name` if they have one."""
    lines, handles = dict(iter(rows.sort_values(x).groupby("line"))), {}
    step = min(DODGE_POINTS, MAX_DODGE_POINTS / max(len(looks), 1)) * dodge
    for number, (name, look) in enumerate(looks.items()):
        if (line := lines.get(name)) is not None:
            place = shifted(axes, right=step * (number - (len(looks) - 1) / 2)) if step else {}
            bars, label = (
                style.error_bars(line, line[y], rate),
                line["name"].iloc[0] if "name" in line else name,
            )
            flagged.hollow_marks(axes, line, line[x], line[y], look | place, 5)
            axes.errorbar(
                line[x], line[y], bars, fmt="none", ecolor=look["color"], alpha=0.55, capsize=2, **place
            )
            (handles[name],) = axes.plot(line[x], line[y], ms=4.5, zorder=3, label=label, **look, **place)
    axes.update_datalim(rows[[x, y]].to_numpy(float))  # shifted lines do not count by themselves
    return handles


def shifted(axes: Axes, right: float = 0, down: float = 0) -> dict[str, Any]:
    """Keywords that move an artist by so many points, and leave its data true."""
    return {
        "transform": axes.transData + ScaledTranslation(right / 72, -down / 72, axes.figure.dpi_scale_trans)
    }


def log_scales(axes: Axes, rows: pd.DataFrame, x: str, y: str, bars: np.ndarray | None = None) -> None:
    """Two logarithmic axes that hold `rows`. Give each panel the rows of all, so that they share a scale."""
    axes.set(xlim=log_limits(rows[x]), ylim=log_limits(rows[y], bars))
    style.log_axis(axes, "x", rows[x])
    style.log_axis(axes, "y")


def legend_below(axes: Axes, handles: dict[str, Line2D]) -> None:
    names = style.labels(handles)
    grid = axes.get_subplotspec()
    inches = axes.figure.bbox.width / axes.figure.dpi / (grid.get_gridspec().ncols if grid else 1)
    columns = int(np.clip(0.9 * inches / (0.6 + 0.07 * max(map(len, names))), 1, MAX_LEGEND_COLUMNS))
    # The pad is in font sizes, so it clears the axis's label whatever the panel's height.
    place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 4}
    axes.legend(list(handles.values()), names, ncols=columns, frameon=False, fontsize="small", **place)


def label_ends(axes: Axes, labels: Sequence[tuple[float, str, str]], size: str = "medium") -> None:
    """Each (y, text, colour) to the right of a logarithmic panel, moved just enough to clear the others."""
    ordered = sorted(labels)
    bottom, top = np.log(axes.get_ylim())
    wanted = (np.log([y for y, _, _ in ordered]) - bottom) / (top - bottom)
    gaps = END_LABEL_SHARE * np.arange(len(ordered))
    pushed_up = np.maximum.accumulate(wanted - gaps)
    pushed_down = np.minimum.accumulate((wanted - gaps)[::-1])[::-1]
    heights = np.clip((pushed_up + pushed_down) / 2, 0, 1 - gaps.max(initial=0)) + gaps
    for height, (_, text, colour) in zip(heights, ordered, strict=True):
        axes.text(
            1.015, height, text, color=colour, size=size, weight="bold", va="center", transform=axes.transAxes
        )


def log_limits(values: Any, bars: np.ndarray | None = None) -> tuple[float, float]:
    """Room for `values` and, within reason, their bars: one wild interval must not flatten every curve."""
    values = np.asarray(values, float)
    low, high = np.nanmin(values), np.nanmax(values)
    if bars is not None:
        ends = np.concatenate([values, values - bars[0], values + bars[1]])
        low, high = max(np.nanmin(ends), low / 2), min(np.nanmax(ends), high * 2)
    margin = max((high / low) ** 0.05, (MIN_AXIS_RATIO * low / high) ** 0.5)
    return float(low / margin), float(high * margin)


def listed_panels(
    names: Sequence[str], count: int, row_inches: float = ROW_INCHES
) -> tuple[Figure, list[Axes]]:
    """Panels side by side that share one list of `names` down their left edge, the first on top."""
    labels = style.labels(names)
    label_inches = 0.075 * max(map(len, labels))
    size = ((3.6 if count > 1 else 5.0) + label_inches / count, 1.7 + row_inches * len(names))
    figure, panels = style.panels(count, columns=count, inches=size)
    for axes in panels:
        axes.set_yticks(range(len(names)), labels if axes is panels[0] else [""] * len(names))
        axes.set_ylim(len(names) - 0.4, -0.6)
    return figure, panels
