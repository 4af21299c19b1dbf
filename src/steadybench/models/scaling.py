"""A line for each model along a sweep, and beside it each model's ratio to the pacer."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steadybench.models import captions, ranking
from steadybench.models.standings import without_checkpoint
from steadybench.report import facets, frames, paced, style

LINES_PER_PANEL = len(style.COLOURS)  # so that no two lines of a panel share a colour
VARIANTS_PER_PANEL = 12  # as many as have room for their labels
TIMES = "\N{MULTIPLICATION SIGN}"
FINE_RATIOS = (0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 7, 10)
MAX_FINE_SPAN = 8  # over a wider axis those ticks would crowd


def _variant_looks(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """For one checkpoint. Among engines, each has a colour, and each dtype a mark and a dash."""
    lines = rows.drop_duplicates("line").sort_values(["engine", "dtype", "settings"])
    if lines["engine"].nunique() == 1:
        return [style.styles(part) for part in _dealt(list(lines["line"]))]
    colours, dtypes, looks = style.styles(lines["engine"]), sorted(set(lines["dtype"])), {}
    for line, engine, dtype in zip(lines["line"], lines["engine"], lines["dtype"], strict=True):
        place = dtypes.index(dtype)
        looks[line] = colours[engine] | {"marker": style.MARKERS[place], "linestyle": style.DASHES[place % 3]}
    return [looks]


def _variant_groups(rows: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """The rows of each device and checkpoint; if those are crowded or sweep settings, of each engine."""
    for _, own in rows.groupby(["place", "checkpoint"], sort=False):
        lines = own.drop_duplicates("line")
        fits = len(lines) <= VARIANTS_PER_PANEL and not lines.duplicated(["engine", "dtype"]).any()
        fits &= max(lines["engine"].nunique(), lines["dtype"].nunique()) <= LINES_PER_PANEL
        for group in [own] if fits else (group for _, group in own.groupby("engine")):
            yield group.assign(line=ranking.named(group)["name"])


def _dealt(lines: list[str]) -> list[Any]:
    return np.array_split(np.array(lines, object), -(-len(lines) // LINES_PER_PANEL))


def _line_facets(rows: pd.DataFrame) -> list[tuple[str, pd.DataFrame, dict[str, Any]]]:
    """A panel for each device. If that is crowded, one for each variant too, and then several."""
    rows = rows.assign(place=frames.device_names(rows), line=ranking.named(rows)["name"])
    keys, count = ["place"], rows["line"].nunique()
    if count > LINES_PER_PANEL and count > rows["checkpoint"].nunique() ** 2:
        # Few checkpoints in many variants: each checkpoint's variants belong together.
        return [
            (own["place"].iloc[0], own, looks)
            for own in _variant_groups(rows)
            for looks in _variant_looks(own)
        ]
    if count > LINES_PER_PANEL:
        rows["line"] = ranking.named(rows.assign(engine="", dtype="", format="", settings=""))["name"]
        keys += ["engine", "dtype", "settings"]
    parts = _dealt(sorted(rows["line"].unique(), key=ranking.natural))
    return [
        (str(key[0]), own, style.styles(part))
        for key, own in rows.groupby(keys, sort=False)
        for part in parts
        if own["line"].isin(part).any()
    ]


def scaling(table: pd.DataFrame, title: str, x: tuple[str, str], y: tuple[str, str]) -> Figure:
    """`x` and `y` are each a column and its label."""
    table = ranking.completed(table)
    rows, fewer = captions.fewer(ranking.timed(table))
    if rows.empty:
        return captions.no_data(title, table)
    rate = y[0] == "rank_tokens_per_s"
    rows = _with_ratios(rows, rate)
    has_ratios = rows["ratio"].notna().any() and ranking.entry_names(rows).nunique() > 1
    rows = rows if has_ratios else paced.loosely(rows)
    parts = _line_facets(rows)
    if has_ratios:
        figure, panels = style.panels(2 * len(parts), 2 if len(parts) <= 3 else 4, inches=(5.4, 4.6))
        panels, beside = panels[::2], panels[1::2]
    else:
        columns = 2 if len(parts) == 4 else 3 if len(parts) <= 9 else 4
        (figure, panels), beside = style.panels(len(parts), columns, inches=(5.4, 4.6)), []
    for axes, (place, own, looks) in zip(panels, parts, strict=True):
        facets.set_title(axes, place, captions.sameness(own))
        facets.legend_below(axes, facets.draw_lines(axes, own, looks, x[0], y[0], rate, dodge=not has_ratios))
        _scale(axes, rows, x, y, rate)
    for axes, (_, own, looks) in zip(beside, parts, strict=False):
        _draw_ratios(axes, rows, own.dropna(subset=["ratio"]), looks, x, rate)
    figure.suptitle(title, fontweight="bold")
    has_grey = any(not own["line"].isin(looks).all() for _, own, looks in parts)
    grey = "Grey: the lines of the other panels." if has_grey else ""
    missing = rows["ratio"].isna().sum() if has_ratios else 0
    no_ratio = f"Points with no ratio to the pacer named: {missing}." if missing else ""
    remarks = (no_ratio, "Both axes are logarithmic.", captions.random_remark(rows), grey, fewer)
    captions.caption(figure, table, rows, *remarks, loose=not has_ratios)
    return figure


def _scale(axes: Axes, rows: pd.DataFrame, x: tuple[str, str], y: tuple[str, str], rate: bool) -> None:
    """To hold all `rows`, so that panels compare."""
    axes.set(xlabel=x[1], xlim=facets.log_limits(rows[x[0]]), ylabel=y[1])
    axes.set_ylim(facets.log_limits(rows[y[0]], style.error_bars(rows, rows[y[0]], rate)))
    style.log_axis(axes, "x", rows[x[0]])
    style.log_axis(axes, "y")


def _with_ratios(rows: pd.DataFrame, rate: bool) -> pd.DataFrame:
    """With `ratio`: the time, or the `rate`, over that of the device's usual pacer. Other pacers give none."""
    places = frames.device_names(rows)
    pacers = places.map({place: paced.usual_pacer(own) for place, own in rows.groupby(places)})
    ratios = rows["relative"].where(rows["paced"] & (rows["relative_to"] == pacers))
    return rows.assign(ratio=1 / ratios if rate else ratios)


