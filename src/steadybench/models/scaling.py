"""A line for each model along a sweep, and beside it each model's ratio to the pacer."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steadybench.models import captions, layout, listed, panels, ranking
from steadybench.models.standings import without_checkpoint
from steadybench.report import facets, frames, paced, style
from steadybench.report.lineup import Lineup

TIMES = "\N{MULTIPLICATION SIGN}"
FINE_RATIOS = (0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 7, 10)
MAX_FINE_SPAN = 8  # over a wider axis those ticks would crowd


def scaling(table: pd.DataFrame, title: str, x: tuple[str, str], y: tuple[str, str]) -> Figure:
    """`x` and `y` are each a column and its label."""
    table = ranking.completed(table)
    rows, fewer = captions.fewer(ranking.timed(table))
    if rows.empty:
        return captions.no_data(title, table)
    rate = y[0] == "rank_tokens_per_s"
    rows = _with_ratios(rows, rate)
    has_ratios = rows["ratio"].notna().any() and ranking.entry_names(rows).nunique() > 1
    rows = rows if has_ratios else paced.loosely(rows).assign(ratio=np.nan)
    if rows[x[0]].nunique() == 1:
        figure, remark = _at_one_point(table, rows, title, x, y, rate)
    else:
        figure, remark = _curves(table, rows, title, x, y, rate), "Both axes are logarithmic."
    missing = rows["ratio"].isna().sum() if has_ratios else 0
    no_ratio = f"Points with no ratio to the pacer named: {missing}." if missing else ""
    remarks = (no_ratio, remark, captions.random_remark(rows), fewer)
    captions.caption(figure, table, rows, *remarks, loose=not has_ratios)
    return figure


def _curves(
    table: pd.DataFrame, rows: pd.DataFrame, title: str, x: tuple[str, str], y: tuple[str, str], rate: bool
) -> Figure:
    parts, has_ratios = panels.grouped(table, rows), rows["ratio"].notna().any()
    longest = max(len(_end_name(line)) for part in parts for line in part.looks)
    layers, more_inches = (2, 0.075 * longest) if has_ratios else (1, 0)
    figure, every = panels.laid_out(parts, title, layers, more_inches)
    for axes, part in zip(every, parts, strict=False):
        facets.draw_lines(axes, part.rows, part.looks, x[0], y[0], rate, dodge=not has_ratios)
        _scale(axes, rows, x, y, rate)
    for axes, part in zip(every[len(parts) :], parts, strict=False):
        _draw_ratios(axes, rows, part.rows.dropna(subset=["ratio"]), part.looks, x, rate, len(parts) > 1)
    panels.add_legends(figure, every, parts)
    return figure


def _at_one_point(
    table: pd.DataFrame, rows: pd.DataFrame, title: str, x: tuple[str, str], y: tuple[str, str], rate: bool
) -> tuple[Figure, str]:
    """One value of `x` makes no lines, so each model gets a row. Returns a remark for the caption too."""
    lineup = Lineup(table)
    rows = lineup.ordered(ranking.named(rows).assign(place=frames.device_names(rows)))
    figure, every, names = listed.panels(lineup, rows, rows["place"].nunique())
    for axes, (place, own) in zip(every, rows.groupby("place", sort=False), strict=True):
        ratios = [f"  ({_ratio(ratio)})" if ratio > 0 else "" for ratio in own["ratio"]]
        texts = [layout.figure(value) + ratio for value, ratio in zip(own[y[0]], ratios, strict=True)]
        listed.draw_marks(axes, lineup, own, names, y[0], rate, texts)
        with_ratio = own.dropna(subset=["ratio"])
        facets.set_title(
            axes, str(place), f"in ( ): relative to {_pacer(rows, with_ratio)}" if any(ratios) else ""
        )
        axes.set_xlabel(y[1])
        listed.scale(axes, rows, y[0], rate, room=0.45 if rows["ratio"].notna().any() else 0.2)
    about = ", ".join(filter(None, [f"{x[1]}: {rows[x[0]].iloc[0]:,.0f}", captions.sameness(rows)]))
    figure.suptitle(f"{title}\n{about}", fontweight="bold")
    return figure, "The axis is logarithmic."


def _scale(axes: Axes, rows: pd.DataFrame, x: tuple[str, str], y: tuple[str, str], rate: bool) -> None:
    axes.set(xlabel=x[1], ylabel=y[1])
    facets.log_scales(axes, rows, x[0], y[0], style.error_bars(rows, rows[y[0]], rate))


def _ratio(ratio: float) -> str:
    return f"{ratio:.2f}{TIMES}" if ratio >= 0.1 else f"{ratio:.2g}{TIMES}"


def _end_name(line: str) -> str:
    short = line.removesuffix(" †")
    return f"{style.label(short)}: " if len(short) <= facets.SHORT_LABEL_CHARS else ""


def _pacer(every: pd.DataFrame, rows: pd.DataFrame) -> str:
    pacer = rows["relative_to"].iloc[0]
    if every["checkpoint"].nunique() == 1:  # a title has that name
        pacer = without_checkpoint(pacer, rows["checkpoint"].iloc[0])
    return style.label(pacer)


def _with_ratios(rows: pd.DataFrame, rate: bool) -> pd.DataFrame:
    """With `ratio`: the time, or the `rate`, over that of the device's usual pacer. Other pacers give none."""
    places = frames.device_names(rows)
    pacers = places.map({place: paced.usual_pacer(own) for place, own in rows.groupby(places)})
    ratios = rows["relative"].where(rows["paced"] & (rows["relative_to"] == pacers))
    return rows.assign(ratio=1 / ratios if rate else ratios)


def _draw_ratios(
    axes: Axes,
    every: pd.DataFrame,
    rows: pd.DataFrame,
    looks: dict[str, Any],
    x: tuple[str, str],
    rate: bool,
    is_small: bool,
) -> None:
    if rows.empty:
        axes.set_axis_off()
        axes.text(0.5, 0.5, "No ratio to the pacer.", ha="center", color="0.35", transform=axes.transAxes)
        return
    what, better = ("Throughput", "higher") if rate else ("Time", "lower")
    heading = f"{what} relative to {_pacer(every, rows)}"
    if is_small:
        axes.set_title(textwrap.fill(heading, facets.TITLE_CHARS - 8), size="small")
    else:
        facets.set_title(axes, heading, f"{better} is faster")
    axes.axhline(1, color="0.3", linewidth=0.8, zorder=2)
    facets.draw_lines(axes, rows, looks, x[0], "ratio", rate)
    _scale(
        axes, every, x, ("ratio", f"Ratio ({better} is faster)" if is_small else "Ratio to the pacer"), rate
    )
    low, high = axes.get_ylim()
    if high < MAX_FINE_SPAN * low and low < 1 < high:
        axes.set_yticks([tick for tick in FINE_RATIOS if low <= tick <= high])
    axes.yaxis.set_major_formatter(f"{{x:g}}{TIMES}")
    labels = []
    for end in rows.sort_values(x[0]).drop_duplicates("line", keep="last").to_dict("records"):
        name = _end_name(end["line"])
        early = f" (at {end[x[0]]:,.0f})" if end[x[0]] < every[x[0]].max() else ""
        labels.append((end["ratio"], f"{name}{_ratio(end['ratio'])}{early}", looks[end["line"]]["color"]))
    facets.label_ends(axes, labels, "small" if is_small else "medium")
