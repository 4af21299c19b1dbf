"""The user's own kernels on the roofline: a line through each one's sizes, with its name beside it."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from steadybench.records import contest
from steadybench.report import flagged, frames, marks, style
from steadybench.report.callouts import Callout
from steadybench.report.curves import BASELINE_LOOK, MAX_COLOURED

MAX_LABELS = 12  # in one panel
MAX_OF_A_FAMILY = 5
_UNNAMED_LOOK: dict[str, Any] = {"color": "0.65", "marker": "."}
_HOMES = ("file", "package")  # a table with one of these holds the user's code


def kernel_cells(table: pd.DataFrame) -> dict[str, Any]:
    """`kernel` is each row's name, or empty if it is not the user's. `size` tells its points apart."""
    texts = (*_HOMES, "case", "mode", "params", "sizes", contest.FAMILY, contest.SHAPE, contest.VARIANT)
    rows = frames.completed(table, (*texts, contest.STANDING, contest.BASELINE))
    is_variant, home = rows[contest.FAMILY] != "", rows["file"] + rows["package"]
    modes = (" " + rows["mode"]).where(~rows["mode"].isin(["", "hot_op"]), "")
    names = rows[contest.VARIANT].where(is_variant, rows["case"]) + modes
    owner = rows[contest.FAMILY].where(is_variant, home)
    names = names.where(owner.groupby(names).transform("nunique") == 1, owner + ": " + names)
    return {
        "kernel": names.where(home != "", ""),
        "size": rows[contest.SHAPE].where(is_variant, rows["params"] + rows["sizes"]),
        "family": rows[contest.FAMILY],
        "is_baseline": is_variant & (rows[contest.VARIANT] == rows[contest.BASELINE]),
        "is_notable": rows[contest.STANDING].isin([contest.BEST, contest.REFERENCE]),
    }


def _named(rows: pd.DataFrame) -> list[str]:
    """References and winners first, then the fastest. Every family has a turn before any has a second."""
    kernels = rows.groupby("kernel", sort=False).agg(
        family=("family", "first"), is_notable=("is_notable", "any"), gflops=("gflops", "max")
    )
    kernels = kernels.sort_values(["is_notable", "gflops"], ascending=False)
    turn = kernels.groupby("family").cumcount().where(kernels["family"] != "", 0)
    turn = turn[turn < MAX_OF_A_FAMILY] if len(turn) > MAX_LABELS * 2 // 3 else turn
    return list(turn.sort_values(kind="stable").index[:MAX_LABELS])


def _looks(rows: pd.DataFrame, in_colour: bool) -> dict[str, dict[str, Any]]:
    """Of the kernels that get a name. One family's variants look as they do in the plot of their times."""
    named = _named(rows)
    rows = rows[rows["kernel"].isin(named)]
    rows = rows.iloc[(rows["family"] == "").argsort(kind="stable")]
    baselines = list(rows.loc[rows["is_baseline"], "kernel"][:1])
    others = [name for name in rows["kernel"].unique() if name not in baselines]
    # The look that follows the coloured ones is the baseline's.
    looks = style.styles([*others[:MAX_COLOURED], *baselines, *others[MAX_COLOURED:]])
    looks |= dict.fromkeys(baselines, BASELINE_LOOK)
    return {
        name: {"color": look["color"] if in_colour else "0.15", "marker": look["marker"]}
        for name, look in looks.items()
    }


def draw_kernels(axes: Axes, rows: pd.DataFrame, in_colour: bool) -> list[Callout]:
    """Each label is for a kernel's largest size. Where colours stand for models, kernels do without."""
    looks, callouts = _looks(rows, in_colour), []
    for name, own in rows.sort_values("flops", kind="stable").groupby("kernel", sort=False):
        look = looks.get(str(name), _UNNAMED_LOOK)
        if name in looks:
            top = own.iloc[-1]
            callouts.append(Callout(axes, style.label(name), top["intensity"], top["gflops"], look["color"]))
        at, zorder = (own["intensity"], own["gflops"]), 4.5 if name in looks else 3.2
        if own["flops"].is_unique:  # else another param varies too, and the line would zigzag
            axes.plot(*at, color=look["color"], linewidth=0.7, alpha=0.6, zorder=3.1)
        (dots,) = axes.plot(*at, linestyle="none", markersize=5, zorder=zorder, label=name, **look)
        marks.describe(dots, own["size"])
        flagged.hollow_marks(axes, own, *at, look, 5, zorder + 0.1)
    return callouts