def _draw_ratios(
    axes: Axes, every: pd.DataFrame, rows: pd.DataFrame, looks: dict[str, Any], x: tuple[str, str], rate: bool
) -> None:
    if not rows["line"].isin(looks).any():
        axes.set_axis_off()
        axes.text(0.5, 0.5, "No ratio to the pacer.", ha="center", color="0.35", transform=axes.transAxes)
        return
    pacer = rows["relative_to"].iloc[0]
    if every["checkpoint"].nunique() == 1:  # the panel beside it has that name
        pacer = without_checkpoint(pacer, rows["checkpoint"].iloc[0])
    pacer = style.label(pacer)
    what, better = ("Throughput", "higher") if rate else ("Time", "lower")
    facets.set_title(axes, f"{what} relative to {pacer}", f"{better} is faster")
    axes.axhline(1, color="0.3", linewidth=0.8, zorder=2)
    facets.draw_lines(axes, rows, looks, x[0], "ratio", rate)
    _scale(axes, every, x, ("ratio", "Ratio to the pacer"), rate)
    low, high = axes.get_ylim()
    if high < MAX_FINE_SPAN * low and low < 1 < high:
        axes.set_yticks([tick for tick in FINE_RATIOS if low <= tick <= high])
    axes.yaxis.set_major_formatter(f"{{x:g}}{TIMES}")
    labels = []
    for end in (
        rows[rows["line"].isin(looks)]
        .sort_values(x[0])
        .drop_duplicates("line", keep="last")
        .to_dict("records")
    ):
        name = f"{style.label(end['line'])}: " if len(end["line"]) <= facets.SHORT_LABEL_CHARS else ""
        early = f" (at {end[x[0]]:,.0f})" if end[x[0]] < every[x[0]].max() else ""
        ratio = f"{end['ratio']:.2f}" if end["ratio"] >= 0.1 else f"{end['ratio']:.2g}"
        labels.append((end["ratio"], f"{name}{ratio}{TIMES}{early}", looks[end["line"]]["color"]))
    facets.label_ends(axes, labels)
