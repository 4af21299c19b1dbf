"""The chosen rows as a plot."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from steadybench.report import style
from steadybench.report.custom import layout, marks, notes, paper
from steadybench.report.custom.design import Design, by_part, designed
from steadybench.report.custom.headings import is_ratio, is_speed
from steadybench.report.custom.intervals import interval_of
from steadybench.report.custom.keys import count, is_number, swept
from steadybench.report.custom.layout import Look
from steadybench.report.custom.selection import Level, Selection
from steadybench.report.lineup import Lineup
from steadybench.report.palette import NEUTRAL

MAX_APART = 80  # with more dots than this, those of one name share a line
DODGE_POINTS, MAX_DODGE_POINTS = 1.6, 8.0


def _looks(selection: Selection, design: Design) -> tuple[dict[Level, Look], list[str]]:
    """(each colour's, each row's colour). A model has the one that it has in every other plot."""
    rows, levels, own = selection.rows, selection.levels(design.colour), selection.levels_of(design.colour)
    lineup = Lineup(selection.table)
    theirs = list(lineup.colours(rows))
    pairs, numbers = set(zip(own, theirs, strict=True)), {level: at for at, level in enumerate(levels)}
    naming = {*lineup.unit, *(swept(rows) if len(set(theirs)) > 1 else ())}
    is_by_model = set(design.colour) & naming or len(set(theirs)) == len(levels)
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
    names = selection.levels_of(design.x)
    is_one_each = len(set(zip(names, theirs, strict=True))) == len(set(names))
    if design.has_names and not design.colour and NEUTRAL not in theirs and is_one_each:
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


def _names(selection: Selection, columns: Sequence[str], daggers: Mapping[Any, str], bare: bool) -> list[str]:
    levels = selection.levels(columns)
    texts = style.labels(selection.label(columns, level, bare) for level in levels)
    return [text + daggers.get((*columns, level), "") for text, level in zip(texts, levels, strict=True)]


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


def _draw(
    axes: Axes, points: pd.DataFrame, design: Design, looks: Sequence[Look], slots: int, sideways: bool
) -> None:
    has_bars = design.kind == "line" and points["y_low"].notna().any()
    step = min(DODGE_POINTS, MAX_DODGE_POINTS / len(looks)) * has_bars
    placed = []
    for number, own in points.groupby("series"):
        if design.has_names:
            share = layout.GROUP_SHARE / slots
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


def plot(selection: Selection) -> tuple[Figure, list[str]]:
    """The figure, and the notes that belong under it."""
    selection = by_part(selection)
    design, choices = designed(selection), selection.choices
    named = (design.colour, design.x if design.has_names else [], design.panel)
    daggers, daggered = selection.daggers(filter(None, named))
    looks, colours = _looks(selection, design)
    are_alike = len({look["color"] for look in looks.values()}) < len(looks)
    if (design.kind, choices.kind) == ("bar", "auto") and are_alike and set(design.colour) - set(design.x):
        design = replace(design, kind="dot")  # which also differ in mark
    points = _points(selection, design, colours, daggered)
    remarks = _notes(selection, design, points)
    if points[["x", "y"]].isna().any(axis=1).all():
        return style.empty(choices.title or selection.heading(design.y), "No point has a figure."), remarks
    names = _names(selection, design.x, daggers, bare=True) if design.has_names else []
    titles = _names(selection, design.panel, daggers, bare=False)
    is_crowded = design.kind != "bar" and len(names) * len(looks) > MAX_APART
    slots = len(looks) if names and points.duplicated(["panel", "x"]).any() and not is_crowded else 1
    last = count(selection.rows, design.panel[-1:])
    in_a_row = last if last * count(selection.rows, design.panel[:-1]) == len(titles) else 0
    figure, panels, inches, sideways = layout.panels_for(len(titles), in_a_row, choices.width, names, slots)
    across, up = "yx" if sideways else "xy"
    told = _names(selection, design.colour, daggers, bare=False)
    series = [look | {"label": name} for look, name in zip(looks.values(), told, strict=True)]
    for number, (axes, title) in enumerate(zip(panels, titles, strict=True)):
        _draw(axes, points[points["panel"] == number], design, series, slots, sideways)
        axes.set_title(paper.wrapped(title, inches, paper.POINTS), pad=3)
        axes.grid(not names or is_crowded, axis="y" if sideways else "x")
    from_zero = design.kind == "bar" or (is_speed(design.y) and not is_ratio(design.y))
    layout.set_scale(
        panels[0], up, layout.limits_of(points, "y", design.y, design.log_y, from_zero), design.log_y, inches
    )
    if names:
        (panels[0].yaxis if sideways else panels[0].xaxis).set_ticks(range(len(names)), names)
        panels[0].set(**{f"{across}lim": (-0.55, len(names) - 0.45)[:: -1 if sideways else 1]})
    else:
        steps = points["x"] if design.kind == "line" else None
        layout.set_scale(
            panels[0],
            "x",
            layout.limits_of(points, "x", design.x[0], design.log_x, False),
            design.log_x,
            inches,
            steps,
        )
    # Names speak for themselves, and bare numbers do not.
    is_told = len(design.x) > 1 or (sideways and not is_number(selection.rows[design.x[0]]))
    labels = ("" if is_told else selection.heading(design.x[0]), selection.heading(design.y))
    layout.label_axes(figure, panels, *(labels[::-1] if sideways else labels))
    if design.colour and (design.colour != design.x or not names):
        is_bare = len(design.colour) == 1 and is_number(selection.rows[design.colour[0]])
        heading = selection.heading(design.colour[0]) if is_bare else None
        layout.add_legend(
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
