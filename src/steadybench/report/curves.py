"""Times against size, with a line for each variant or case. Rows that have no size to vary get bars."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from steadybench.plugin.variants import spelt
from steadybench.records import contest
from steadybench.records.contest import BASELINE, FAMILY, SPEEDUPS, STANDING, VARIANT
from steadybench.report import bars, facets, flagged, frames, leads, paced, style
from steadybench.report.palette import COLOURS, MARKERS
from steadybench.report.units import duration

MAX_CHARTS = 12
MAX_COLOURED = 6  # lines of a panel, besides the baseline's
CHART_INCHES = (5.8, 4.4)
LOG_RATIO = 4  # sizes that span less get a linear axis
BASELINE_LOOK = {"color": "black", "marker": "X", "linestyle": "--"}
_FAINT_LOOK = {"color": "0.68", "marker": ".", "linestyle": "-", "linewidth": 0.7}
Values = Mapping[str, str]  # params, as text


@dataclass
class _Chart:
    title: str
    place: str
    x_name: str
    rows: pd.DataFrame  # with `line` and `x`
    baseline: str = ""  # of variants

    @property
    def has_speedups(self) -> bool:
        return bool(self.baseline and self.rows["speedup"].notna().any())


def _number(value: str | None) -> float:
    return leads.number({"": value}, "")


def _size_axis(points: Sequence[Values]) -> tuple[list[str], list[str]]:
    """The numeric param with the most values and those that move with it; and the others that vary."""
    names = dict.fromkeys(name for point in points for name in point)
    counts = {name: len({repr(point.get(name)) for point in points}) for name in names}
    varied = [name for name in names if counts[name] > 1]
    numeric = [
        name for name in varied if name != "#" and all(math.isfinite(_number(p.get(name))) for p in points)
    ]
    if not numeric:
        return [], varied
    x = max(numeric, key=lambda name: (counts[name], max(_number(point[name]) for point in points)))
    tied = [n for n in numeric if n != x and len({(p[x], p[n]) for p in points}) == counts[x] == counts[n]]
    along = [name for name in numeric if name == x or name in tied]
    return along, [name for name in varied if name not in along]


def _axis_name(names: Sequence[str], points: Sequence[Values]) -> str:
    equal = [name for name in names if all(point[name] == point[names[0]] for point in points)]
    others = [name for name in names if name not in equal]
    return " = ".join(equal) + f" (with {', '.join(others)})" * bool(others)


def _on_axis(rows: pd.DataFrame) -> tuple[str, pd.DataFrame]:
    """With `x`, and the `rest` that tells their curves apart. The name is empty if there is no curve."""
    points = list(rows["sizes"])
    along, others = _size_axis(points)
    if not along:
        return "", rows
    rest = [spelt({name: point[name] for name in others if name in point}) for point in points]
    rows = rows.assign(x=[float(point[along[0]]) for point in points], rest=rest)
    return _axis_name(along, points) if rows.groupby("rest")["x"].nunique().max() > 1 else "", rows


def _charts(rows: pd.DataFrame, place: str, title: str) -> Iterator[_Chart]:
    """Each family has its own. Other cases share one if their axes have the same name."""
    for (family, mode), own in rows[rows[BASELINE] != ""].groupby([FAMILY, "mode"], sort=False):
        x_name, own = _on_axis(own)
        for rest, same in own.groupby("rest", sort=False) if x_name else ():
            heading = " ".join(filter(None, map(str, [family, rest, mode if mode != "hot_op" else ""])))
            yield _Chart(
                heading, place, x_name, same.assign(line=same[VARIANT]), same[BASELINE].mode().iloc[0]
            )
    along = defaultdict(list)
    for name, own in rows[rows[BASELINE] == ""].groupby("line", sort=False):
        x_name, own = _on_axis(own)
        for rest, same in own.groupby("rest", sort=False) if x_name else ():
            along[x_name].append(same.assign(line=f"{name} {rest}".strip()))
    for x_name, lines in along.items():
        for start in range(0, len(lines), MAX_COLOURED):
            yield _Chart(title, place, x_name, pd.concat(lines[start : start + MAX_COLOURED]))


def time_by_size(
    table: pd.DataFrame,
    lines: "pd.Series[str]",
    sizes: Sequence[Values],
    names: "pd.Series[str]",
    title: str,
    *remarks: str,
) -> Figure:
    """For each row: its case's name in `lines`, its params in `sizes` (a variant's without its settings), and
    all of that in `names`, for a bar."""
    texts = (FAMILY, VARIANT, BASELINE, STANDING, "mode", "checked", "measures")
    every = frames.completed(table, texts, (*SPEEDUPS, "peak_memory_mb"))
    every = paced.ranked(every).assign(line=list(lines), sizes=list(sizes), name=list(names))
    rows = frames.measured(every)
    is_weighed = (rows["measures"] == "memory") & rows["peak_memory_mb"].notna()
    rows, weighed = rows[~is_weighed], rows[is_weighed]
    places = rows.groupby(frames.device_names(rows), sort=False)
    charts = [chart for place, own in places for chart in _charts(own, str(place), title)]
    charts, extra = charts[:MAX_CHARTS], len(charts) - MAX_CHARTS
    if not charts and weighed.empty and not (rows[BASELINE] != "").any():
        return bars.time_per_call(table, names, title, *remarks)
    rest = rows.drop(index=[label for chart in charts for label in chart.rows.index])
    listed = [
        (str(at), own)
        for part in (rest, weighed)
        for at, own in part.groupby(frames.device_names(part), sort=False)
    ]
    figure, chart_panels, bar_panels = _laid_out(charts, [len(own) for _, own in listed])
    for chart, panels in zip(charts, chart_panels, strict=True):
        _draw_chart(chart, panels)
    for (place, own), axes in zip(listed, bar_panels, strict=True):
        shown = _best_first(own).head(bars.MAX_ROWS)
        if shown.index[0] in weighed.index:
            bars.draw_peaks(axes, shown, list(shown["name"]))
        else:
            bars.draw_times(axes, shown, list(shown["name"]), shown["rank_ms"].to_numpy(float))
        facets.set_title(axes, title, place)
        axes.set_xlabel(axes.get_xlabel().replace("Median time", "Time"))  # a paced row's is its steady time
    is_cut = any(len(own) > bars.MAX_ROWS for _, own in listed)
    said = (
        *_intervals(rows),
        f"Not checked against a reference: {(rows['checked'] != 'True').sum():,} points."
        * _any_unchecked(rows),
        "Orange rows: output not checked." * bool((rest["checked"] != "True").any()),
        flagged.remark(rows),
        f"{extra} more panels of curves are drawn as bars." * (extra > 0),
        f"Only the first {bars.MAX_ROWS} bars of each device are drawn." * is_cut,
    )
    style.caption(figure, table, *said, *remarks, intervals="")
    return figure


def _any_unchecked(rows: pd.DataFrame) -> bool:
    return bool(((rows["checked"] != "True") & (rows[STANDING] != contest.REFERENCE)).any())


def _intervals(rows: pd.DataFrame) -> Iterator[str]:
    if rows["paced"].any():
        yield "Variants take turns with a pacer. Their bands and lines: 95% interval of the ratio to it."
    if len(alone := rows[~rows["paced"]]):
        has_interval = alone["ci_low_ms"].notna().any()
        start = "Other bands and lines" if rows["paced"].any() else "Bands and lines"
        yield f"{start}: 95% interval over rounds." if has_interval else "One round: no interval."


def _best_first(rows: pd.DataFrame) -> pd.DataFrame:
    """Variants by time within each shape, which keeps its place; and named with their standing."""
    is_variant = rows[BASELINE] != ""
    shapes = (
        rows.reindex(columns=[FAMILY, contest.SHAPE])
        .astype(object)
        .fillna("")
        .astype(str)
        .agg(" ".join, axis=1)
    )
    order = pd.factorize(shapes.where(is_variant, rows.index.astype(str)))[0]
    marked = (" [" + rows[STANDING] + "]").where(rows[STANDING].isin([contest.BEST, contest.TIED]), "")
    return rows.assign(order=order, name=rows["name"] + marked).sort_values(["order", "rank_ms"])


def _laid_out(
    charts: Sequence[_Chart], bar_counts: Sequence[int]
) -> tuple[Figure, list[list[Axes]], list[Axes]]:
    """Two panels to a row, where a family's times and speed-ups stay side by side. Bars take a whole row."""
    spans = [1 + chart.has_speedups for chart in charts]
    columns, starts, used = max(1, min(2, sum(spans))), [], 0
    for span in spans:
        starts.append(used := used + (span == 2 and used % 2))
        used += span
    chart_rows = -(-used // columns)
    heights = [CHART_INCHES[1]] * chart_rows
    heights += [1.3 + bars.ROW_INCHES * min(count, bars.MAX_ROWS) for count in bar_counts]
    figure = Figure(figsize=(max(7.0, CHART_INCHES[0] * columns), sum(heights)), layout="constrained")
    # Apart, so that the bars' long names leave the curves their room.
    parts = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    cells = [axes for part in parts[:chart_rows] for axes in part.subplots(1, columns, squeeze=False)[0]]
    panels = [cells[start : start + span] for start, span in zip(starts, spans, strict=True)]
    for unused in set(cells) - {axes for own in panels for axes in own}:
        unused.set_axis_off()
    return figure, panels, [part.subplots() for part in parts[chart_rows:]]


def _looks(chart: _Chart) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """Those of the lines that stand out, and the names of the others. A line that wins anywhere comes first."""
    rows = chart.rows[chart.rows["line"] != chart.baseline]
    names = list(dict.fromkeys(rows["line"]))
    behind = (rows["rank_ms"] / rows.groupby("x")["rank_ms"].transform("min")).groupby(rows["line"])
    wins, usual = behind.min() == 1, behind.median()
    chosen = set(sorted(names, key=lambda name: (not wins[name], usual[name]))[:MAX_COLOURED])
    looks: dict[str, dict[str, Any]] = {
        name: {"color": colour, "marker": marker, "linestyle": "-"}
        for name, colour, marker in zip(filter(chosen.__contains__, names), COLOURS, MARKERS, strict=False)
    }
    looks |= {chart.baseline: BASELINE_LOOK} if chart.baseline else {}
    return looks, [name for name in names if name not in chosen]


def _draw_chart(chart: _Chart, panels: Sequence[Axes]) -> None:
    looks, faint = _looks(chart)
    every = dict.fromkeys(faint, _FAINT_LOOK) | looks
    _draw_lines(panels[0], chart, chart.rows, every, ("rank_ms", "rank_low_ms", "rank_high_ms"))
    panels[0].yaxis.set_major_formatter(lambda ms, _: duration(ms) if ms > 0 else "0")
    panels[0].set_ylabel("Time per call")
    facets.set_title(panels[0], style.label(chart.title), chart.place)
    if chart.has_speedups:
        rows = chart.rows[chart.rows["speedup"].notna() & (chart.rows[BASELINE] == chart.baseline)]
        _draw_lines(panels[1], chart, rows, every, SPEEDUPS)
        panels[1].set_ylabel("Speed-up (higher is better)")
        facets.set_title(panels[1], f"Speed-up over {style.label(chart.baseline)}")
    keys = looks | ({f"{len(faint)} more": _FAINT_LOOK} if faint else {})
    facets.legend_below(panels[0], {name: Line2D([], [], **look) for name, look in keys.items()})


def _draw_lines(
    axes: Axes, chart: _Chart, rows: pd.DataFrame, looks: Mapping[str, Any], columns: Sequence[str]
) -> None:
    y, low, high = columns
    lines = dict(iter(rows.sort_values("x").groupby("line")))
    for name, look in looks.items():
        if (own := lines.get(name)) is not None:
            is_faint = look is _FAINT_LOOK
            band = {"color": look["color"], "alpha": 0.1 if is_faint else 0.18, "linewidth": 0}
            axes.fill_between(own["x"], own[low], own[high], **band)
            # A band needs two points, and the page reads a mark's interval from its bar.
            errors = np.clip([own[y] - own[low], own[high] - own[y]], 0, None)
            axes.errorbar(
                own["x"], own[y], errors, fmt="none", ecolor=look["color"], alpha=0.4, elinewidth=0.8
            )
            axes.plot(own["x"], own[y], ms=4.5, zorder=2.5 if is_faint else 3, label=name, **look)
            flagged.hollow_marks(axes, own, own["x"], own[y], look, 4.5, 2.6 if is_faint else 4)
    axes.set_ylim(facets.log_limits(rows[y], np.array([rows[y] - rows[low], rows[high] - rows[y]])))
    style.log_axis(axes, "y")
    sizes = chart.rows["x"]
    if sizes.min() > 0 and sizes.max() >= LOG_RATIO * sizes.min():
        axes.set_xlim(facets.log_limits(sizes))
        style.log_axis(axes, "x", sizes if _are_apart(np.log(sizes.unique())) else None)
    elif _are_apart(sizes.unique()):
        axes.set_xticks(sizes.unique(), [f"{size:,.10g}" for size in sizes.unique()])
    axes.set_xlabel(style.label(chart.x_name))


def _are_apart(places: np.ndarray) -> bool:
    """Whether each has room for a label."""
    return len(places) < 2 or bool(np.diff(np.sort(places)).min() > np.ptp(places) / 9)
