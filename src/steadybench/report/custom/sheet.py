"""A table as a picture, ruled as booktabs would, for those who have no LaTeX."""

import itertools
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from steadybench.errors import BenchmarkError
from steadybench.files.terminal import printable
from steadybench.report.custom import paper
from steadybench.report.custom.grid import Cell, Grid

LINE_INCHES = 0.18
GAP_INCHES = 0.16
MIN_INCHES = 2.5
MAX_LINES, MAX_INCHES = 300, 100


def _after(cell: Cell) -> str:
    return f"{cell.interval and ' '}{cell.interval}{cell.marks}"


def _widths(grid: Grid) -> tuple[list[float], list[float]]:
    """Of each column, and of the intervals in it."""
    tails = [
        max(paper.inches(_after(cell), paper.NOTE_POINTS) for cell in each.cells) for each in grid.columns
    ]
    widths = [
        GAP_INCHES
        + max(paper.inches(column.heading), *(paper.inches(cell.text) + tail for cell in column.cells))
        for column, tail in zip(grid.columns, tails, strict=True)
    ]
    for group in {column.group for column in grid.columns} - {""}:
        own = [at for at, column in enumerate(grid.columns) if column.group == group]
        short = max(paper.inches(group) + GAP_INCHES - sum(widths[at] for at in own), 0)
        widths = [width + short / len(own) * (at in own) for at, width in enumerate(widths)]
    return [width * max(MIN_INCHES / sum(widths), 1) for width in widths], tails


def sheet(grid: Grid, with_notes: bool = True) -> Figure:
    too_large = BenchmarkError("the table is too large for a picture. Filter it, or write .md or .tex.")
    if len(grid.lines) > MAX_LINES:
        raise too_large
    widths, tails = _widths(grid)
    edges, heads = [0, *itertools.accumulate(widths)], 1 + any(column.group for column in grid.columns)
    if edges[-1] > MAX_INCHES:
        raise too_large
    lines = heads + len(grid.lines) + 0.6
    figure = Figure(figsize=(edges[-1], lines * LINE_INCHES))

    def write(x: float, line: float, text: str, **look: Any) -> None:
        figure.text(x / edges[-1], 1 - (line + 0.8) / lines, printable(text), **look)

    def rule(line: float, weight: float, left: float = 0, right: float = edges[-1]) -> None:
        ends = (left / edges[-1], right / edges[-1])
        figure.add_artist(Line2D(ends, [1 - line / lines] * 2, color="0.15", linewidth=weight))

    for line, weight in ((0, 0.8), (heads + 0.15, 0.5), (lines - 0.1, 0.8)):
        rule(line, weight)
    for group, members in itertools.groupby(range(len(widths)), lambda at: grid.columns[at].group):
        if group:
            own = list(members)
            left, right = edges[own[0]] + GAP_INCHES / 2, edges[own[-1] + 1] - GAP_INCHES / 2
            write((left + right) / 2, 0, group, ha="center")
            rule(1.08, 0.3, left, right)
    for at, column in enumerate(grid.columns):
        side = "right" if column.is_number else "left"
        x = edges[at + 1] - GAP_INCHES / 2 if column.is_number else edges[at] + GAP_INCHES / 2
        write(x - max(tails[at] - paper.inches(column.heading) / 2, 0), heads - 1, column.heading, ha=side)
        for line, cell in enumerate(column.cells, heads):
            write(x - tails[at], line + 0.3, cell.text, ha=side)
            if _after(cell):
                write(x - tails[at], line + 0.3, _after(cell), size=paper.NOTE_POINTS)
    if grid.title:
        figure.text(
            0.5, 1 + 0.3 / lines, paper.wrapped(grid.title, edges[-1], paper.POINTS), ha="center", va="bottom"
        )
    if with_notes:
        paper.add_notes(figure, grid.notes)
    return figure
