"""The plot of a history: a panel for each point, with its steps marked."""

import textwrap
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steadybench.compare.commits.history import Curve, History
from steadybench.compare.commits.timeline import relative
from steadybench.compare.render import point_label
from steadybench.report import style
from steadybench.report.palette import COLOURS, NEUTRAL

PANEL_INCHES = (8.0, 2.9)
MAX_PANELS, MAX_TICKS, MAX_NAMED_STEPS = 12, 32, 4
LEGEND_POINTS = 14  # the height of a legend's line, which lies between the title and the panel
POINT, SLOWER, FASTER = COLOURS[:3]


def _mark_steps(axes: Axes, history: History, curve: Curve, places: Sequence[int]) -> None:
    """The largest are named in a legend, where no subject can cover another."""
    steps = curve.shape.steps
    named = sorted(steps, key=lambda at: -abs(steps[at].log_ratio))[:MAX_NAMED_STEPS]
    for at, step in steps.items():
        commit, colour = curve.commits[at], SLOWER if step.log_ratio > 0 else FASTER
        change = f"{step.ratio - 1:+.1%}" if step.ratio < 2 else f"\N{MULTIPLICATION SIGN}{step.ratio:.3g}"
        label = f"{change} at {commit.short}: {style.label(commit.subject)}"
        label += " (edits the cases)" * history.jobs.copies.versions.differ(curve.commits[at - 1], commit)
        axes.axvspan(places[at - 1] + 0.5, places[at] + 0.5, color=colour, alpha=0.12, linewidth=0)
        axes.axvline(places[at], color=colour, linestyle="--", zorder=1, label=label if at in named else None)
    if steps:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0, frameon=False, fontsize="small")


def _panel(axes: Axes, history: History, curve: Curve) -> None:
    line, shape = history.line, curve.shape
    places = [line.index(commit) for commit in curve.commits]
    ratios = [relative(history, *each) for each in curve.entries.items()]
    values = np.array([each.ratio for each in ratios])
    ends = np.array([each.interval or (each.ratio, each.ratio) for each in ratios]).T
    for start, end in pairwise([0, *shape.steps, len(places)]):
        level = np.exp(fmean(ratios[at].log_ratio for at in range(start, end) if at not in shape.outliers))
        axes.hlines(level, places[start] - 0.4, places[end - 1] + 0.4, color=NEUTRAL, linewidth=1, zorder=2)
    size = 4.8 if len(line) <= 60 else 2.5
    axes.errorbar(
        places, values, abs(ends - values), fmt="o", color=POINT, markersize=size, linewidth=size / 4
    )
    for at in shape.outliers:
        axes.plot(
            places[at], values[at], "o", color=POINT, markerfacecolor="white", markersize=size, zorder=4
        )
    gaps = sorted(set(range(len(line))) - set(places))
    on_the_axis = axes.get_xaxis_transform()  # any higher, and a cross would be read as a time
    axes.plot(gaps, [0] * len(gaps), "x", color=NEUTRAL, transform=on_the_axis, clip_on=False, zorder=4)
    _mark_steps(axes, history, curve, places)
    room = 1 + max(history.jobs.threshold, 0.01)  # so that noise does not fill the panel
    axes.set_ylim(
        max(min(ends[0].min() / 1.005, values.min() / room), values.min() / 1.3),
        min(max(ends[1].max() * 1.005, values.max() * room), values.max() * 1.3),
    )
    style.log_axis(axes, "y")
    ticks = sorted({*range(0, len(line), -(-len(line) // MAX_TICKS))})
    axes.set_xticks(
        ticks, [line[at].short for at in ticks], rotation=90, family="monospace", fontsize="small"
    )
    axes.set(xlim=(-0.6, len(line) - 0.4), ylabel=f"time over {history.anchor.short}'s")
    axes.grid(False, axis="x")
    axes.set_title(
        style.label(point_label(curve.row)),
        loc="left",
        y=1,
        pad=6 + LEGEND_POINTS * min(len(shape.steps), MAX_NAMED_STEPS),
    )


def history_plot(history: History, curves: Sequence[Curve]) -> Figure:
    if not curves:
        return style.empty("History", "No commit of the range has a time; history.csv says why.")
    shown = sorted(curves, key=lambda curve: not curve.shape.steps)[:MAX_PANELS]
    figure, panels = style.panels(len(shown), 1 if len(shown) <= 4 else 2, PANEL_INCHES)
    for axes, curve in zip(panels, shown, strict=True):
        _panel(axes, history, curve)
    remarks = [
        f"The oldest commit is on the left. Bars: 95% intervals. Dashed: a step of over "
        f"{history.jobs.threshold * 100:g}%. Grey line: the level between steps.",
        *["Hollow: an outlier."] * any(curve.shape.outliers for curve in shown),
        *["Cross on the axis: no time."] * any(len(curve.entries) < len(history.line) for curve in shown),
        *[f"Not drawn: {len(curves) - len(shown)} more points."] * (len(curves) > len(shown)),
    ]
    caption = textwrap.fill(" ".join(remarks), int(figure.get_figwidth() * 16))
    figure.text(0.01, 0, caption, va="top", fontsize="small", color="0.35")
    return figure
