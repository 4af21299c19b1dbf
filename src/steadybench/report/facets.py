"""Layouts that stay legible for one checkpoint and for dozens."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from steadybench.report import style
from steadybench.report.ranking import entry_names, marked, natural

LINES_PER_PANEL = len(style.COLOURS)  # so that no two lines of a panel share a colour
MIN_AXIS_RATIO = 2.0  # an axis zoomed in further makes noise look like a finding
ROW_INCHES = 0.22
DODGE_SHARE = 0.012  # of the axis, between lines, so that their bars do not hide each other
MARK_PIXELS = 4
TITLE_CHARS = 60
SHORT_LABEL_CHARS = 26  # two of these fit side by side under a panel


@dataclass(frozen=True)
class Facet:
    title: str
    rows: pd.DataFrame  # with the column `line`; those not in `looks` are the grey background
    looks: dict[str, dict[str, Any]]


def wrapped(title: str) -> str:
    return "\n".join(textwrap.fill(line, TITLE_CHARS) for line in title.splitlines())


def sameness(rows: pd.DataFrame) -> str:
    """The engine and dtype, where all rows share them."""
    return ", ".join(rows[column].iloc[0] for column in ("engine", "dtype") if rows[column].nunique() == 1)


def random_remark(rows: pd.DataFrame) -> str:
    return "†\N{NO-BREAK SPACE}Random weights." if (rows["weights"] == "random").any() else ""


def is_shaky(rows: pd.DataFrame) -> "pd.Series[bool]":
    return rows["flags"].str.contains("noisy|drifting")


def line_facets(rows: pd.DataFrame) -> list[Facet]:
    """A panel for each device. If that is crowded, one for each engine and dtype too, and then several."""
    rows = rows.assign(place=style.device_names(rows), line=marked(entry_names(rows), rows))
    keys = ["place"]
    if rows["line"].nunique() > LINES_PER_PANEL:
        rows, keys = rows.assign(line=marked(rows["checkpoint"], rows)), ["place", "engine", "dtype"]
    lines = sorted(rows["line"].unique(), key=natural)
    parts = np.array_split(np.array(lines, object), -(-len(lines) // LINES_PER_PANEL))
    return [
        Facet("\n".join(filter(None, [key[0], sameness(own)])), own, style.styles(part))
        for key, own in rows.groupby(keys, sort=False)
        for part in parts
        if own["line"].isin(part).any()
    ]


def draw_lines(axes: Axes, facet: Facet, x: str, y: str, rate: bool) -> None:
    lines = dict(iter(facet.rows.sort_values(x).groupby("line")))
    for name in lines.keys() - facet.looks.keys():
        axes.plot(lines[name][x], lines[name][y], color="0.88", linewidth=0.7, zorder=1)
    no_line: dict[str, Any] = {"linestyle": "none"}
    handles = {}
    step = (facet.rows[x].max() / facet.rows[x].min()) ** DODGE_SHARE
    for number, (name, look) in enumerate(facet.looks.items()):
        if (line := lines.get(name)) is not None:
            line = line.assign(**{x: line[x] * step ** (number - (len(facet.looks) - 1) / 2)})
            bars = style.error_bars(line, line[y], rate)
            shaky = line[is_shaky(line)]
            axes.plot(shaky[x], shaky[y], markersize=4.5, mfc="white", zorder=4, **look | no_line)
            axes.errorbar(line[x], line[y], bars, fmt="none", ecolor=look["color"], alpha=0.45, capsize=2)
            (handles[name],) = axes.plot(line[x], line[y], markersize=4.5, zorder=3, **look)
    axes.set_title(wrapped(facet.title), fontsize="medium")
    legend_below(axes, list(handles.values()), [style.label(name) for name in handles])


def legend_below(axes: Axes, handles: Sequence[Any], names: Sequence[str]) -> None:
    columns = 2 if max(map(len, names)) <= SHORT_LABEL_CHARS else 1
    # The pad is in font sizes, so it clears the axis's label whatever the panel's height.
    place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 4}
    axes.legend(handles, names, ncols=columns, frameon=False, fontsize="small", **place)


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
    labels = [style.label(name) for name in names]
    label_inches = 0.075 * max(map(len, labels))
    size = (3.6 + label_inches / count, 1.7 + row_inches * len(names))
    figure, panels = style.panels(count, columns=count, inches=size)
    for axes in panels:
        axes.set_yticks(range(len(names)), labels if axes is panels[0] else [""] * len(names))
        axes.set_ylim(len(names) - 0.4, -0.6)
    return figure, panels


def annotate_apart(figure: Figure, wanted: Sequence[tuple[Axes, str, float, float]]) -> None:
    """Write each text beside its mark, where it covers nothing and cannot be taken for another mark's."""
    figure.draw_without_rendering()
    lines = [line for axes in figure.axes for line in axes.lines if line.get_linestyle() == "None"]
    marks = np.concatenate([line.get_transform().transform(line.get_xydata()) for line in lines])
    taken = [Bbox([mark - MARK_PIXELS, mark + MARK_PIXELS]) for mark in marks]
    for axes, text, x, y in wanted:
        frame, own = axes.get_window_extent(), axes.transData.transform((x, y))
        for dx, dy in ((6, -4), (-6, -4), (6, 4), (-6, 4)):
            align: dict[str, Any] = {"ha": "left" if dx > 0 else "right", "va": "bottom" if dy > 0 else "top"}
            note = axes.annotate(text, (x, y), (dx, dy), textcoords="offset points", size="x-small", **align)
            box = note.get_window_extent()
            start = np.array([box.x0 if dx > 0 else box.x1, (box.y0 + box.y1) / 2])
            is_nearest = np.allclose(marks[np.linalg.norm(marks - start, axis=1).argmin()], own)
            is_inside = frame.contains(*box.min) and frame.contains(*box.max)
            if is_nearest and is_inside and not box.count_overlaps(taken):
                note.set_in_layout(False)
                taken.append(box.padded(1))
                break
            note.remove()
