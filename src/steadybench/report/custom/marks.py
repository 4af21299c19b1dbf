"""Draws one colour's points in one panel."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.transforms import Transform, blended_transform_factory, offset_copy

from steadybench.report.custom import paper
from steadybench.report.custom.selection import DAGGER
from steadybench.report.flagged import HOLLOW

MAX_MARKED = 40  # a longer line is only a line
_BARS: dict[str, Any] = {"fmt": "none", "elinewidth": 0.7, "capsize": 1.3, "capthick": 0.7, "zorder": 2.5}


def _reach(points: pd.DataFrame, axis: str) -> np.ndarray | None:
    ends = np.array([points[axis] - points[f"{axis}_low"], points[f"{axis}_high"] - points[axis]], float)
    return None if np.isnan(ends).all() else np.clip(ends, 0, None)


def _dots(axes: Axes, points: pd.DataFrame, across: str, up: str, marker: str, place: Transform) -> None:
    for (colour, is_flagged), own in points.groupby(["colour", "flagged"], sort=False):
        face = HOLLOW if is_flagged else colour
        look = {"color": colour, "mfc": face, "mew": 0.8, "marker": marker, "linestyle": "none"}
        axes.plot(own[across], own[up], zorder=4, transform=place, **look)


def _daggers(axes: Axes, points: pd.DataFrame, across: str, up: str) -> None:
    for at in points.loc[points["daggered"], [across, up]].dropna().to_numpy():
        axes.annotate(DAGGER, tuple(at), (2, 2), textcoords="offset points", size=paper.NOTE_POINTS)


def on_scale(axes: Axes, points: pd.DataFrame, look: Mapping[str, Any], joined: bool, shift: float) -> None:
    """`shift` is sideways, in printer's points. A point without a figure breaks the line."""
    points = points.dropna(subset=["x"]).sort_values("x")
    place = offset_copy(axes.transData, axes.get_figure(root=True), x=shift, units="points")
    if joined:
        axes.plot(points["x"], points["y"], color=look["color"], linestyle=look["linestyle"], transform=place)
    drawn = points.dropna(subset=["y"])
    errors = (_reach(drawn, "y"), _reach(drawn, "x"))
    axes.errorbar(drawn["x"], drawn["y"], *errors, ecolor=look["color"], alpha=0.7, transform=place, **_BARS)
    is_alone = points["y"].shift(1).isna() & points["y"].shift(-1).isna()
    marked = drawn[drawn["flagged"] | is_alone[drawn.index]] if joined and len(drawn) > MAX_MARKED else drawn
    _dots(axes, marked, "x", "y", look["marker"], place)
    _daggers(axes, drawn, "x", "y")
    if len(failed := points[points["failure"] != ""]):
        edge = blended_transform_factory(place, axes.transAxes)
        cross = {"marker": "x", "linestyle": "none", "color": look["color"], "mew": 0.9, "clip_on": False}
        axes.plot(failed["x"], [0] * len(failed), transform=edge, zorder=5, **cross)


def by_name(
    axes: Axes, points: pd.DataFrame, look: Mapping[str, Any], kind: str, thickness: float, sideways: bool
) -> None:
    """`x` holds each point's place among the names. If `sideways`, those run down the left edge."""
    drawn, (across, up) = points.dropna(subset=["y"]), "yx" if sideways else "xy"
    if kind == "bar":
        faces = drawn["colour"].mask(drawn["flagged"], HOLLOW)
        paint: dict[str, Any] = {"color": list(faces), "edgecolor": list(drawn["colour"]), "linewidth": 0.8}
        if len(drawn):
            (axes.barh if sideways else axes.bar)(drawn["x"], drawn["y"], 0.85 * thickness, **paint)
    else:
        if kind == "line":
            line = points.sort_values("x")
            axes.plot(line[across], line[up], color=look["color"], linestyle=look["linestyle"])
        _dots(axes, drawn, across, up, look["marker"], axes.transData)
    for colour, own in drawn.groupby("colour", sort=False):
        errors: dict[str, Any] = {f"{'x' if sideways else 'y'}err": _reach(own, "y")}
        axes.errorbar(own[across], own[up], ecolor="0.15" if kind == "bar" else colour, **errors, **_BARS)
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
