"""The chosen rows as a figure that is as wide as a paper's column, or its page."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from steadybench.report import facets, style
from steadybench.report.custom import marks, notes, paper
from steadybench.report.custom.design import Design, designed
from steadybench.report.custom.headings import is_ratio, is_speed
from steadybench.report.custom.intervals import interval_of
from steadybench.report.custom.keys import is_number, is_whole
from steadybench.report.custom.selection import Level, Selection
from steadybench.report.lineup import Lineup
from steadybench.report.palette import NEUTRAL

COLUMN_INCHES, PAGE_INCHES = 3.4, 7.0
MIN_PANEL_INCHES = 1.45
AXIS_INCHES = 0.5  # for a scale's numbers and its label
NAME_INCHES, MARK_INCHES = 0.15, 0.085  # down a list of names: for each name, and for each mark beside it
MAX_APART = 80  # with more dots than this, those of one name share a line
GROUP_SHARE = 0.8  # of the room for one name
DODGE_POINTS, MAX_DODGE_POINTS = 1.6, 8.0

Look = dict[str, Any]


def _looks(selection: Selection, design: Design) -> tuple[dict[Level, Look], list[str]]:
    """(each colour's, each row's colour). A model has the one that it has in every other plot."""
    rows, levels, own = selection.rows, selection.levels(design.colour), selection.levels_of(design.colour)
    lineup = Lineup(selection.table)
    theirs = list(lineup.colours(rows))
    pairs, numbers = set(zip(own, theirs, strict=True)), {level: at for at, level in enumerate(levels)}
    is_by_model = set(design.colour) & set(lineup.unit) or len(set(theirs)) == len(levels)
    if NEUTRAL not in theirs and len(pairs) == len(levels) and is_by_model:
        found = lineup.looks(rows, [numbers[level] for level in own])
        looks = {level: found[numbers[level]] for level in levels}
    else:
        every = selection.levels(design.colour, selection.table)  # so that a filter changes no colour
        looks = style.styles(every if len(every) <= len(style.COLOURS) else levels)
        looks = {level: looks[level] for level in levels}
        if len(design.colour) == 1 and is_number(rows[design.colour[0]]) and len(levels) > 3:
            shades = map(to_hex, style.ramp(len(levels)))
            looks = {
                level: looks[level] | {"color": shade} for level, shade in zip(levels, shades, strict=True)
            }
    if design.has_names and not design.colour and NEUTRAL not in theirs and set(lineup.unit) <= set(design.x):
        return looks, theirs
    return looks, [looks[level]["color"] for level in own]


def _points(selection: Selection, design: Design, colours: list[str], daggered: pd.Series) -> pd.DataFrame:
    """What `marks` draws. A failed row has no figure, whatever its cells hold."""
    rows = selection.rows

    def places(columns: Sequence[str]) -> list[int]:
        numbers = {level: number for number, level in enumerate(selection.levels(columns))}
        return [numbers[level] for level in selection.levels_of(columns)]

    def figures(axis: str, name: str, counts: pd.Series) -> dict[str, Any]:
        interval = interval_of(rows, name)
        ends = (interval.low.where(counts), interval.high.where(counts)) if interval else (np.nan, np.nan)
        return {axis: rows[name].astype(float).where(counts), f"{axis}_low": ends[0], f"{axis}_high": ends[1]}

    x: dict[str, Any] = {"x": places(design.x), "x_low": np.nan, "x_high": np.nan}
    if not design.has_names:
        x = figures("x", design.x[0], (selection.failure == "") | (design.x[0] in selection.keys))
    own = {"series": places(design.colour), "panel": places(design.panel), "colour": colours}
    own |= {"failure": selection.failure, "flagged": selection.flags != "", "daggered": daggered}
    return pd.DataFrame(x | figures("y", design.y, selection.failure == "") | own, rows.index)


def _limits(points: pd.DataFrame, axis: str, name: str, is_log: bool, from_zero: bool) -> tuple[float, float]:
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


def _scale(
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


def _names(selection: Selection, columns: Sequence[str], daggers: Mapping[Any, str], bare: bool) -> list[str]:
    levels = selection.levels(columns)
    texts = style.labels(selection.label(columns, level, bare) for level in levels)
    return [text + daggers.get((*columns, level), "") for text, level in zip(texts, levels, strict=True)]


def _legend(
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


def _notes(selection: Selection, design: Design, points: pd.DataFrame) -> list[str]:
    figures = [design.y, *(name for name in design.x if not design.has_names and name not in selection.keys)]
    found = notes.on_intervals(selection, figures, "Error bars", "Error bars")
    if bare := [name for name in figures if is_speed(name) and not interval_of(selection.rows, name)]:
        found.append(f"No interval: {notes.listed(selection, bare)}.")
    lacking = points[points[["x", "y"]].isna().any(axis=1)]
    causes = lacking["failure"].replace("", "without a value").value_counts()
    if len(causes):
        is_crossed = (
            not design.has_names
            and len(lacking) < len(points)
            and (lacking["x"].notna() & (lacking["failure"] != "")).any()
        )
        counts = ", ".join(f"{number} {cause}" for cause, number in causes.items())
        found.append(f"Not drawn{' (a cross on the axis)' if is_crossed else ''}: {counts}.")
    hollow = "Hollow" * bool(points["flagged"].any())
    return found + notes.on_rows(
        selection, [*design.x, *design.colour, *design.panel, design.y], figures, hollow
    )


def _frame(
    count: int, asked_inches: float | None, names: Sequence[str], marks_each: int
) -> tuple[Figure, list[Axes], float, bool]:
    """(the figure, its panels, each one's width, whether `names` run down the side for want of room below)."""
    name_inches = max((paper.inches(name, paper.SMALL_POINTS) for name in names), default=0)
    width = asked_inches or (
        COLUMN_INCHES if count == 1 and name_inches < 0.6 * COLUMN_INCHES else PAGE_INCHES
    )

    def divided(margin: float) -> tuple[int, int, float]:
        rows = math.ceil(count / max(1, int((width - margin) / MIN_PANEL_INCHES)))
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


def _draw(
    axes: Axes, points: pd.DataFrame, design: Design, looks: Sequence[Look], slots: int, sideways: bool
) -> None:
    has_bars = design.kind == "line" and points["y_low"].notna().any()
    step = min(DODGE_POINTS, MAX_DODGE_POINTS / len(looks)) * has_bars
    placed = []
    for number, own in points.groupby("series"):
        if design.has_names:
            share = GROUP_SHARE / slots
            own = own.assign(x=own["x"] + share * (number - (slots - 1) / 2) * (slots > 1))
            placed.append(own)
            marks.by_name(axes, own, looks[number], design.kind, share, sideways)
        else:
            marks.on_scale(
                axes, own, looks[number], design.kind == "line", step * (number - (len(looks) - 1) / 2)
            )
    if design.has_names:
        marks.causes(axes, pd.concat(placed), sideways)
    if is_ratio(design.y):
        (axes.axvline if sideways else axes.axhline)(1, color="0.4", linewidth=0.6, zorder=1.5)


def _label_axes(figure: Figure, panels: Sequence[Axes], below: str, left: str) -> None:
    """Each outer panel, as far as the words fit."""
    rows, columns = panels[0].get_gridspec().get_geometry()  # type: ignore[union-attr]
    across, down = (figure.get_figwidth() - AXIS_INCHES) / columns, (figure.get_figheight() - 0.4) / rows
    for number, axes in enumerate(panels):
        if number >= len(panels) - columns:
            axes.set_xlabel(paper.wrapped(below, across - 0.1, paper.POINTS))
        if number % columns == 0:
            axes.set_ylabel(paper.wrapped(left, down - 0.1, paper.POINTS))


def plot(selection: Selection) -> tuple[Figure, list[str]]:
    """The figure, and the notes that belong under it."""
    design, choices = designed(selection), selection.choices
    named = (design.colour, design.x if design.has_names else [], design.panel)
    daggers, daggered = selection.daggers(filter(None, named))
    looks, colours = _looks(selection, design)
    points = _points(selection, design, colours, daggered)
    remarks = _notes(selection, design, points)
    if points[["x", "y"]].isna().any(axis=1).all():
        return style.empty(choices.title or selection.heading(design.y), "No point has a figure."), remarks
    names = _names(selection, design.x, daggers, bare=True) if design.has_names else []
    titles = _names(selection, design.panel, daggers, bare=False)
    is_crowded = design.kind != "bar" and len(names) * len(looks) > MAX_APART
    slots = len(looks) if names and points.duplicated(["panel", "x"]).any() and not is_crowded else 1
    figure, panels, inches, sideways = _frame(len(titles), choices.width, names, slots)
    across, up = "yx" if sideways else "xy"
    told = _names(selection, design.colour, daggers, bare=False)
    series = [look | {"label": name} for look, name in zip(looks.values(), told, strict=True)]
    for number, (axes, title) in enumerate(zip(panels, titles, strict=True)):
        _draw(axes, points[points["panel"] == number], design, series, slots, sideways)
        axes.set_title(paper.wrapped(title, inches, paper.POINTS), pad=3)
        axes.grid(not names or is_crowded, axis="y" if sideways else "x")
    from_zero = design.kind == "bar" or (is_speed(design.y) and not is_ratio(design.y))
    _scale(panels[0], up, _limits(points, "y", design.y, design.log_y, from_zero), design.log_y, inches)
    if names:
        (panels[0].yaxis if sideways else panels[0].xaxis).set_ticks(range(len(names)), names)
        panels[0].set(**{f"{across}lim": (-0.55, len(names) - 0.45)[:: -1 if sideways else 1]})
    else:
        steps = points["x"] if design.kind == "line" else None
        _scale(
            panels[0],
            "x",
            _limits(points, "x", design.x[0], design.log_x, False),
            design.log_x,
            inches,
            steps,
        )
    # Names speak for themselves, and bare numbers do not.
    is_told = len(design.x) > 1 or (sideways and not is_number(selection.rows[design.x[0]]))
    labels = ("" if is_told else selection.heading(design.x[0]), selection.heading(design.y))
    _label_axes(figure, panels, *(labels[::-1] if sideways else labels))
    if design.colour and (design.colour != design.x or not names):
        is_bare = len(design.colour) == 1 and is_number(selection.rows[design.colour[0]])
        heading = selection.heading(design.colour[0]) if is_bare else None
        _legend(
            figure,
            _names(selection, design.colour, daggers, is_bare),
            list(looks.values()),
            heading,
            design.kind,
        )
    if choices.title:
        title = paper.wrapped(choices.title, figure.get_figwidth(), paper.POINTS + 1)
        figure.text(0.5, 1, title, ha="center", va="bottom", size=paper.POINTS + 1)
    return figure, remarks
