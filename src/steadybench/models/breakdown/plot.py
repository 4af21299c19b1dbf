"""The parts of a step, stacked, against context."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from steadybench.models import captions, panels, ranking
from steadybench.models.breakdown import PART_COLUMNS, PROFILER_COLUMN, TOLERANCE_PCT
from steadybench.report import flagged, frames, style

TITLE = "Where a decode step's time goes"
# None of these is a model's colour.
LOOKS = {
    "Attention": "#2c3172",
    "Feed-forward or experts": "#61aa90",
    "Head": "#d9c77a",
    "The rest": "#c4c4c4",
}
STEP_LOOK: dict[str, Any] = {"color": "0.1", "marker": "D", "linestyle": "none"}
MAX_PANELS = 36
MAX_TICKS = 5  # that fit side by side


def _each_apart(table: pd.DataFrame, rows: pd.DataFrame) -> list[panels.Panel]:
    """A row of panels for each panel of the other plots."""
    return [
        panels.Panel(
            (*group.title[:2], f"{line}  {group.title[2]}".strip()),
            group.rows[group.rows["line"] == line].sort_values("context"),
            {},
            (str(number),),
        )
        for number, group in enumerate(panels.grouped(table, rows))
        for line in group.looks
    ]


def _draw(axes: Axes, rows: pd.DataFrame, contexts: list[float]) -> None:
    x, bottom = np.searchsorted(contexts, rows["context"]), np.zeros(len(rows))
    for column, (name, colour) in zip(PART_COLUMNS, LOOKS.items(), strict=True):
        axes.bar(x, rows[column], 0.72, bottom, color=colour, label=name, linewidth=0.4)
        bottom = bottom + rows[column].to_numpy()
    bars = style.error_bars(rows, rows["rank_ms"])
    axes.errorbar(x, rows["rank_ms"], bars, markersize=4.5, capsize=2, label="The timed step", **STEP_LOOK)
    flagged.hollow_marks(axes, rows, x, rows["rank_ms"], STEP_LOOK, 5)
    turned = 45 * (len(contexts) > MAX_TICKS)
    axes.set_xticks(range(len(contexts)), [f"{context:,.0f}" for context in contexts], rotation=turned)
    axes.set(xlim=(-0.7, len(contexts) - 0.3), xlabel="Context (tokens)", ylabel="Time per step (ms)")
    axes.grid(False, axis="x")


def _sum_remark(rows: pd.DataFrame) -> str:
    """Of the stacks as they are drawn. Each column is its own median over rounds, so `pct_of_step` may differ."""
    sums = 100 * rows[list(PART_COLUMNS)].sum(axis=1) / rows["rank_ms"]
    low, high = sums.min(), sums.max()
    span = f"{low:.0f}%" + f" to {high:.0f}%" * (round(low) != round(high))
    off = ((sums - 100).abs() > TOLERANCE_PCT).sum()
    doubt = f" {off} of {len(rows)} stacks miss it by over {TOLERANCE_PCT}%: do not trust their parts."
    most = rows[PROFILER_COLUMN].max()
    less = f" less the profiler's own time (up to {most:.0f}%)," * bool(most >= 1)
    return f"The parts are from a profiled pass,{less} and sum to {span} of the timed step." + doubt * bool(
        off
    )


def breakdown(table: pd.DataFrame) -> Figure:
    rows = ranking.timed(frames.completed(table, [], [*PART_COLUMNS, PROFILER_COLUMN])).dropna(
        subset=list(PART_COLUMNS)
    )
    if rows.empty:
        return captions.no_data(TITLE, table)
    steadied = rows["rank_ms"] / rows["median_ms"]
    rows = rows.assign(**{column: rows[column] * steadied for column in PART_COLUMNS})
    every = _each_apart(table, rows)
    parts = every[:MAX_PANELS]
    drawn = pd.concat([part.rows for part in parts])
    figure, axes = panels.laid_out(parts, f"{TITLE}, batch of {rows['batch_size'].max():,.0f}")
    tallest = np.maximum(drawn[list(PART_COLUMNS)].sum(axis=1), drawn["rank_ms"]).max()
    for own, part in zip(axes, parts, strict=True):
        _draw(own, part.rows, sorted(drawn["context"].unique()))
        own.set_ylim(0, 1.1 * tallest)
    looks = {name: Patch(color=colour) for name, colour in LOOKS.items()}
    style.legend_across(figure, {**looks, "The timed step": Line2D([], [], **STEP_LOOK)})
    fewer = f"Only {MAX_PANELS} of {len(every)} panels are drawn." * (len(every) > MAX_PANELS)
    captions.caption(figure, table, drawn, _sum_remark(drawn), captions.random_remark(drawn), fewer)
    return figure
