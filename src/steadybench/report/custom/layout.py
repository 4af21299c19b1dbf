"""The panels, scales and legend of a figure that is as wide as a paper's column, or its page."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from steadybench.report import facets, style
from steadybench.report.custom import paper
from steadybench.report.custom.headings import is_ratio
from steadybench.report.custom.keys import is_whole

COLUMN_INCHES, PAGE_INCHES = 3.4, 7.0
MIN_PANEL_INCHES = 1.45
AXIS_INCHES = 0.5  # for a scale's numbers and its label
NAME_INCHES, MARK_INCHES = 0.15, 0.085  # down a list of names: for each name, and for each mark beside it
GROUP_SHARE = 0.8  # of the room for one name

Look = dict[str, Any]


def panels_for(
    count: int, in_a_row: int, asked_inches: float | None, names: Sequence[str], marks_each: int
) -> tuple[Figure, list[Axes], float, bool]:
    """(the figure, its panels, each one's width, whether `names` run down the side for want of room below).

    Panels that need several rows get `in_a_row` in each, if that is above 1 and they fit.
    """
    name_inches = max((paper.inches(name, paper.SMALL_POINTS) for name in names), default=0)
    width = asked_inches or (
        COLUMN_INCHES if count == 1 and name_inches < 0.6 * COLUMN_INCHES else PAGE_INCHES
    )

    def divided(margin: float) -> tuple[int, int, float]:
        most = max(1, int((width - margin) / MIN_PANEL_INCHES))
        rows = math.ceil(count / (in_a_row if 1 < in_a_row <= most < count else most))
        columns = math.ceil(count / rows)
        return rows, columns, (width - margin) / columns - 0.1

    rows, columns, inches = divided(AXIS_INCHES)
    sideways = len(names) * max(name_inches + 0.06, MARK_INCHES * marks_each) > inches
    height = min(max(0.65 * inches, 1.35), 3.2)
    if sideways:
        width = max(width, name_inches + 1.2)
        rows, columns, inches = divided(name_inches + 0.1)
        height = 0.1 + len(names) * max(NAME_INCHES, MARK_INCHES * marks_each / GROUP_SHARE)
    figure = Figure(figsize=(width, rows * (height + 0.2 * (count > 1)) + 0.42), layout="constrained")
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    for unused in grid[count:]:
        unused.remove()
    for above in grid[max(count - columns, 0) : count]:
        above.tick_params(labelbottom=True)
    return figure, list(grid[:count]), inches, sideways


def limits_of(
    points: pd.DataFrame, axis: str, name: str, is_log: bool, from_zero: bool
) -> tuple[float, float]:
    """One wild interval runs off the panel, rather than flatten all the rest."""
    values = points[axis].dropna()
    low, high = (points[f"{axis}_{end}"].fillna(points[axis])[values.index] for end in ("low", "high"))
    if is_ratio(name):
        values, low, high = (
            pd.concat([each, pd.Series([1.0])], ignore_index=True) for each in (values, low, high)
        )
    if is_log:
        return facets.log_limits(values, np.array([values - low, high - values]))
    reach = values.abs().max() or math.inf
    bottom, top = max(low.min(), values.min() - reach), min(high.max(), values.max() + reach)
    if from_zero:
        bottom, top = min(bottom, 0), max(top, 0)
    margin = 0.06 * (top - bottom or abs(top) or 1)
    return 0 if from_zero and bottom == 0 else bottom - margin, top + margin


def set_scale(
    axes: Axes, which: str, limits: tuple[float, float], is_log: bool, inches: float, steps: Any = None
) -> None:
    """`steps` are the values of a sweep, which get the ticks if they have room."""
    axes.set(**{f"{which}lim": limits})
    axis, room = axes.xaxis if which == "x" else axes.yaxis, max(2, int(inches / 0.42))
    ticks = np.unique(steps.dropna()) if steps is not None else np.array([])
    if len(ticks) > 1:
        spots = np.log([*limits, *ticks]) if is_log else np.array([*limits, *ticks])
        needed = 0.04 + paper.inches(f"{ticks[-1]:,.10g}", paper.SMALL_POINTS)
        ticks = ticks if np.diff(spots[2:]).min() / (spots[1] - spots[0]) * inches > needed else ticks[:0]
    if is_log:
        style.log_axis(axes, which, ticks)
        if which == "x" and not 0 < len(ticks) <= 10:
            inside = [tick for tick in axis.get_majorticklocs() if limits[0] <= tick <= limits[1]]
            axis.set_ticks(inside[:: math.ceil(len(inside) / room) or 1])
        return
    axis.set_major_formatter("{x:,.10g}")
    if len(ticks):
        axis.set_ticks(ticks)
    else:
        is_count = steps is not None and is_whole(steps)
        axis.set_major_locator(MaxNLocator(min(room, 6), steps=[1, 2, 5, 10], integer=is_count))


def label_axes(figure: Figure, panels: Sequence[Axes], below: str, left: str) -> None:
    """Each outer panel, as far as the words fit."""
    rows, columns = panels[0].get_gridspec().get_geometry()  # type: ignore[union-attr]
    across, down = (figure.get_figwidth() - AXIS_INCHES) / columns, (figure.get_figheight() - 0.4) / rows
    for number, axes in enumerate(panels):
        if number >= len(panels) - columns:
            axes.set_xlabel(paper.wrapped(below, across - 0.1, paper.POINTS))
        if number % columns == 0:
            axes.set_ylabel(paper.wrapped(left, down - 0.1, paper.POINTS))


def add_legend(
    figure: Figure, names: Sequence[str], looks: Sequence[Look], title: str | None, kind: str
) -> None:
    """Below the panels, which keep their height."""
    joint: Look = {} if kind == "line" else {"linestyle": ""}
    handles = [
        Patch(color=look["color"]) if kind == "bar" else Line2D([], [], **look | joint) for look in looks
    ]
    widest = 0.38 + max(paper.inches(name, paper.SMALL_POINTS) for name in names)
    lines = math.ceil(len(names) / max(1, int(figure.get_figwidth() / widest)))
    spacing: dict[str, Any] = {
        "columnspacing": 1,
        "handletextpad": 0.4,
        "labelspacing": 0.3,
        "borderaxespad": 0,
    }
    columns = math.ceil(len(names) / lines)
    # One that is placed "outside" moves when the file grows to hold the notes.
    place: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 0)}
    figure.legend(handles, names, title=title, ncols=columns, frameon=False, **place, **spacing)
    inches = 0.06 + 0.13 * (lines + bool(title))
    figure.set_figheight(height := figure.get_figheight() + inches)
    figure.set_layout_engine("constrained", rect=(0, inches / height, 1, 1 - inches / height))
