"""capacity.png: latency against load."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from steadybench.models import captions, ranking
from steadybench.models.capacity import wording
from steadybench.models.capacity.search import LIMITED, MAX_LOAD
from steadybench.models.capacity.table import as_table, estimates
from steadybench.report import facets, flagged, frames, style
from steadybench.report.lineup import Lineup

TITLE = "Estimated latency against load"
LOADS = np.linspace(0.1, MAX_LOAD, 17)  # shares of saturation
MAX_LINES, MAX_ROWS = 7, 4
PANEL_INCHES = (3.9, 3.3)
# An outcome's field: its label, and the column of its limit.
_PANELS = {
    "ttft_ms": ("Time to first token", "ttft_limit_ms"),
    "token_ms": ("Time per token", "latency_limit_ms"),
    "request_ms": ("Whole request", ""),
}
_LIMIT: dict[str, Any] = {"color": "0.25", "linestyle": (0, (8, 4)), "linewidth": 1}
_MEDIAN: dict[str, Any] = {"linewidth": 0.9, "alpha": 0.5}
_MARK_POINTS = 7


def _draw_line(axes: Axes, row: "pd.Series[Any]", field: str, look: dict[str, Any]) -> list[float]:
    server, slots, name = row["server"], row["slots"], row["name"]
    highest = [row["requests_per_s"]] * (row["status"] == "ok")
    rates = sorted([*LOADS * server.costs.saturation_per_s(slots), *highest])
    outcomes = [getattr(server.at(per_s, slots), field) for per_s in rates]
    high, median = ([each[percentile] for each in outcomes] for percentile in (LIMITED, 50))
    line: dict[str, Any] = look | {"marker": ""}
    axes.plot(rates, high, **line, linewidth=1.8, label=f"{name}, {LIMITED}th percentile")
    axes.plot(rates, median, **line, **_MEDIAN, label=f"{name}, median")
    if highest:
        at = highest, [high[rates.index(*highest)]]
        axes.plot(*at, **look, markersize=_MARK_POINTS, zorder=3, label=f"{name}, at its limit")
        flagged.hollow_marks(axes, row.to_frame().T, *at, look, _MARK_POINTS)
    return [ms for ms in (*high, *median) if ms > 0]


def _draw(axes: Axes, rows: pd.DataFrame, field: str, looks: dict[str, Any]) -> list[float]:
    """Returns the times that the axis must hold. A limit far above them would only flatten the lines."""
    label, limit = _PANELS[field]
    times = [ms for _, row in rows.iterrows() for ms in _draw_line(axes, row, field, looks[row["name"]])]
    if not times:
        axes.text(0.5, 0.5, "an answer of one token", ha="center", color="0.35", transform=axes.transAxes)
    elif limit and (limit_ms := rows[limit].iloc[0]) < 10 * max(times):
        axes.axhline(limit_ms, **_LIMIT)
        times.append(limit_ms)
    axes.set(xlabel="Load (requests/s)", ylabel=label)
    return times


def _tick(ms: float, _: object = None) -> str:
    return f"{ms / 1e3:g} s" if ms >= 1e3 else f"{ms:g} ms"


def _draw_all(panels: list[Axes], groups: list[tuple[str, pd.DataFrame]], looks: dict[str, Any]) -> None:
    """The panels of a column share their scale."""
    rates = [
        share * server.costs.saturation_per_s(slots)
        for _, rows in groups
        for server, slots in zip(rows["server"], rows["slots"], strict=True)
        for share in (LOADS[0], LOADS[-1])
    ]
    rates += [per_s for _, rows in groups for per_s in rows["requests_per_s"].dropna()]
    for number, field in enumerate(_PANELS):
        column = panels[number :: len(_PANELS)]
        times = [
            ms
            for axes, (_, rows) in zip(column, groups, strict=True)
            for ms in _draw(axes, rows, field, looks)
        ]
        for axes in column:
            axes.set(xlim=facets.log_limits(rates), ylim=facets.log_limits(times or [1]))
            for which in "xy":
                style.log_axis(axes, which)
            axes.yaxis.set_major_formatter(_tick)
    for axes, (title, _) in zip(panels[1 :: len(_PANELS)], groups, strict=True):
        facets.set_title(axes, *title.split("\n"))


def capacity(requests: pd.DataFrame, **serving: Any) -> Figure:
    limits = {name: [max(serving[name])] for name in wording.QUESTION[2:] if serving[name]}
    found = list(estimates(requests, **serving | limits))
    table = ranking.completed(as_table(found))
    table = table.assign(server=[each.server for each in found], slots=[each.slots for each in found])
    if table.empty:
        return style.empty(TITLE, "Set serving.prompt_tokens and serving.output_tokens.")
    table = ranking.named(table)
    rows = table[table["server"].notna()].sort_values("requests_per_s", ascending=False, kind="stable")
    if rows.empty:
        return style.empty(
            TITLE, f"No estimate. {style.label(table['name'].iloc[0])}: {table['note'].iloc[0]}"
        )
    names = list(dict.fromkeys(rows["name"]))
    drawn = rows[rows["name"].isin(names[:MAX_LINES])].sort_index()
    groups = [
        (f"{wording.request_of(own.iloc[0].to_dict())}\n{frames.device_names(own).iloc[0]}", own)
        for _, own in drawn.groupby(["prompt_tokens", "output_tokens", "device", "hardware"], sort=False)
    ]
    lineup = Lineup(requests)
    in_order = lineup.ordered(drawn)
    looks = lineup.looks(in_order, in_order["name"])
    figure, panels = style.panels(len(_PANELS) * len(groups[:MAX_ROWS]), len(_PANELS), PANEL_INCHES)
    _draw_all(panels, groups[:MAX_ROWS], looks)

    keys = {
        f"{LIMITED}th percentile": Line2D([], [], color="0.45", linewidth=1.8),
        "median": Line2D([], [], color="0.45", **_MEDIAN),
        "limit": Line2D([], [], **_LIMIT),
    }
    style.legend(figure, looks | keys)
    figure.suptitle(", ".join(filter(None, [TITLE, captions.sameness(table)])), fontweight="bold")
    several = any(len(serving[name]) > 1 for name in limits)
    remarks = [
        wording.METHOD,
        f"A mark is the highest load within {wording.limits_of(table.iloc[0].to_dict())}"
        f"{', the loosest of the limits' * several}.",
        "A line without one breaks a limit even when idle." * bool((drawn["status"] != "ok").any()),
        f"Lines end at {MAX_LOAD:.0%} of saturation.",
        flagged.remark(drawn[drawn["status"] == "ok"]),
        captions.random_remark(drawn),
        f"Only the best {MAX_LINES} of {len(names)} are drawn." * (len(names) > MAX_LINES),
        f"capacity.csv has {len(groups) - MAX_ROWS} more requests or devices." * (len(groups) > MAX_ROWS),
    ]
    style.caption(figure, table[table["server"].isna()], *remarks, intervals="")
    return figure
