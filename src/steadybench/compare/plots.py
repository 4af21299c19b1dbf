"""The forest plot of the head-to-head table."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from steadybench.report import flagged, frames, marks, style
from steadybench.report.lineup import Lineup

TITLE = "Head to head"
VERDICT_MARKS = {"faster": "<", "slower": ">", "same": "s", "inconclusive": "o"}
MAX_ROWS = 120
WIDTH_INCHES, ROW_INCHES, MARGIN_INCHES = 8.0, 0.26, 1.2
# An interval from two pairs can span orders of magnitude. It runs off the axis at this factor from the ratios.
MAX_OVERHANG = 1.5
PADDING = 1.02


def _labels(rows: pd.DataFrame) -> list[str]:
    rows = frames.completed(rows, ["settings"])
    apart = ("engine", "dtype", "settings", "device", "hardware")
    varying = [name for name in apart if rows[name].nunique() > 1]
    short = rows.assign(**{name: style.labels(rows[name]) for name in ("checkpoint", "baseline", *varying)})

    def label(row: pd.Series) -> str:
        size = f"{row['batch_size']:.0f} x " if row["case"] == "batch" else ""
        parts = [row[name] for name in ("checkpoint", *varying) if row[name]]
        parts += [f"against {row['baseline']}"] * (rows["baseline"].nunique() > 1)
        return f"{', '.join(parts)}: {row['case']} {size}{row['context']:.0f}"

    return [label(row) for _, row in short.iterrows()]


def forest_plot(table: pd.DataFrame) -> Figure:
    compared = table[table["ratio"].notna()]
    if compared.empty:
        return style.empty(TITLE, "No checkpoint was compared with the baseline; head_to_head.csv says why.")
    lineup, point = Lineup(table), ["case", "batch_size", "context"]
    is_sweep = any(member.is_swept for member in lineup.of(compared))
    rows = lineup.ordered(compared).sort_values(point if is_sweep else [*point, "ratio"]).head(MAX_ROWS)
    figure, (axes,) = style.panels(inches=(WIDTH_INCHES, MARGIN_INCHES + ROW_INCHES * len(rows)))
    thresholds = rows["threshold_pct"].astype(float).fillna(0).unique()
    threshold = thresholds[0] / 100 if len(thresholds) == 1 else 0  # rows of several runs may share none
    ratios = rows["ratio"].astype(float)
    lows, highs = rows["ci_low"].astype(float).fillna(0), rows["ci_high"].astype(float).fillna(float("inf"))
    left = min(max(lows.min(), ratios.min() / MAX_OVERHANG), 1 / (1 + threshold)) / PADDING
    right = max(min(highs.max(), ratios.max() * MAX_OVERHANG), 1 + threshold) * PADDING
    axes.axvspan(max(1 - threshold, left), 1 + threshold, color="0.9", zorder=0)
    axes.axvline(1, color="0.3", linewidth=0.8)
    labels, verdicts = _labels(rows), list(rows["verdict"])
    for place, (ratio, low, high, colour) in enumerate(
        zip(ratios, lows, highs, lineup.colours(rows), strict=True)
    ):
        look = {"color": colour, "marker": VERDICT_MARKS[verdicts[place]]}
        axes.hlines(place, max(low, left), min(high, right), color=colour, linewidth=1.6)
        (mark,) = axes.plot(ratio, place, markersize=6, label=labels[place], **look)
        marks.describe(mark, [verdicts[place] + f" ({low:.3f} to {high:.3f})" * (low > 0)])
        flagged.hollow_marks(axes, rows.iloc[[place]], [ratio], [place], look, 6)
    for last in np.flatnonzero(np.diff(rows.groupby(point, dropna=False).ngroup())):
        axes.axhline(last + 0.5, color="0.45", linewidth=0.7)
    axes.set(xlim=(left, right), ylim=(len(rows) - 0.5, -0.5))
    axes.set_yticks(range(len(rows)), labels)
    beside = axes.secondary_yaxis("right")
    beside.set_ticks(range(len(rows)), verdicts)
    beside.tick_params(length=0)
    for text, verdict in zip(beside.get_yticklabels(), verdicts, strict=True):
        text.set(weight="bold" if verdict in ("faster", "slower") else "normal")
    style.log_axis(axes, "x")
    axes.set_xlabel("time over the baseline's (lower is faster)")
    devices = ", ".join(frames.device_names(rows).unique())
    axes.set_title(
        TITLE + f" against {style.label(rows['baseline'].iloc[0])}" * (rows["baseline"].nunique() == 1)
    )
    missing = len(table) - len(rows)
    caption = (
        "Bars: 95% intervals, jointly for a checkpoint's points; one that meets the edge goes beyond it. "
        + (f"Band: the threshold of {threshold * 100:g}%. " if threshold else "")
        + f"Numbers: tokens of context. On {devices}."
        + f" {flagged.remark(rows)}".rstrip()
        + (f" Not drawn: {missing} of the table's rows." if missing else "")
    )
    figure.text(0.01, 0, textwrap.fill(caption, 135), va="top", fontsize="small", color="0.35")
    return figure
