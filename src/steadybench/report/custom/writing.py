"""Writes a table or a plot in the format that a file's suffix names."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from steadybench.files.atomic import replacing, write_atomically
from steadybench.report.custom.choices import IMAGE_FORMATS
from steadybench.report.custom.grid import Grid, lay_out
from steadybench.report.custom.latex import latex
from steadybench.report.custom.markdown import markdown
from steadybench.report.custom.selection import Selection

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DPI = 300


def as_text(grid: Grid, format: str, name: str, with_notes: bool) -> str:
    return latex(grid, name, with_notes) if format == "tex" else markdown(grid, with_notes)


def _save(draw: Callable[[], "Figure"], paths: Sequence[Path]) -> None:
    """Only a picture needs matplotlib, which is slow to import."""
    import matplotlib

    from steadybench.report import lettering
    from steadybench.report.custom import paper
    from steadybench.report.marks import noting

    with matplotlib.rc_context(paper.SETTINGS), lettering.quietly():
        for path in paths:  # each its own figure, as the text is rewritten to suit the format
            lettering.make_drawable(figure := draw(), has_viewers_fonts=path.suffix == ".svg")
            with replacing(path) as temporary, noting(figure, temporary):
                figure.savefig(temporary, format=path.suffix[1:], dpi=DPI, bbox_inches="tight")


def write_table(selection: Selection, paths: Sequence[Path]) -> list[str]:
    """Returns the notes."""
    grid, with_notes = lay_out(selection), selection.choices.notes
    if pictures := [path for path in paths if path.suffix[1:] in IMAGE_FORMATS]:
        from steadybench.report.custom.sheet import sheet

        _save(lambda: sheet(grid, with_notes), pictures)
    for path in paths:
        if path not in pictures:
            write_atomically(path, as_text(grid, path.suffix[1:], path.stem, with_notes))
    return grid.notes


def write_plot(selection: Selection, paths: Sequence[Path]) -> list[str]:
    """Returns the notes."""
    from steadybench.report.custom import paper
    from steadybench.report.custom.plot import plot

    notes: list[str] = []

    def draw() -> "Figure":
        figure, notes[:] = plot(selection)
        if selection.choices.notes:
            paper.add_notes(figure, notes)
        return figure

    _save(draw, paths)
    return notes


def write_excuse(path: Path, cause: str) -> None:
    """In place of what could not be made, so that no earlier version passes for it."""
    if path.suffix[1:] in IMAGE_FORMATS:
        from steadybench.report import style

        style.save(style.empty(path.stem, cause), path)
    else:
        write_atomically(path, as_text(Grid.saying("Not made", cause), path.suffix[1:], path.stem, True))
