"""roofline.png: every row with known work, under the limits of its device."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steadybench.calibration.labelled import draw_kernels, kernel_cells
from steadybench.report import callouts, facets, flagged, frames, marks, style
from steadybench.report.limits import MAIN_MEMORY, OVER_PEAK_FLAG, Peaks, device_peaks, dtype_of
from steadybench.report.lineup import NAMING, Lineup
from steadybench.report.paced import ranked
from steadybench.report.palette import NEUTRAL

TITLE = "Roofline"
MAX_NAMED = 56  # models in the legend
CROWD = 200  # a suite with more points gets smaller marks, under the others
_TEXTS = ("compute_type", *NAMING)
_POINT = (
    "case",
    "implementation",
    "backend",
    "mode",
    "params",
    "layout",
    "context",
    "batch_size",
    "n",
    "k",
    "m",
)
_BACKING = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}  # a slope may pass behind a label
_OVER_PEAK_LOOK: dict[str, Any] = {"marker": "o", "ms": 12, "mfc": "none", "mec": "black", "ls": "none"}


def roofline(tables: Mapping[str, pd.DataFrame]) -> Figure:
    all_peaks = device_peaks(frames.completed(tables.get("calibration")).to_dict("records"))
    usual = frames.completed(None, _TEXTS)
    nothing = usual.assign(suite="", point="", rank_ms=0.0, **kernel_cells(usual))
    known = [
        frames.completed(table, _TEXTS)[usual.columns].assign(
            suite=suite, point=_points(table), rank_ms=ranked(table)["rank_ms"], **kernel_cells(table)
        )
        for suite, table in tables.items()
        # A table with neither work nor times, as one of ratios, has no rows to miss here.
        if suite != "calibration" and len(table) and ("flops" in table or len(frames.timed(table)))
    ]
    every = pd.concat(known or [nothing], ignore_index=True)
    measured = frames.measured(every)
    rows = measured[measured[["flops", "bytes", "median_ms"]].gt(0).all(axis=1)]
    rows = rows.assign(
        arithmetic=list(map(dtype_of, rows.to_dict("records"))),
        intensity=rows["flops"] / rows["bytes"],
        gflops=rows["flops"] / rows["rank_ms"] / 1e6,
    )
    places = list(dict.fromkeys([*zip(rows["device"], rows["hardware"], strict=True), *all_peaks]))
    if not places:
        return style.empty(TITLE, "No device is calibrated, and no measured row has known FLOPs and bytes.")

    (rows, looks), roofless = _with_looks(rows, Lineup(*tables.values())), []
    labels: list[callouts.Callout] = []
    unlabelled = 0
    parts = [
        (place, heading, own)
        for place in places
        for at in [rows[(rows["device"] == place[0]) & (rows["hardware"] == place[1])]]
        for heading, own in list(at.groupby("panel", sort=False)) or [("", at)]
    ]
    spans = np.array([_span(own, all_peaks.get(place) or Peaks()) for place, _, own in parts])
    span = (*spans[:, :2].min(0), *spans[:, 2:].max(0))
    is_split = len(parts) > len(places)
    figure, panels = style.panels(
        len(parts), 3 if is_split and len(parts) != 4 else 2, (4.6, 4.0) if is_split else (7.0, 4.8)
    )
    for axes, ((device, hardware), heading, own) in zip(panels, parts, strict=True):
        _draw_points(axes, own)
        if len(kernels := own[own["kernel"] != ""]):
            labels += (named := draw_kernels(axes, kernels, (rows["model"] == "").all()))
            unlabelled += kernels["kernel"].nunique() - len(named)
        peaks = all_peaks.get((device, hardware))
        _draw_roofs(axes, own, peaks or Peaks(), span)
        roofless += _roofless(own, peaks) if peaks else []
        doubt = " (not calibrated)" if peaks is None else " (calibrated while busy)" if peaks.busy else ""
        facets.set_title(axes, f"{device}: {hardware}{doubt}", heading)
        axes.set(xlabel="Arithmetic intensity (FLOP/byte)", ylabel="Speed (GFLOP/s)")
    if rows["flags"].str.contains(OVER_PEAK_FLAG).any():
        looks["over the peak: a measuring fault"] = _OVER_PEAK_LOOK
    if looks:
        style.legend(figure, looks)
    figure.suptitle(TITLE, fontweight="bold")
    unknown, is_paced = len(measured) - len(rows), bool((rows["rank_ms"] != rows["median_ms"]).any())
    remarks = (
        f"Marks: median times{', or steady ones for paced rows' * is_paced}.",
        "Lines: measured peaks. Data that fits in a cache can pass the line of memory.",
        f"No peak is measured for {', '.join(dict.fromkeys(roofless))}: such rows can pass the flat lines."
        * bool(roofless),
        "A thin line joins a kernel's sizes, and its name is at the largest." * bool(labels),
        f"Grey: {unlabelled:,} more of your kernels." * bool(unlabelled),
        flagged.remark(rows),
        f"Rows without both FLOPs and bytes: {unknown:,}." if unknown else "",
    )
    style.caption(figure, every, *remarks, intervals="")
    if labels:
        callouts.write(figure, labels)
    return figure


def _with_looks(rows: pd.DataFrame, lineup: Lineup) -> tuple[pd.DataFrame, dict[str, dict[str, Any]]]:
    """The rows with `model`, `color`, `marker` and `panel`, and the legend.

    A model has its colour and a suite its mark. Where models share colours, they need the marks too, and each
    of their suites gets a panel.
    """
    rows, suites = rows.assign(model=lineup.names(rows), panel=""), style.marks(rows["suite"])
    keyed = rows.loc[rows["kernel"] == "", "suite"].unique()  # the user's kernels have labels instead
    models, markers = (
        lineup.ordered(rows[rows["model"] != ""]),
        rows["suite"].map(lambda name: suites[name]["marker"]),
    )
    if models.empty:
        return rows.assign(color=rows["suite"].map(lambda name: suites[name]["color"]), marker=markers), {
            name: suites[name] for name in keyed
        }
    rows = rows.assign(color=lineup.colours(rows), marker=markers)
    suites = {name: suites[name] | {"color": NEUTRAL} for name in keyed}
    if lineup.colours(models).nunique() == models["model"].nunique():
        colours = dict(zip(models["model"], lineup.colours(models), strict=True))
        return rows, {name: {"color": own, "linewidth": 6} for name, own in colours.items()} | suites
    looks = {
        name: look | {"linestyle": "none"} for name, look in lineup.looks(models, models["model"]).items()
    }
    rows.loc[models.index, "marker"] = models["model"].map(lambda name: looks[name]["marker"])
    others = {
        name: suites[name] for name in rows.loc[rows["model"] == "", "suite"].unique() if name in suites
    }
    named = looks if len(looks) <= MAX_NAMED else {}
    return rows.assign(panel=rows["suite"].where(rows["model"] != "", "other suites")), named | others


def _points(table: pd.DataFrame) -> list[str]:
    """What each row timed, for a reader who points at its mark."""
    rows = table.reindex(columns=_POINT).itertuples(index=False)
    cells = (
        [(name, cell) for name, cell in zip(_POINT, row, strict=True) if pd.notna(cell) and cell]
        for row in rows
    )
    return [
        ", ".join(cell if isinstance(cell, str) else f"{name} {cell:,.10g}" for name, cell in own)
        for own in cells
    ]


def _draw_points(axes: Axes, rows: pd.DataFrame) -> None:
    for (suite, model), own in rows[rows["kernel"] == ""].groupby(["suite", "model"]):
        size, alpha, zorder = (14, 0.5, 3) if (rows["suite"] == suite).sum() > CROWD else (30, 0.9, 4)
        look: dict[str, Any] = {"color": own["color"].iloc[0], "marker": own["marker"].iloc[0]}
        look |= {"linewidth": 0.3, "edgecolor": "white", "label": ", ".join(filter(None, [model, suite]))}
        dots = axes.scatter(own["intensity"], own["gflops"], size, alpha=alpha, zorder=zorder, **look)
        marks.describe(dots, own["point"])
        flagged.hollow_marks(axes, own, own["intensity"], own["gflops"], look, size**0.5, zorder)
    faults = rows[rows["flags"].str.contains(OVER_PEAK_FLAG)]
    axes.plot(faults["intensity"], faults["gflops"], zorder=5, **_OVER_PEAK_LOOK)


def _roofless(rows: pd.DataFrame, peaks: Peaks) -> list[str]:
    return sorted(dtype for dtype in set(rows["arithmetic"]) if not peaks.compute(dtype))


def _roofs(rows: pd.DataFrame, peaks: Peaks) -> tuple[dict[float, list[str]], dict[str, float]]:
    """The dtypes of each flat line, by its GFLOP/s, and each level's GB/s."""
    roofs: dict[float, list[str]] = {}
    for dtype in sorted({"float32", *rows["arithmetic"]}):
        if flops_per_s := peaks.compute(dtype):
            roofs.setdefault(flops_per_s / 1e9, []).append(dtype)
    return roofs, {level.name: level.bytes_per_s / 1e9 for level in peaks.levels} if roofs else {}


def _span(rows: pd.DataFrame, peaks: Peaks) -> tuple[float, ...]:
    """The left, bottom, right and top that a panel needs."""
    roofs, slopes = _roofs(rows, peaks)
    ridges = [roof / slope for roof in roofs for slope in slopes.values()]
    xs, ys = [*rows["intensity"], *ridges] or [1.0], [*rows["gflops"], *roofs] or [1.0]
    left, right = min([min(xs) / 2, *(ridge / 12 for ridge in ridges)]), max(xs) * 4
    bottom = min([*ys, *(slope * left for slope in slopes.values())]) / 1.5
    return left, bottom, right, max(ys) * (max(ys) / bottom) ** 0.1 * 1.2


def _draw_roofs(axes: Axes, rows: pd.DataFrame, peaks: Peaks, span: tuple[float, ...]) -> None:
    (roofs, slopes), (left, bottom, right, top) = _roofs(rows, peaks), span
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
