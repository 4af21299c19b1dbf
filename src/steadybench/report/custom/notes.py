"""What a table or a plot says underneath, so that it can be read on its own."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from steadybench.files.terminal import clipped
from steadybench.report.custom.intervals import OF_RATIO, STANDARD_ERROR, interval_of
from steadybench.report.custom.keys import count, is_number, parameters
from steadybench.report.custom.selection import DAGGER, Selection, text_column

_LEFT_OUT = ("device", "file", "group", "params")  # where `hardware` or other columns say it better


def listed(selection: Selection, columns: Sequence[str]) -> str:
    *first, last = map(selection.words, columns)
    return f"{', '.join(first)} and {last}" if first else last


def on_intervals(selection: Selection, columns: Sequence[str], brackets: str, errors: str) -> list[str]:
    """`brackets` and `errors` are what shows an interval and a standard error; empty if nothing does."""
    rows, by_meaning, single, has_pacer = selection.rows, defaultdict(list), False, False
    for column in columns:
        if interval := interval_of(rows, column):
            lacking = interval.low.isna() & selection.valued(column)
            if interval.meaning == OF_RATIO:
                is_pacer = rows["relative_low"] == rows["relative_high"]
                has_pacer, lacking = has_pacer or (is_pacer & lacking).any(), lacking & ~is_pacer
            single = single or (lacking.any() and interval.meaning.startswith("95%"))
            if (interval.low.notna() & selection.valued(column)).any():
                by_meaning[interval.meaning].append(column)
    by_sign = defaultdict(list)
    for meaning, own in by_meaning.items():
        sign = (errors if meaning == STANDARD_ERROR else brackets) or "Rounded to suit"
        by_sign[sign].append(meaning + f", for {listed(selection, own)}" * (len(by_meaning) > 1))
    found = [f"{sign}: {'; '.join(meanings)}." for sign, meanings in by_sign.items()]
    if any(column.startswith(("relative", "steady_")) for column in columns):
        pacers = ", ".join(filter(None, text_column(rows, "relative_to").unique()))
        found += [f"Pacer: {clipped(pacers, 200)}{'; it has no interval' * bool(has_pacer)}."] * bool(pacers)
    if any(column.startswith("steady_") for column in columns):
        found.append("Steady figures move together with the machine's speed, which no interval here covers.")
    if single:
        found.append(
            f"{'Others have' if by_meaning else 'The figures have'} one round or pair, and no interval."
        )
    return found


def on_rows(selection: Selection, shown: Collection[str], figures: Sequence[str], flagged: str) -> list[str]:
    """`flagged` is what marks a flagged point; empty if none is marked."""
    rows, found = selection.rows, []
    if flagged:
        flags = sorted({flag for cell in selection.flags for flag in cell.split()})
        found.append(f"{flagged}: flagged {', '.join(flags)}.")
    weights = set(text_column(rows, "weights")) - {""}
    if "random" in weights:
        found.append(f"{DAGGER} Random weights." if len(weights) > 1 else "All weights are random.")
    if "failed_points" in rows and is_number(rows["failed_points"]) and rows["failed_points"].any():
        found.append(f"Failed points, which have no figure: {rows['failed_points'].sum():.0f}.")
    if any(name.startswith("estimated_") for name in figures):
        found.append("Estimated figures were not measured.")
    elif not any(name.startswith("estimated_") for name in rows) and any(text_column(rows, "estimate")):
        found.append("These are estimates, not measurements.")
    found += [
        f"Left out: {text.partition(';')[0]}." for text in text_column(rows, "leaves_out").unique() if text
    ]
    if hidden := selection.hidden(shown):
        found.append(f"The points also differ in {listed(selection, hidden)}.")
    left_out = set(_LEFT_OUT) if "hardware" in rows else set()
    left_out -= set() if parameters(rows) else {"params"}
    same = [name for name in selection.keys if name not in {*shown, *left_out} and count(rows, [name]) == 1]
    same = [name for name in same if selection.levels([name]) not in ([("",)], [(None,)])]
    texts = {name: selection.label([name], selection.levels([name])[0]) for name in same}
    hardware = texts.pop("hardware", "")
    if shared := ", ".join(texts.values()):
        found.append(f"All: {clipped(shared, 300)}.")
    return found + [f"On {clipped(hardware, 200)}."] * bool(hardware)
