"""roofline.png: every row with known work, under the limits of its device."""

from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from steadybench.report import facets, ranking, style
from steadybench.report.limits import MAIN_MEMORY, OVER_PEAK_FLAG, Peaks, device_peaks, dtype_of

TITLE = "Roofline"
SUITES = ("prefill", "decode", "batch", "sparse", "matmul", "hat", "cases")
CROWD = 200  # a suite with more points gets smaller marks, under the others
_OVER_PEAK_LOOK: dict[str, Any] = {
    "marker": "o",
    "markersize": 12,
    "mfc": "none",
    "mec": "black",
    "ls": "none",
}


def roofline(calibration: pd.DataFrame, *tables: pd.DataFrame) -> Figure:
    """`tables` are those of `SUITES`, in that order."""
    all_peaks = device_peaks(calibration.to_dict("records"))
    kept = [*ranking.SUBJECT, "hardware", "status", "flags", "flops", "bytes", "median_ms"]
    parts = [
        ranking.completed(table)[[*kept, "ci_low_ms", "ci_high_ms"]].assign(suite=suite)
        for suite, table in zip(SUITES, tables, strict=True)
    ]
    every = pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
    measured = ranking.timed(every)
    rows = measured[(measured["flops"] > 0) & (measured["bytes"] > 0)]
    rows = rows.assign(
        intensity=rows["flops"] / rows["bytes"], gflops=rows["flops"] / rows["median_ms"] / 1e6
    )
    places = list(dict.fromkeys([*zip(rows["device"], rows["hardware"], strict=True), *all_peaks]))
    if not places:
        return style.empty(TITLE, "No device is calibrated, and no measured row has known FLOPs and bytes.")

    looks = style.marks(SUITES)
    figure, panels = style.panels(len(places), 2, inches=(7.0, 4.8))
    for axes, (device, hardware) in zip(panels, places, strict=True):
        own = rows[(rows["device"] == device) & (rows["hardware"] == hardware)]
        _draw_points(axes, own, looks)
        peaks = all_peaks.get((device, hardware))
        _draw_roofs(axes, own, peaks or Peaks())
        doubt = " (not calibrated)" if peaks is None else " (calibrated while busy)" if peaks.busy else ""
        axes.set_title(facets.wrapped(f"{device}: {hardware}{doubt}"), fontsize="medium")
        axes.set(xlabel="Arithmetic intensity (FLOP/byte)", ylabel="Speed (GFLOP/s)")
    handles = {name: Line2D([], [], **looks[name]) for name in rows["suite"].unique()}
    if rows["flags"].str.contains(OVER_PEAK_FLAG).any():
        handles["over the peak: a measuring fault"] = Line2D([], [], **_OVER_PEAK_LOOK)
    if handles:
        style.legend(figure, list(handles.values()), list(handles))
    figure.suptitle(TITLE, fontweight="bold")
    unknown = len(measured) - len(rows)
    remarks = (
        "Marks: median times. Lines: measured peaks. Data that fits in a cache can pass the line of memory.",
        f"Rows without both FLOPs and bytes: {unknown:,}." if unknown else "",
    )
    style.caption(figure, every, *remarks, intervals=False)
    return figure


def _draw_points(axes: Axes, rows: pd.DataFrame, looks: dict[str, dict[str, Any]]) -> None:
    for suite, own in rows.groupby("suite"):
        crowded = len(own) > CROWD
        sns.scatterplot(
            x=own["intensity"],
            y=own["gflops"],
            ax=axes,
            color=looks[suite]["color"],
            marker=looks[suite]["marker"],
            s=14 if crowded else 30,
            alpha=0.5 if crowded else 0.9,
            linewidth=0.3,
            zorder=3 if crowded else 4,
        )
    faults = rows[rows["flags"].str.contains(OVER_PEAK_FLAG)]
    axes.plot(faults["intensity"], faults["gflops"], zorder=5, **_OVER_PEAK_LOOK)


def _draw_roofs(axes: Axes, rows: pd.DataFrame, peaks: Peaks) -> None:
    roofs: dict[float, list[str]] = {}
    for dtype in sorted({"float32", *(dtype_of({"dtype": name}) for name in rows["dtype"].unique())}):
        if flops_per_s := peaks.compute(dtype):
            roofs.setdefault(flops_per_s / 1e9, []).append(dtype)
    slopes = {level.name: level.bytes_per_s / 1e9 for level in peaks.levels} if roofs else {}
    ridges = [roof / slope for roof in roofs for slope in slopes.values()]
    xs, ys = [*rows["intensity"], *ridges] or [1.0], [*rows["gflops"], *roofs] or [1.0]
    left, right = min([min(xs) / 2, *(ridge / 12 for ridge in ridges)]), max(xs) * 4
    bottom = min([*ys, *(slope * left for slope in slopes.values())]) / 1.5
    top = max(ys) * (max(ys) / bottom) ** 0.1 * 1.2
    axes.set(xlim=(left, right), ylim=(bottom, top))
    style.log_axis(axes, "x")
    style.log_axis(axes, "y")

    text: dict[str, Any] = {
        "textcoords": "offset points",
        "fontsize": "x-small",
        "color": "0.2",
    }
    for roof, dtypes in roofs.items():
        axes.plot(
            [roof / max(slopes.values()) if slopes else left, right], [roof, roof], color="0.2", zorder=3.5
        )
        axes.annotate(f"{', '.join(dtypes)}: {roof:,.0f} GFLOP/s", (right, roof), (-4, 3), ha="right", **text)
    for name, slope in slopes.items():
        ends = np.array([left, max(roofs) / slope])
        colour, dashes = ("0.2", "-") if name == MAIN_MEMORY else ("0.55", "--")
        axes.plot(ends, slope * ends, color=colour, linestyle=dashes, zorder=3.5)
    # Levels of nearly one speed would overwrite each other, so they are listed and not labelled in place.
    listed = "\n".join(f"{name}: {slope:,.0f} GB/s" for name, slope in slopes.items())
    axes.annotate(listed, (0, 1), (5, -5), xycoords="axes fraction", va="top", **text)
