"""Draws one colour's points in one panel."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.transforms import Transform, offset_copy

from steadybench.report.custom import paper
from steadybench.report.custom.selection import DAGGER
from steadybench.report.flagged import HOLLOW

MAX_MARKED = 40  # a longer line is only a line
CROSS = "\N{MULTIPLICATION SIGN}"
_BARS: dict[str, Any] = {"elinewidth": 0.7, "capsize": 1.3, "capthick": 0.7}


def _reach(points: pd.DataFrame, axis: str) -> np.ndarray | None:
    ends = np.array([points[axis] - points[f"{axis}_low"], points[f"{axis}_high"] - points[axis]], float)
    return None if np.isnan(ends).all() else np.clip(ends, 0, None)


def _dots(
    axes: Axes, points: pd.DataFrame, across: str, up: str, look: Mapping[str, Any], place: Transform
) -> None:
    """Each with its own error bars and label, as the report reads them back."""
    for (colour, is_flagged), own in points.groupby(["colour", "flagged"], sort=False):
        dot = {"color": colour, "mfc": HOLLOW if is_flagged else colour, "mew": 0.8, "linestyle": "none"}
        dot |= {"marker": look["marker"], "label": look["label"], "transform": place, "zorder": 4}
        axes.errorbar(own[across], own[up], _reach(own, up), _reach(own, across), **dot, **_BARS)


def _daggers(axes: Axes, points: pd.DataFrame, across: str, up: str) -> None:
    for at in points.loc[points["daggered"], [across, up]].dropna().to_numpy():
        axes.annotate(DAGGER, tuple(at), (2, 2), textcoords="offset points", size=paper.NOTE_POINTS)


def on_scale(axes: Axes, points: pd.DataFrame, look: Mapping[str, Any], joined: bool, shift: float) -> None:
    """`shift` is sideways, in printer's points. A point without a figure breaks the line."""
    points = points.dropna(subset=["x"]).sort_values("x")
    place = offset_copy(axes.transData, axes.get_figure(root=True), x=shift, units="points")
    marked = drawn = points.dropna(subset=["y"])
    line = {"color": look["color"], "transform": place}
    if joined:
        axes.plot(points["x"], points["y"], linestyle=look["linestyle"], **line)
    if joined and len(drawn) > MAX_MARKED:
        axes.fill_between(points["x"], points["y_low"], points["y_high"], alpha=0.25, linewidth=0, **line)
        is_alone = points["y"].shift(1).isna() & points["y"].shift(-1).isna()
        marked = drawn[drawn["flagged"] | is_alone[drawn.index]]
    _dots(axes, marked, "x", "y", look, place)
    _daggers(axes, drawn, "x", "y")
    for x in points.loc[points["failure"] != "", "x"]:
        cross: dict[str, Any] = {"color": look["color"], "weight": "bold", "ha": "center", "va": "center"}
        axes.annotate(CROSS, (x, 0), (shift, 0), axes.get_xaxis_transform(), "offset points", **cross)


def by_name(
    axes: Axes, points: pd.DataFrame, look: Mapping[str, Any], kind: str, thickness: float, sideways: bool
) -> None:
    """`x` holds each point's place among the names. If `sideways`, those run down the left edge."""
    drawn, (across, up) = points.dropna(subset=["y"]), "yx" if sideways else "xy"
    if kind == "line":
        line = points.sort_values("x")
        axes.plot(line[across], line[up], color=look["color"], linestyle=look["linestyle"])
    if kind != "bar":
        _dots(axes, drawn, across, up, look, axes.transData)
    elif len(drawn):
        faces = drawn["colour"].mask(drawn["flagged"], HOLLOW)
        paint: dict[str, Any] = {"color": list(faces), "edgecolor": list(drawn["colour"]), "linewidth": 0.8}
        paint |= {"xerr" if sideways else "yerr": _reach(drawn, "y"), "error_kw": _BARS | {"ecolor": "0.15"}}
        (axes.barh if sideways else axes.bar)(
            drawn["x"], drawn["y"], 0.85 * thickness, label=look["label"], **paint
        )
    _daggers(axes, drawn, across, up)


def causes(axes: Axes, points: pd.DataFrame, sideways: bool) -> None:
    """Why a place among the names lacks its figure, in the colour of the one point that does, or else in grey."""
    for place, own in points[points["y"].isna()].groupby("x"):
        words = ", ".join(own["failure"].replace("", "no value").unique())
        text: dict[str, Any] = {
            "size": paper.NOTE_POINTS,
            "color": own["colour"].iloc[0] if len(own) == 1 else "0.4",
        }
        if sideways:
            is_taken = (
                points.loc[points["x"] == place, "y"] < points["y"].median()
            ).any()  # by other colours
            edge, side = (0.99, "right") if is_taken else (0.01, "left")
            axes.text(edge, place, words, ha=side, va="center", transform=axes.get_yaxis_transform(), **text)
        else:
            axes.text(
                place, 0.02, words, ha="center", rotation=90, transform=axes.get_xaxis_transform(), **text
            )
