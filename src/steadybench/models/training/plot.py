"""train.png: throughput, share of the peak and memory."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from steadybench.models import captions, layout, listed, panels, ranking
from steadybench.report import facets, frames, paced, style
from steadybench.report.lineup import Lineup

TITLE = "Training: forward, backward and AdamW"
_AXES = {"context": "Sequence length (tokens)", "batch_size": "Batch size (sequences)"}
_SHARED = {"context": "sequences of {:,.0f} tokens", "batch_size": "batches of {:,.0f}"}
_MEMORY = "peak_memory_mb"
_SIDE_BY_SIDE = (3, 4)  # so many groups of models get a column each, and others a row


class _Measure(NamedTuple):
    column: str
    label: str

    def of(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The intervals and flags are those of the time, so memory has none."""
        rows = rows.dropna(subset=[self.column])
        return (
            rows.assign(rank_low_ms=np.nan, rank_high_ms=np.nan, flags="") if self.column == _MEMORY else rows
        )


def train(table: pd.DataFrame) -> Figure:
    table = frames.completed(ranking.completed(table), [], ["pct_of_peak_compute", "flops"])
    rows, fewer = captions.fewer(ranking.timed(table))
    if rows.empty:
        return captions.no_data(TITLE, table)
    loose = ranking.entry_names(rows).nunique() == 1  # it has no ratio to another
    rows = (paced.loosely(rows) if loose else rows).assign(
        share=rows["pct_of_peak_compute"] * rows["median_ms"] / rows["rank_ms"],
        gflops=rows["flops"] / rows["rank_ms"] / 1e6,
    )
    has_peak = rows["share"].notna().any()
    measures = [
        _Measure("rank_tokens_per_s", "Throughput (tokens/s)"),
        _Measure("share", "Share of peak FLOP/s (%)") if has_peak else _Measure("gflops", "Speed (GFLOP/s)"),
        _Measure(_MEMORY, "Peak memory (MB)"),
    ]
    measures = [each for each in measures if rows[each.column].notna().any()]
    swept = [name for name in _AXES if rows[name].nunique() > 1]
    same = [text.format(rows[name].iloc[0]) for name, text in _SHARED.items() if name not in swept]
    title = ", ".join([TITLE, *same])
    figure = _curves(table, rows, measures, swept, title) if swept else _listed(table, rows, measures, title)
    remarks = (
        "" if has_peak else "No share of the peak: that needs `calibrate` and a known architecture.",
        "On a CPU, memory is the whole process's, with its libraries.",
        captions.random_remark(rows),
        fewer,
    )
    captions.caption(figure, table, rows, *remarks, loose=loose)
    return figure


def _from_zero(rows: pd.DataFrame, column: str, room: float) -> tuple[float, float]:
    """One wild interval must not flatten the rest."""
    ends = rows[column] + np.nan_to_num(style.error_bars(rows, rows[column], rate=True)[1])
    return 0, min(ends.max(), 1.5 * rows[column].max()) * room


def _grid(parts: int, measures: int) -> tuple[Figure, np.ndarray, int]:
    """Axes [part, measure], and the measure whose axes take a part's title. A few parts fit a screen."""
    if parts in _SIDE_BY_SIDE:
        figure, every = style.panels(parts * measures, parts, (3.4, 2.5))
        return figure, np.array(every).reshape(measures, parts).T, 0
    figure, every = style.panels(parts * measures, measures, (4.0, 2.7 + 1.6 / parts))
    return figure, np.array(every).reshape(parts, measures), measures // 2


def _curves(
    table: pd.DataFrame, rows: pd.DataFrame, measures: list[_Measure], swept: list[str], title: str
) -> Figure:
    x, *by = swept
    parts = panels.grouped(table, rows.sort_values("batch_size", kind="stable"), by)
    titles = [
        (*part.title, *(_SHARED[name].format(part.rows[name].iloc[0]) for name in by)) for part in parts
    ]
    common = [text for text in titles[0] if all(text in own for own in titles)]
    figure, grid, titled = _grid(len(parts), len(measures))
    for part, every, own in zip(parts, grid, titles, strict=True):
        facets.set_title(every[titled], *(text for text in own if text not in common))
        for axes, measure in zip(every, measures, strict=True):
            facets.draw_lines(axes, measure.of(part.rows), part.looks, x, measure.column, rate=True)
            axes.set(xlabel=_AXES[x], ylabel=measure.label, xlim=facets.log_limits(rows[x]))
            axes.set_ylim(_from_zero(measure.of(rows), measure.column, 1.08))
            style.log_axis(axes, "x", rows[x])
    figure.suptitle(f"{title}\n{', '.join(filter(None, common))}".strip(), fontweight="bold")
    if len(parts) == 1:
        style.legend_across(figure, parts[0].looks)
    else:
        panels.add_legends(figure, list(grid[:, titled or -1]), parts)
    return figure


def _listed(table: pd.DataFrame, rows: pd.DataFrame, measures: list[_Measure], title: str) -> Figure:
    """One point makes no lines, so each model gets a row."""
    lineup, places = Lineup(table), frames.device_names(rows)
    rows, is_one_place = ranking.named(rows), places.nunique() == 1
    rows = lineup.ordered(rows if is_one_place else rows.assign(name=rows["name"] + ", " + places))
    figure, every, names = listed.panels(lineup, rows, len(measures))
    for axes, measure in zip(every, measures, strict=True):
        own = measure.of(rows)
        texts = list(map(layout.figure, own[measure.column]))
        listed.draw_marks(axes, lineup, own, names, measure.column, True, texts)
        axes.set(xlabel=measure.label, xlim=_from_zero(own, measure.column, 1.25))
    about = ", ".join(filter(None, [places.iloc[0] * is_one_place, captions.sameness(rows)]))
    figure.suptitle(f"{title}\n{about}".strip(), fontweight="bold")
    return figure
