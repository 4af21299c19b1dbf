"""roofline.png: every row with known work, under the limits of its device."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steadybench.report import facets, flagged, frames, style
from steadybench.report.limits import MAIN_MEMORY, OVER_PEAK_FLAG, Peaks, device_peaks, dtype_of

TITLE = "Roofline"
CROWD = 200  # a suite with more points gets smaller marks, under the others
_BACKING = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}  # a slope may pass behind a label
_OVER_PEAK_LOOK: dict[str, Any] = {"marker": "o", "ms": 12, "mfc": "none", "mec": "black", "ls": "none"}


def roofline(tables: Mapping[str, pd.DataFrame]) -> Figure:
    all_peaks = device_peaks(frames.completed(tables.get("calibration")).to_dict("records"))
    usual = frames.completed(None, ["compute_type"])
    parts = [
        frames.completed(table, ["compute_type"])[usual.columns].assign(suite=suite)
        for suite, table in tables.items()
        # A table with neither work nor times, as one of ratios, has no rows to miss here.
        if suite != "calibration" and len(table) and ("flops" in table or len(frames.timed(table)))
    ]
    every = pd.concat(parts or [usual.assign(suite="")], ignore_index=True)
    measured = frames.measured(every)
    rows = measured[measured[["flops", "bytes", "median_ms"]].gt(0).all(axis=1)]
    rows = rows.assign(
        dtype=list(map(dtype_of, rows.to_dict("records"))),
        intensity=rows["flops"] / rows["bytes"],
        gflops=rows["flops"] / rows["median_ms"] / 1e6,
    )
    places = list(dict.fromkeys([*zip(rows["device"], rows["hardware"], strict=True), *all_peaks]))
    if not places:
        return style.empty(TITLE, "No device is calibrated, and no measured row has known FLOPs and bytes.")

    looks, roofless = style.marks(rows["suite"]), []
    figure, panels = style.panels(len(places), 2, inches=(7.0, 4.8))
    for axes, (device, hardware) in zip(panels, places, strict=True):
        own = rows[(rows["device"] == device) & (rows["hardware"] == hardware)]
        _draw_points(axes, own, looks)
        peaks = all_peaks.get((device, hardware))
        _draw_roofs(axes, own, peaks or Peaks())
        roofless += _roofless(own, peaks) if peaks else []
        doubt = " (not calibrated)" if peaks is None else " (calibrated while busy)" if peaks.busy else ""
        facets.set_title(axes, f"{device}: {hardware}{doubt}")
        axes.set(xlabel="Arithmetic intensity (FLOP/byte)", ylabel="Speed (GFLOP/s)")
    if rows["flags"].str.contains(OVER_PEAK_FLAG).any():
        looks["over the peak: a measuring fault"] = _OVER_PEAK_LOOK
    if looks:
        style.legend(figure, looks)
    figure.suptitle(TITLE, fontweight="bold")
    unknown = len(measured) - len(rows)
    remarks = (
        "Marks: median times. Lines: measured peaks. Data that fits in a cache can pass the line of memory.",
        f"No peak is measured for {', '.join(dict.fromkeys(roofless))}: such rows can pass the flat lines."
        * bool(roofless),
        flagged.remark(rows),
        f"Rows without both FLOPs and bytes: {unknown:,}." if unknown else "",
    )
    style.caption(figure, every, *remarks, intervals="")
    return figure


def _draw_points(axes: Axes, rows: pd.DataFrame, looks: dict[str, dict[str, Any]]) -> None:
    for suite, own in rows.groupby("suite"):
        size, alpha, zorder = (14, 0.5, 3) if len(own) > CROWD else (30, 0.9, 4)
        look: dict[str, Any] = looks[suite] | {"linestyle": "-", "linewidth": 0.3, "edgecolor": "white"}
        axes.scatter(own["intensity"], own["gflops"], size, alpha=alpha, zorder=zorder, **look)
        flagged.hollow_marks(axes, own, own["intensity"], own["gflops"], look, size**0.5, zorder)
    faults = rows[rows["flags"].str.contains(OVER_PEAK_FLAG)]
    axes.plot(faults["intensity"], faults["gflops"], zorder=5, **_OVER_PEAK_LOOK)


def _roofless(rows: pd.DataFrame, peaks: Peaks) -> list[str]:
    return sorted(dtype for dtype in set(rows["dtype"]) if not peaks.compute(dtype))


def _draw_roofs(axes: Axes, rows: pd.DataFrame, peaks: Peaks) -> None:
    roofs: dict[float, list[str]] = {}
    for dtype in sorted({"float32", *rows["dtype"]}):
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

    text: dict[str, Any] = {"textcoords": "offset points", "fontsize": "x-small", "color": "0.2"}
    for roof, dtypes in roofs.items():
        axes.plot(
            [roof / max(slopes.values()) if slopes else left, right], [roof, roof], color="0.2", zorder=3.5
        )
        axes.annotate(
            f"{', '.join(dtypes)}: {roof:,.0f} GFLOP/s",
            (right, roof),
            (-4, 3),
            ha="right",
            bbox=_BACKING,
            zorder=3.6,
            **text,
        )
    for name, slope in slopes.items():
        # Bandwidth still bounds the rows that no flat line does.
        ends = np.array([left, (top if _roofless(rows, peaks) else max(roofs)) / slope])
        colour, dashes = ("0.2", "-") if name == MAIN_MEMORY else ("0.55", "--")
        axes.plot(ends, slope * ends, color=colour, linestyle=dashes, zorder=3.5)
    # Levels of nearly one speed would overwrite each other, so they are listed and not labelled in place.
    listed = "\n".join(f"{name}: {slope:,.0f} GB/s" for name, slope in slopes.items())
    axes.annotate(listed, (0, 1), (5, -5), xycoords="axes fraction", va="top", **text)
