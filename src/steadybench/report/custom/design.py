"""Completes the user's choices for a plot: which columns go where, the kind of mark, and the scales."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from steadybench.errors import BenchmarkError
from steadybench.files.terminal import printable, shown
from steadybench.report.custom.headings import is_ratio, is_speed, words_and_unit
from steadybench.report.custom.keys import PARTS, count, headline, is_number, is_whole, parts
from steadybench.report.custom.selection import Selection
from steadybench.report.style import COLOURS, MARKERS

MAX_COLOURS = len(COLOURS) * len(MARKERS)
MAX_PANELS, MAX_NAMES = 36, 400
# What is chosen unasked stays within these.
FEW_LINES, FEW_PANELS, FEW_BARS = 14, 12, 24
WIDE_RANGE = 30  # beyond this factor, a linear axis hides the small figures


@dataclass(frozen=True)
class Design:
    x: list[str]
    y: str
    colour: list[str]
    panel: list[str]
    kind: str
    has_names: bool  # for x, in place of a scale
    log_x: bool
    log_y: bool


def _numbers(selection: Selection, name: str, role: str) -> None:
    column = selection.table[name]
    if not is_number(column):
        words = column[(column != "") & pd.to_numeric(column, errors="coerce").isna()]
        example = f", such as {shown(words.iloc[0])}" if len(words) else ""
        raise BenchmarkError(
            f"{selection.choices.spelt(role)}: `{printable(name)}` holds text{example}. "
            "Choose a column of plain numbers."
        )


def _y(selection: Selection, taken: list[str]) -> str:
    rows, given = selection.rows, selection.chosen("y")
    if len(given) > 1:
        raise BenchmarkError(f"{selection.choices.spelt('y')} takes one column. Make a plot for each.")
    found = given or [name for name in headline(rows, {*selection.keys, *taken}) if is_number(rows[name])]
    if not found:
        raise BenchmarkError(
            f"found no figure to draw. Name a column of numbers with {selection.choices.spelt('y')}."
        )
    _numbers(selection, found[0], "y")
    return found[0]


def _x(selection: Selection, y: str, taken: list[str]) -> list[str]:
    """The longest sweep if it gives a few lines, and otherwise the most numerous names."""
    rows = selection.rows
    free = [name for name in selection.undecided(taken) if name != y]
    sweeps = [name for name in free if is_number(rows[name]) and rows[name].notna().all()]
    sweep = max(reversed(sweeps), key=lambda name: count(rows[selection.valued(y)], [name]), default=None)
    if sweep:
        others = [name for name in free if name != sweep]
        is_few = max((count(rows, [name]) for name in others), default=1) <= FEW_LINES
        if count(rows, [sweep]) > 2 or (is_few and count(rows, others) <= FEW_LINES * FEW_PANELS):
            return [sweep]
    named = [name for name in selection.keys if name != y and not is_number(rows[name])]
    named.sort(key=lambda name: name != "checkpoint")
    found = sorted(free, key=lambda name: -count(rows, [name])) or taken or named or selection.keys
    if not found:
        raise BenchmarkError(
            f"found nothing that names the rows. Name a column with {selection.choices.spelt('x')}."
        )
    return found[:1]


def _spread(selection: Selection, free: list[str], has_names: bool) -> list[str]:
    """Those of `free` that get the colours."""
    rows = selection.rows
    found: list[str] = []
    # Beside names, panels are dear, so the colours take the most values that they can.
    for name in sorted(free, key=lambda name: (is_number(rows[name]), -count(rows, [name]) * has_names)):
        most = len(COLOURS) if found or has_names else MAX_COLOURS
        if count(rows, [*found, name]) <= most and not (found and is_number(rows[name])):
            found.append(name)
    return found


def _is_log(selection: Selection, axis: str, name: str, suits: bool) -> bool:
    asked = getattr(selection.choices, f"{axis}_scale")
    is_positive = bool((selection.rows[name][selection.valued(name)] > 0).all())
    if asked == "log" and not is_positive:
        raise BenchmarkError(
            f"{selection.choices.spelt(f'{axis}_scale')}: `{printable(name)}` has values of 0 or less, which a log "
            "axis cannot show. Use linear, or filter them out."
        )
    return asked == "log" or (asked == "auto" and suits and is_positive)


def _range(values: pd.Series) -> float:
    return float(values.max() / values.min()) if values.min() > 0 else 1.0


def _multiplies(values: pd.Series) -> bool:
    """As 64, 128, 256 does, and 10, 20, 30 does not."""
    steps = np.unique(values.dropna().astype(float))
    if len(steps) < 3 or steps[0] <= 0:
        return False
    return _range(values) >= 4 and np.median(steps) < 0.8 * (steps[0] + steps[-1]) / 2 + 1e-12


def _limit(selection: Selection, columns: list[str], role: str, most: int) -> None:
    if (found := count(selection.rows, columns)) > most:
        raise BenchmarkError(
            f"{selection.choices.spelt(role)}: {printable(', '.join(columns))} gives {found:,} values, and a plot "
            f"can show {most}. Keep fewer with {selection.choices.spelt('filter')}."
        )


def by_part(selection: Selection) -> Selection:
    """A table that splits a step gets a row and a colour for each part, unless the user chose otherwise."""
    rows, choices = selection.rows, selection.choices
    steps = count(rows, (name for name in selection.keys if name != "context"))
    if choices.y or choices.colour or steps > FEW_PANELS or not (split := parts(rows)):
        return selection
    y = "steady_time_ms" if split[0].startswith("steady_") else "time_ms"
    each = [
        rows.assign(part=selection.labels.get(part) or words_and_unit(part)[0], **{y: rows[column]})
        for part, column in zip(PARTS, split, strict=True)
    ]
    table = pd.concat(each, ignore_index=True)[list(dict.fromkeys(["part", *rows, y]))]
    x = choices.x or ["context"] * (steps < len(rows) and not choices.panel)
    return Selection(table, replace(choices, x=x, y=y, colour=["part"], filter=""), ["part", *selection.keys])


def designed(selection: Selection) -> Design:
    rows, choices = selection.rows, selection.choices
    x, colour, panel = map(selection.chosen, ("x", "colour", "panel"))
    y = _y(selection, [*x, *colour, *panel])
    x = x or _x(selection, y, [*colour, *panel])
    has_names = len(x) > 1 or not is_number(rows[x[0]]) or choices.kind == "bar"
    # One figure against another: each row is a mark of its own, whatever it shares with the next.
    is_scatter = not (has_names or x[0] in selection.keys or is_whole(rows[x[0]]) or choices.kind == "line")

    def free() -> list[str]:
        return [
            name for name in selection.undecided([*([] if is_scatter else x), *colour, *panel]) if name != y
        ]

    colour = colour or _spread(selection, free(), has_names)
    if not panel:
        left = [name for name in free() if is_number(rows[name]) or not is_scatter]
        is_open = has_names and not choices.named("x")
        while is_open and count(rows, left) > FEW_PANELS // 3:
            x.append(left.pop(0))
        panel = left if count(rows, left) <= FEW_PANELS else []
    if not is_scatter:
        placed = selection if has_names else selection.where(rows[x[0]].notna())
        placed.require_one_row_each([*x, *colour, *panel], "mark", ("colour", "panel"))
    _limit(selection, colour, "colour", MAX_COLOURS)
    _limit(selection, panel, "panel", MAX_PANELS)
    _limit(selection, x if has_names else [], "x", MAX_NAMES)
    is_wide = _range(rows[y][selection.valued(y)]) > WIDE_RANGE
    kind = choices.kind
    if kind == "auto" and has_names:
        suits_bars = not (is_wide or is_ratio(y) or choices.y_scale == "log")
        kind = "bar" if suits_bars and count(rows, [*x, *colour]) <= FEW_BARS else "dot"
    elif kind == "auto":
        kind = "dot" if is_scatter else "line"
    log_x = not has_names and _is_log(
        selection, "x", x[0], _range(rows[x[0]]) > WIDE_RANGE if is_scatter else _multiplies(rows[x[0]])
    )
    log_y = _is_log(selection, "y", y, kind != "bar" and (is_wide or is_speed(y)))
    if log_y and kind == "bar":
        raise BenchmarkError(
            f"a bar starts at 0, which a log axis lacks. Set {choices.spelt('kind')} to dot."
        )
    return Design(x, y, colour, panel, kind, has_names, log_x, log_y)
