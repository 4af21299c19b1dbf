"""What the report opens with.

Each of a suite's `answers` functions gets all tables by name, any of which may be absent or empty, and
yields `Answer`s and `Race`s. `steadybench.report.frames.timed(tables.get(name))` copes with both.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import pandas as pd

from steadybench.errors import warn
from steadybench.measure.suite import resolve
from steadybench.plugin.kinds import Suite
from steadybench.plugin.registry import blame, is_own
from steadybench.report import frames, paced
from steadybench.report.page.grids import figure

MAX_NAMES = 5
Tables = Mapping[str, pd.DataFrame]


@dataclass(frozen=True)
class Line:
    question: str
    name: str
    detail: str = ""


@dataclass(frozen=True)
class Answer:
    title: str
    lines: Sequence[Line]  # with none, the answer is left out
    remark: str = ""
    rank: int = 100  # lower comes first, then the suites' order. "Fastest" has 0, "Too close to call" 20
    max_lines: int | None = 8  # the tables have the rest


@dataclass(frozen=True)
class Race:
    """Rows that do the same work, to be ranked under "Fastest" and "Too close to call", each device apart.

    `rows` come from a suite's table, in any order, and need `name` and `rate` (in `unit`; higher is better)
    besides its `status` and `median_ms`. A `detail` follows the rate. Intervals and flags count if present.
    Paced rows take their `rate` from the steady time, and need a `point` unless all are of the same one.
    """

    question: str
    rows: pd.DataFrame
    unit: str
    note: str = ""  # ends this race's line
    remark: str = ""  # joins the remark under all races


def answers(tables: Tables, suites: Iterable[Suite]) -> list[Answer]:
    found: list[Answer | Race] = []
    for name in dict.fromkeys(name for suite in suites for name in suite.answers):
        try:
            found += list(map(_checked, resolve(name)({key: table.copy() for key, table in tables.items()})))
        except (Exception, SystemExit) as error:
            if is_own(name):
                raise
            warn(blame(f"the plug-in's function {name}", error))
    entered = [race for race in found if isinstance(race, Race)]
    races = [
        replace(race, question=race.question + place, rows=own.sort_values("cost", kind="stable"))
        for race in entered
        for place, own in frames.places(race.rows, *(other.rows for other in entered))
    ]
    given = [_fastest(races), _too_close(races), *(one for one in found if isinstance(one, Answer))]
    return [_capped(answer) for answer in sorted(given, key=lambda answer: answer.rank) if answer.lines]


def listed(names: Sequence[str]) -> str:
    more = f"; and {len(names) - MAX_NAMES} more" if len(names) > MAX_NAMES else ""
    return "; ".join(names[:MAX_NAMES]) + more


def _checked(found: Answer | Race) -> Answer | Race:
    """Raises now, while it is known whose fault it is, for what the page could not show."""
    if isinstance(found, Race):
        rows = frames.timed(found.rows.astype({"name": str, "rate": float}), texts=["detail", "point"])
        rows = paced.ranked(rows)
        return replace(found, rows=rows[rows["rate"] > 0].assign(cost=lambda rows: 1 / rows["rate"]))
    lines = [Line(line.question, line.name, line.detail) for line in found.lines]
    return replace(found, lines=lines, remark=str(found.remark), rank=int(found.rank))


def _capped(answer: Answer) -> Answer:
    lines = answer.lines[: answer.max_lines]
    more = len(answer.lines) - len(lines)
    return replace(answer, lines=lines, remark=answer.remark + f" The tables have {more} more." * bool(more))


def _is_close(ahead: Any, behind: Any) -> bool:
    return paced.is_close(ahead, behind, behind["cost"] / ahead["cost"])


def _rate(row: Any, unit: str) -> str:
    """A paced row's rate has no brackets: its ratio's interval says nothing of the machine's own speed."""
    low, high = (figure(row["rate"] * row["median_ms"] / row[end], 3) for end in ("ci_high_ms", "ci_low_ms"))
    interval = f"({low} to {high})" if high and not row["paced"] else ""
    return " ".join(filter(None, [figure(row["rate"], 3), unit, interval, row["detail"]]))


def _lead(ahead: Any, behind: Any) -> str:
    lead = behind["cost"] / ahead["cost"]
    ends = paced.lead_interval(ahead, behind, lead)
    digits = 3 if ends and ends[0] < 1.01 else 2
    interval = f" ({ends[0]:.{digits}f} to {ends[1]:.{digits}f})" if ends else ""
    return f"{lead:.{digits}f} times as fast as {behind['name']}{interval}"


def _kinds(races: Sequence[Race]) -> set[bool]:
    """True if some row is paced, and False if some row is not."""
    return {bool(is_paced) for race in races for is_paced in race.rows["paced"]}


def _fastest(races: Sequence[Race]) -> Answer:
    lines = []
    for race in races:
        leader, *others = race.rows.to_dict("records")
        parts = [_rate(leader, race.unit)]
        if ties := [row["name"] for row in others if _is_close(leader, row)]:
            parts.append(f"Too close to call against {listed(ties)}")
        elif others:
            parts.append(_lead(leader, others[0]))
        parts += ["Flagged " + ", ".join(leader["flags"].split())] if leader["flags"] else []
        lines.append(Line(race.question, leader["name"], ". ".join(filter(None, [*parts, race.note])) + "."))
    remarks = " ".join(dict.fromkeys(race.remark for race in races if race.remark))
    brackets = "In brackets: the 95% interval over rounds; a rerun often falls outside it."
    if True in (kinds := _kinds(races)):
        others = " After a rate, they hold the 95% interval over rounds of a row timed alone." * (
            False in kinds
        )
        brackets = (
            "Paced rows go by their steady times. Their rates move with the machine, by 10% or so; their ratios "
            f"do not. Brackets after a ratio hold its 95% interval.{others}"
        )
    remark = f"{brackets} {remarks}"
    return Answer("Fastest", lines, remark, rank=0)


def _too_close(races: Sequence[Race]) -> Answer:
    lines = []
    for race in races:
        if pairs := [pair for pair in pairwise(race.rows.to_dict("records")) if _is_close(*pair)]:
            named = [f"{a['name']} and {b['name']} ({b['cost'] / a['cost'] - 1:.0%} apart)" for a, b in pairs]
            lines.append(Line(race.question, "", listed(named)))
    if not lines and any(len(race.rows) > 1 for race in races):
        lines = [Line("", "None", "Each place in the rankings is clear of the next.")]
    rule = (
        f"that are within {paced.CLOSE_RATIO - 1:.0%}, or whose intervals overlap; "
        f"with one round, within a factor of {paced.CLOSE_RATIO_WITHOUT_INTERVAL:g}."
    )
    if True in _kinds(races):
        remark = (
            "Neighbours in a ranking that share a pacer, and whose ratio has 1 in its 95% interval. "
            f"Without such an interval, those {rule} To settle a pair, lower `precision` or run "
        )
    else:
        remark = f"Neighbours in a ranking {rule} To settle a pair, set `baseline` or run "
    remark += "`steadybench compare`."
    return Answer("Too close to call", lines, remark, rank=20)
