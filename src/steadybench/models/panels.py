"""Groups the lines of a model plot into panels, the same way in every plot.

    parts = panels.grouped(table, rows)  # the whole table, and the `ranking.completed` rows to draw
    figure, axes = panels.laid_out(parts, "Title")
    for own, part in zip(axes, parts, strict=True):
        facets.draw_lines(own, part.rows, part.looks, x, y, rate)  # or your own marks, for each `line`
        facets.log_scales(own, rows, x, y)  # from all rows, so that the panels share them
    panels.add_legends(figure, axes, parts)

For a time or a rate against one parameter, `scaling.scaling` is the whole plot.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from steadybench.models import captions, ranking
from steadybench.report import facets, frames, style
from steadybench.report.lineup import VARIANT, Lineup

LINES_PER_PANEL = 8
VARIANTS_PER_PANEL = 12  # of a lone checkpoint: as many as have room for their labels
MAX_COLUMNS = 4
PANEL_INCHES = (5.4, 4.6)
SMALL_PANEL_INCHES = (3.7, 3.1)


@dataclass(frozen=True)
class Panel:
    title: tuple[str, str, str]  # its device; what its lines share, such as an engine; its values of a sweep
    rows: pd.DataFrame  # with `name`, which is whole, and `line`, which is short
    looks: dict[str, dict[str, Any]]  # keywords for `plot`, for each `line` in order
    row: tuple[str, ...]  # neighbours that share it belong side by side


def grouped(table: pd.DataFrame, rows: pd.DataFrame, by: Sequence[str] = ()) -> list[Panel]:
    """A panel for each device, each value of the columns `by`, and each value of a sweep's further keys.

    Other checkpoints fill panels in natural order. A crowded panel is split by engine, dtype and settings.
    """
    lineup = Lineup(table)
    rows = ranking.named(rows).assign(place=frames.device_names(rows)).reset_index(drop=True)
    members = lineup.of(rows)
    groups = pd.Series([member.group for member in members])
    limit = LINES_PER_PANEL if lineup.unit == ["checkpoint"] else VARIANTS_PER_PANEL
    fits = rows["name"].nunique() <= limit and not any(member.seat.panel for member in members)
    if fits and lineup.colours(rows).nunique() == lineup.names(rows).nunique():
        groups *= 0
    keys = ["place", *by]
    for column in (column for column in VARIANT if column not in lineup.unit):
        if rows.groupby([*keys, groups], dropna=False)["name"].nunique().max() > limit:
            keys.append(column)
    blocks = rows.groupby(keys, sort=False, dropna=False).ngroup()
    numbers = blocks * (groups.max() + 1) + groups
    rows = lineup.ordered(rows.assign(line=_lines(rows, [member.seat.line for member in members], numbers)))
    looks = lineup.looks(rows, rows["name"], numbers[rows.index])
    others = "other checkpoints" if any(member.seat.panel for member in members) else ""
    found = []
    for _, own in rows.groupby(numbers):
        member = members[own.index[0]]
        seat = member.seat
        # A line's label says what the checkpoint's name would.
        shared = captions.sameness(own.assign(checkpoint="") if rows["checkpoint"].nunique() > 1 else own)
        title = (own["place"].iloc[0], shared, seat.panel or others * (not member.is_swept))
        lines = {line: looks[name] for line, name in zip(own["line"], own["name"], strict=True)}
        found.append(Panel(title, own, lines, (str(blocks[own.index[0]]), seat.row)))
    return found


def _lines(rows: pd.DataFrame, short: Sequence[str], panels: "pd.Series[int]") -> "pd.Series[str]":
    """Each row's name without what the panels' titles say."""
    if rows["checkpoint"].nunique() == 1:
        return rows["name"]
    parts = ranking.name_parts(rows).assign(checkpoint=short)
    kept = ["checkpoint", *(name for name in VARIANT if parts[name].groupby(panels).nunique().max() > 1)]
    lines = pd.Series([", ".join(filter(None, own)) for own in parts[kept].to_numpy()])
    lines = lines.where(rows["weights"] != "random", lines + " †")
    return lines.where(rows["name"].groupby([panels, lines]).transform("nunique") == 1, rows["name"])


def _columns(parts: Sequence[Panel]) -> int:
    runs = {len(list(run)) for _, run in itertools.groupby(parts, lambda part: part.row)}
    if len(runs) == 1 and 1 < max(runs) <= MAX_COLUMNS:
        return max(runs)
    return len(parts) if len(parts) <= 3 else 2 if len(parts) == 4 else 3 if len(parts) <= 9 else MAX_COLUMNS


def laid_out(
    parts: Sequence[Panel], title: str, layers: int = 1, more_inches: float = 0
) -> tuple[Figure, list[Axes]]:
    """A titled figure with axes for each of `parts`. Each further layer adds one more for each, at the end of
    the list: beside a lone panel, and otherwise below its own. `more_inches` widens the panels of a grid."""
    if len(parts) == 1:
        figure, panels = style.panels(layers, layers, PANEL_INCHES)
        facets.set_title(panels[0], *parts[0].title)
        figure.suptitle(title, fontweight="bold")
        return figure, panels
    columns = _columns(parts)
    rows = -(-len(parts) // columns) * layers
    width, height = SMALL_PANEL_INCHES
    width = max(width, 2 * PANEL_INCHES[0] / columns) + more_inches
    if not _one_legend(parts):  # room for a legend below each
        width, height = max(width, 4.5), height + 0.7 / layers
    figure = Figure(figsize=(width * columns, height * rows + 0.7), layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    panels = [
        figure.add_subplot(grid[number // columns * layers + layer, number % columns])
        for layer in range(layers)
        for number in range(len(parts))
    ]
    is_shared = [len(set(lines)) == 1 for lines in zip(*(part.title for part in parts), strict=True)]
    for axes, part in zip(panels, parts, strict=False):
        facets.set_title(axes, *(line for line, same in zip(part.title, is_shared, strict=True) if not same))
    common = ", ".join(filter(None, itertools.compress(parts[0].title, is_shared)))
    figure.suptitle(f"{title}\n{common}".strip(), fontweight="bold")
    return figure, panels


def _one_legend(parts: Sequence[Panel]) -> dict[str, dict[str, Any]]:
    """Empty unless the panels repeat their lines, so that one legend serves them all."""
    looks = {line: look for part in parts for line, look in part.looks.items()}
    agree = all(looks[line] == look for part in parts for line, look in part.looks.items())
    distinct = len({tuple(look.values()) for look in looks.values()}) == len(looks)
    repeat = len(looks) < sum(len(part.looks) for part in parts)
    return looks if agree and distinct and repeat and len(looks) <= style.LEGEND_ROWS else {}


def add_legends(figure: Figure, panels: Sequence[Axes], parts: Sequence[Panel]) -> None:
    """One for the figure if that serves all panels; otherwise one below each."""
    if looks := _one_legend(parts):
        style.legend_across(figure, looks)
        return
    for axes, part in zip(panels, parts, strict=False):
        facets.legend_below(axes, {line: Line2D([], [], **look) for line, look in part.looks.items()})
