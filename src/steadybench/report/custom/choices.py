"""What a user may choose of a table or a plot. The commands' options and the config's keys are the same."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from steadybench.files.settings import Setting, boolean, choice, integer, list_of, positive_number, text
from steadybench.files.terminal import shown
from steadybench.report.custom.filters import conditions, parse_filter

IMAGE_FORMATS = ("pdf", "svg", "png")
FORMATS = {"tables": ("md", "tex", *IMAGE_FORMATS), "plots": IMAGE_FORMATS}
FORMAT_ALIASES = {"markdown": "md", "latex": "tex"}
ALIASES = {"color": "colour", "values": "value", "where": "filter"}
ROLES = ("rows", "columns", "value", "x", "y", "colour", "panel")  # the choices that name columns
MIN_INCHES, MAX_INCHES = 1.5, 40


def _labels(given: Any) -> dict[str, str]:
    if not isinstance(given, Mapping):
        raise ValueError(f"expected a heading for each column, as in {{median_ms: Time}}, got {shown(given)}")
    return {str(column): text(heading) for column, heading in given.items()}


def _inches(given: Any) -> float:
    if not MIN_INCHES <= (inches := positive_number(given)) <= MAX_INCHES:
        raise ValueError(f"expected inches, from {MIN_INCHES} to {MAX_INCHES}, got {shown(given)}")
    return inches


_names = list_of(text, allow_empty=True)
_scale = choice("auto", "log", "linear")
_SHARED = {
    "filter": Setting("", parse_filter, "the rows to keep, as in 'gqa context>=256 status=ok'"),
    "title": Setting(None, text, "a table's caption, or a plot's title"),
    "labels": Setting({}, _labels, "headings of your own"),
    "notes": Setting(True, boolean, "the notes underneath, on intervals, marks and what all rows share"),
}
SETTINGS = {
    "tables": {
        "rows": Setting([], _names, "the columns whose values name the rows"),
        "columns": Setting([], _names, "those whose values head the columns; or else the figures to list"),
        "value": Setting([], _names, "the figures in the cells"),
        **_SHARED,
        "intervals": Setting(True, boolean, "each figure's interval; it is rounded the same without"),
        "digits": Setting(None, integer(1, 12), "significant digits of figures that have no interval"),
    },
    "plots": {
        "x": Setting([], _names, "a column of numbers, or columns of names"),
        "y": Setting(None, text, "the figure to draw"),
        "colour": Setting([], _names, "the columns whose values get a colour each"),
        "panel": Setting([], _names, "the columns whose values get a panel each"),
        **_SHARED,
        "kind": Setting("auto", choice("auto", "line", "bar", "dot"), "auto, line, bar or dot"),
        "x_scale": Setting("auto", _scale, "auto, log or linear"),
        "y_scale": Setting("auto", _scale, "auto, log or linear"),
        "width": Setting(None, _inches, "in inches; by default 3.4 for one panel and 7 for more"),
    },
}


@dataclass(frozen=True)
class Choices:
    """Whatever is left empty is chosen to suit the rows."""

    rows: Sequence[str] = ()
    columns: Sequence[str] = ()
    value: Sequence[str] = ()
    x: Sequence[str] = ()
    y: str | None = None
    colour: Sequence[str] = ()
    panel: Sequence[str] = ()
    filter: str = ""
    title: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    notes: bool = True
    intervals: bool = True
    digits: int | None = None
    kind: str = "auto"
    x_scale: str = "auto"
    y_scale: str = "auto"
    width: float | None = None
    from_flags: bool = False

    def spelt(self, name: str) -> str:
        """A choice's name for a message, as the user would write it."""
        return f"--{name.replace('_', '-')}" if self.from_flags else f"`{name}`"

    def named(self, role: str) -> list[str]:
        given = getattr(self, role) or ()
        return [given] if isinstance(given, str) else list(given)

    def columns_named(self) -> list[tuple[str, str]]:
        """Each (choice, column)."""
        return [
            *((role, name) for role in (*ROLES, "labels") for name in self.named(role)),
            *(("filter", each.column) for each in conditions(self.filter) if each.column),
        ]
