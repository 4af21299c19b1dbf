"""A row of dots for each sparse case, folded into columns so that the whole catalogue fits one screen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steadybench.report import facets, flagged, style
from steadybench.report.palette import MORE_MARKERS, NEUTRAL

SCREEN_INCHES = (10.4, 5.5)  # saved with its caption, about 1600x900
NARROW_INCHES = 8.0
MARGIN_INCHES = 1.25
ROW_INCHES = 0.24
MAX_ROWS = 34  # in one column; more would need text too small to read
SPREAD_ROWS = 0.6  # of a case's row, that the colours are fanned over
SMALLEST_DOT = 0.5  # of the largest


@dataclass(frozen=True)
class Looks:
    """A mark for each layout. Colour tells the `runs` apart, or the layouts if there is only one."""

    runs: Sequence[str]  # back end, dtype and device
    layouts: Sequence[str]

    def hue(self, run: str, layout: str) -> int:
        return self.runs.index(run) if len(self.runs) > 1 else self.layouts.index(layout)

    def of(self, run: str, layout: str) -> dict[str, Any]:
        colour = style.COLOURS[self.hue(run, layout) % len(style.COLOURS)]
        return {"color": colour, "marker": MORE_MARKERS[self.layouts.index(layout) % len(MORE_MARKERS)]}

    def key(self, rows: pd.DataFrame) -> dict[str, dict[str, Any]]:
        """For the legend of a plot of `rows`."""
        runs = [run for run in self.runs if run in set(rows["run"]) and len(self.runs) > 1]
        key = {run: {"color": self.of(run, self.layouts[0])["color"], "linewidth": 6} for run in runs}
        for layout in (layout for layout in self.layouts if layout in set(rows["layout"])):
            key[layout] = (
                self.of(self.runs[0], layout) | {"ls": "none"} | ({"color": NEUTRAL} if runs else {})
            )
        return key


def _columns(sections: Mapping[str, Sequence[str]]) -> list[list[str]]:
    """The cases under their headings, in columns of one length. A heading is repeated where a column starts."""
    listed = [(heading, case) for heading, cases in sections.items() for case in cases]
    headings = sum(map(bool, sections))
    count = -(-(len(listed) + headings) // MAX_ROWS)
    length = -(-(len(listed) + headings + (count - 1) * bool(headings)) // count)
    columns: list[list[str]] = [[]]
    for heading, case in listed:
        needs_heading = bool(heading) and heading not in columns[-1]
        if len(columns[-1]) + needs_heading >= length and len(columns) < count:
            columns.append([])
        columns[-1] += [heading, case] if heading and heading not in columns[-1] else [case]
    return columns


def dot_plot(
    parts: Mapping[str, pd.DataFrame],
    sections: Mapping[str, Sequence[str]],
    looks: Looks,
    label: str,
    rule: float | None = None,
) -> Figure:
    """A panel for each of the titled `parts`, all on one scale. Their rows have `value`, `low` and `high`.

    `sections` lists the cases under headings, which may be empty. A line is drawn at `rule`.
    """
    columns, every = _columns(sections), pd.concat(parts.values())
    length, count = max(map(len, columns)), len(columns) * len(parts)
    row_inches = min(ROW_INCHES, (SCREEN_INCHES[1] - MARGIN_INCHES) / length)
    width = SCREEN_INCHES[0] if count > 1 else NARROW_INCHES
    figure, panels = style.panels(count, count, (width / count, MARGIN_INCHES + row_inches * max(length, 3)))
    font_points, limits = min(9, 55 * row_inches), facets.log_limits(every["value"], bars(every))
    limits = (min(limits[0], rule / 1.1), max(limits[1], rule * 1.1)) if rule else limits
    hues = sorted(set(map(looks.hue, every["run"], every["layout"])))
    fans = {
        hue: 72 * row_inches * SPREAD_ROWS * ((at + 0.5) / len(hues) - 0.5) for at, hue in enumerate(hues)
    }
    cells = [(column, title) for column in columns for title in parts]
    for axes, (column, title) in zip(panels, cells, strict=True):
        rows = parts[title]
        _draw(axes, rows[rows["case"].isin(column)], column, looks, fans, min(4.5, 27 * row_inches))
        axes.set(xlim=limits, ylim=(length - 0.4, -0.6))
        axes.set_yticks(range(len(column)), column, size=font_points)
        for text in axes.get_yticklabels():
            text.set_fontweight("bold" if text.get_text() in sections else "normal")
        axes.tick_params(labelleft=title == next(iter(parts)), length=0)
        axes.tick_params(axis="x", labelsize="x-small" if count > 2 else "small")
        if rule:
            axes.axvline(rule, color="0.3", linewidth=1, zorder=1.7)
        axes.grid(axis="y", color="0.92")
        for place in (place for place, name in enumerate(column) if name in sections):
            axes.axhspan(place - 0.5, place + 0.5, color="0.9", zorder=1.6)
        style.log_axis(axes, "x", narrow=len(columns) > 1)
        axes.set_title(title, size="small")
        axes.set_xlabel(label, size="x-small" if count > 2 else "small")
    return figure


def bars(rows: pd.DataFrame) -> np.ndarray:
    return np.array([rows["value"] - rows["low"], rows["high"] - rows["value"]], float).clip(0)


def _draw(
    axes: Axes, rows: pd.DataFrame, cases: list[str], looks: Looks, fans: Mapping[int, float], size: float
) -> None:
    for (run, layout, _, step), own in rows.groupby(["run", "layout", "series", "step"], sort=False):
        look = looks.of(run, layout) | facets.shifted(axes, down=fans[looks.hue(run, layout)])
        y, points = own["case"].map(cases.index), size * (SMALLEST_DOT + (1 - SMALLEST_DOT) * step)
        drawn = axes.errorbar(
            own["value"], y, xerr=bars(own), ms=points, mew=0, elinewidth=0.5, ls="none", **look
        )
        drawn.lines[0].set_label(f"{own['series'].iloc[0]}, {own['n'].iloc[0]:,.0f} voxels")
        flagged.hollow_marks(axes, own, own["value"], y, look, points)
