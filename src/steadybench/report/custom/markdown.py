"""A table in GitHub's Markdown, with its columns lined up for the terminal."""

import re

from tabulate import tabulate

from steadybench.files.terminal import printable
from steadybench.report.custom.grid import FLAGGED, Cell, Grid

# An underscore inside a word is no markup.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def _cell(cell: Cell) -> str:
    return f"{cell.text} {cell.interval}".strip() + cell.marks if cell.is_figure else _escaped(cell.text)


def markdown(grid: Grid, with_notes: bool = True) -> str:
    groups = {column.group for column in grid.columns} - {""}
    title = grid.title or (groups.pop() if len(groups) == 1 else "")
    table = tabulate(
        [list(map(_cell, line)) for line in grid.lines],
        [_escaped(column.alone) for column in grid.columns],
        "pipe",
        colalign=["right" if column.is_number else "left" for column in grid.columns],
        disable_numparse=True,
    )
    notes = _escaped(" ".join(grid.notes)).replace(f"Marked \\{FLAGGED}:", f"Marked {FLAGGED}:", 1)
    parts = (title and f"**{_escaped(title.strip())}**", table, notes if with_notes else "")
    return "\n\n".join(filter(None, parts)) + "\n"
