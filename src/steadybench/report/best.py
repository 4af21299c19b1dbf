"""best.csv: the best variant at each shape. The terminal shows it too, so only `best_table` imports pandas."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from steadybench.files.terminal import printable, shortened, width
from steadybench.records import contest
from steadybench.records.contest import BASELINE, FAMILY, SHAPE, SPEEDUPS, STANDING, VARIANT, Cells
from steadybench.report import leads
from steadybench.report.limits import BUSY_FLAG
from steadybench.report.standings import time_ms
from steadybench.report.units import duration

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = (
    *(FAMILY, SHAPE, "best", "tied_with", *SPEEDUPS, BASELINE, "time_ms", "runner_up", "variants"),
    *("case", "device", "hardware", "flags", "note"),
)
MAX_LINES = 30  # in the terminal
MAX_CELL_COLUMNS = 40
MAX_TIES_NAMED = 2


def best_table(*tables: "pd.DataFrame") -> "pd.DataFrame":
    import pandas as pd

    from steadybench.report import frames

    found: list[dict] = []
    for table in tables:
        rows = frames.completed(table, (FAMILY, SHAPE, VARIANT, BASELINE, STANDING, "checked"))
        rows = rows[rows[BASELINE] != ""].astype(object).to_dict("records")
        for own in contest.by_contest(rows, lambda row: row).values():  # type: ignore[arg-type,return-value]
            found += map(_winner, _by_place(own))  # type: ignore[arg-type]
    others = dict.fromkeys(name for row in found for name in row)
    return pd.DataFrame(found, columns=list(dict.fromkeys([*COLUMNS, *others])), dtype=object)


def _by_place(rows: Sequence[Cells]) -> Iterator[list[Cells]]:
    """A row that failed before its hardware was known counts on each of its device's."""
    places = list(dict.fromkeys((row["device"], row["hardware"]) for row in rows))
    for device, hardware in places:
        if hardware or not any(name == device and known for name, known in places):
            yield [row for row in rows if row["device"] == device and row["hardware"] in (hardware, "")]


def _winner(rows: Sequence[Cells]) -> dict[str, Any]:
    entered = [row for row in rows if row[STANDING] != contest.REFERENCE]
    ranked = sorted(
        (row for row in entered if row[STANDING] in (contest.BEST, contest.TIED, contest.SLOWER)), key=time_ms
    )
    cells = {name: (ranked or rows)[0][name] for name in (FAMILY, SHAPE, "device", "hardware")}
    cells |= {"variants": len(entered), "note": "; ".join(_doubts(rows, ranked))}
    if not ranked:
        return cells
    best, *others = ranked
    cells |= {"best": best[VARIANT], "time_ms": time_ms(best), "case": best["case"]}
    cells["flags"] = " ".join(flag for flag in best["flags"].split() if flag != BUSY_FLAG)
    cells["tied_with"] = "; ".join(row[VARIANT] for row in others if row[STANDING] == contest.TIED)
    cells["runner_up"] = next((row[VARIANT] for row in others if row[STANDING] == contest.SLOWER), "")
    if leads.number(best, SPEEDUPS[0]) > 0:
        cells |= {name: best[name] for name in (*SPEEDUPS, BASELINE)}
    return cells | {
        name: value for name, value in best.items() if name.startswith("param_") and value == value
    }


def _doubts(rows: Sequence[Cells], ranked: Sequence[Cells]) -> Iterator[str]:
    left_out = defaultdict(list)
    for row in rows:
        if row["status"] != "ok" or row[STANDING] == contest.DOUBTFUL:
            left_out[row["status"] if row["status"] != "ok" else contest.DOUBTFUL].append(row[VARIANT])
    yield from (f"{cause}: {named(names, 3)}" for cause, names in left_out.items())
    if ranked and ranked[0]["checked"] != "True":
        yield "its output was not checked"


def named(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def speedup(row: Cells) -> str:
    """With its interval. Empty if there is none, or if the best is itself the baseline."""
    factor, low, high = (leads.number(row, name) for name in SPEEDUPS)
    if math.isnan(factor) or row["best"] == row[BASELINE]:
        return ""
    middle, *ends = leads.rounded(factor, None if math.isnan(low + high) else (low, high))
    return f"{middle}x ({' to '.join(ends) or 'no interval'})"


def ties(row: Cells, most: int) -> str:
    return f"tied with {named(row['tied_with'].split('; '), most)}" if row["tied_with"] else ""


def closing(rows: Sequence[Cells]) -> Iterator[str]:
    places = {(row["device"], row["hardware"]) for row in rows}
    families = defaultdict(list)
    for row in rows[:MAX_LINES]:
        place = f" on {row['device']} ({row['hardware']})" * (len(places) > 1)
        families[row[FAMILY] + place].append(row)
    for number, (name, own) in enumerate(families.items()):
        usual = Counter(row[BASELINE] for row in own if row[BASELINE]).most_common(1)
        over = usual[0][0] if usual else ""
        heading = ("shape", "best", "time", f"speed-up over {over}" * bool(over), "")
        yield from [""] * bool(number)
        yield f"Best variant of {name}:"
        yield from _aligned([heading, *(_line(row, over) for row in own)])
    if len(rows) > MAX_LINES:
        yield f"best.csv has {len(rows) - MAX_LINES:,} more."
    if any(row["tied_with"] for row in rows):
        yield "A tie is too close to call. A lower `precision` or a higher `pacing_budget_s` may settle it."


def _line(row: Cells, over: str) -> tuple[str, ...]:
    gain = speedup(row) or "the baseline" * bool(row[BASELINE])
    gain += f" over {row[BASELINE]}" * (row[BASELINE] not in (over, "", row["best"]))
    time = duration(float(row["time_ms"])) if row["best"] else ""
    remarks = (ties(row, MAX_TIES_NAMED), row["note"], f"flagged {row['flags']}" * bool(row["flags"]))
    return row[SHAPE], row["best"] or "none", time, gain, "; ".join(filter(None, remarks))


def _aligned(lines: Iterable[Sequence[str]]) -> Iterator[str]:
    """A column with only a heading is left out, and the last is never cut."""
    *columns, remarks = zip(*lines, strict=True)
    cut = [[shortened(printable(cell), MAX_CELL_COLUMNS) for cell in own] for own in columns if any(own[1:])]
    padded = [[cell + " " * (max(map(width, own)) - width(cell)) for cell in own] for own in cut]
    return ("  ".join(["", *cells]).rstrip() for cells in zip(*padded, remarks, strict=True))
