"""A horizontal bar for each row of a table, labelled with its value."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steadybench.report import flagged, frames, style
from steadybench.report.palette import NEUTRAL
from steadybench.report.units import duration

ROW_INCHES = 0.3
MAX_ROWS = 60  # more would not be legible
MAX_OVERHANG = 1.6  # a wider interval runs off the edge, so as not to squash the bars
LOG_SCALE_RATIO = 30  # beyond it the shortest bar would vanish


def draw_bars(
    axes: Axes, rows: pd.DataFrame, names: Sequence[str], values: Any, texts: Sequence[str], **looks: Any
) -> Any:
    """Bars from zero. `values` are proportional to the rows' times, or with `rate=True` to their inverse."""
    errors = style.error_bars(rows, values, looks.pop("rate", False))
    bars = axes.barh(range(len(rows)), values, xerr=errors, height=0.65, ecolor="0.2", **looks)
    flagged.hollow_bars(bars, rows)
    for bar, name in zip(bars, names, strict=True):
        bar.set_label(name)
    _label_rows(axes, names, texts)
    axes.set_xlim(0, min(axes.get_xlim()[1], MAX_OVERHANG * max(values)))
    return bars


def share_lengths(panels: Sequence[Axes]) -> bool:
    """Gives panels of bars one scale, unless a panel's bars would then vanish."""
    ends = np.array([axes.get_xlim()[1] for axes in panels])
    for axes in panels if _fit_bars(ends) else ():
        axes.set_xlim(0, ends.max())
    return _fit_bars(ends)


def _label_rows(axes: Axes, names: Sequence[str], texts: Sequence[str]) -> None:
    """Names on the left, and figures in a column on the right, clear of the intervals."""
    axes.set_yticks(range(len(names)), style.labels(names))
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(False, axis="y")
    right = axes.secondary_yaxis("right")
    right.set_ticks(range(len(texts)), list(texts))
    right.tick_params(length=0)


def time_per_call(table: pd.DataFrame, names: "pd.Series[str]", title: str, *remarks: str) -> Figure:
    """Each measured row's median, a panel for each device. Unchecked rows are orange."""
    rows = frames.measured(table)
    if rows.empty:
        reasons = "; ".join(table["note"].dropna().astype(str).unique()[:2])
        return style.empty(title, f"Nothing was measured. {reasons[:300]}")
    groups = list(rows.groupby(frames.device_names(rows), sort=False))
    tallest = max(len(group) for _, group in groups)
    figure, panels = style.panels(len(groups), 2, (7.0, 1.3 + ROW_INCHES * min(tallest, MAX_ROWS)))
    times_ms = pd.concat(group.head(MAX_ROWS) for _, group in groups)["median_ms"].to_numpy(float)
    for axes, (device, group) in zip(panels, groups, strict=True):
        shown = group.head(MAX_ROWS)
        draw_times(axes, shown, list(names[shown.index]), times_ms)
        axes.set_title(f"{title}\n{device}")
    if _fit_bars(times_ms):
        share_lengths(panels)
    unchecked = "Orange: output not checked." if not _checked(rows).all() else ""
    cut = f"Only the first {MAX_ROWS} rows of each device are drawn." if tallest > MAX_ROWS else ""
    hollow = flagged.remark(pd.concat(group.head(MAX_ROWS) for _, group in groups))
    style.caption(figure, table, unchecked, hollow, cut, *remarks, intervals="Lines")
    return figure


def _checked(rows: pd.DataFrame) -> "pd.Series[bool]":
    return rows["checked"].astype(str) == "True"


def _fit_bars(values: np.ndarray) -> bool:
    return bool(values.max() < LOG_SCALE_RATIO * values.min())


def draw_times(axes: Axes, rows: pd.DataFrame, names: Sequence[str], every_ms: np.ndarray) -> None:
    """`every_ms` are the times of all panels, which share a scale."""
    times_ms = rows["rank_ms" if "rank_ms" in rows else "median_ms"].to_numpy(float)
    texts = [duration(ms) for ms in times_ms]
    colours = [style.COLOURS[0 if checked else 4] for checked in _checked(rows)]
    if _fit_bars(every_ms):
        draw_bars(axes, rows, names, times_ms, texts, color=colours)
        axes.set_xlabel("Median time per call")
    else:  # dots, because a bar's length means nothing on a logarithmic axis
        errors = style.error_bars(rows, times_ms)
        axes.errorbar(times_ms, range(len(rows)), xerr=errors, fmt="none", ecolor="0.2")
        axes.scatter(times_ms, range(len(rows)), c=colours, zorder=3)
        for colour in set(colours):
            own = np.array(colours) == colour
            look = {"color": colour, "marker": "o"}
            flagged.hollow_marks(axes, rows[own], times_ms[own], np.flatnonzero(own), look, 5.5)
        axes.set_xscale("log")
        _label_rows(axes, names, texts)
        axes.set_xlim(every_ms.min() / 3, every_ms.max() * 3)
        axes.set_xlabel("Median time per call (logarithmic)")
    axes.xaxis.set_major_formatter(lambda ms, _: duration(ms) if ms > 0 else "0")


def draw_peaks(axes: Axes, rows: pd.DataFrame, names: Sequence[str]) -> None:
    """For rows whose answer is their memory. A peak has no interval."""
    peaks_mb = rows["peak_memory_mb"].to_numpy(float)
    bars = axes.barh(range(len(rows)), peaks_mb, height=0.65, color=NEUTRAL)
    for bar, name in zip(bars, names, strict=True):
        bar.set_label(name)
    _label_rows(axes, names, [f"{mb:,.1f} MB" for mb in peaks_mb])
    axes.set_xlabel("Peak memory of the process (MB)")
