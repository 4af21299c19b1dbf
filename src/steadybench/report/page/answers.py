"""The page's answers.

Each of a suite's `answers` functions gets all tables by name, any of which may be absent or empty, and
yields `Answer`s, `Race`s and `Guide`s. `steadybench.report.frames.timed(tables.get(name))` copes with both.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import pandas as pd

from steadybench.errors import warn
from steadybench.measure.suite import resolve
from steadybench.plugin.kinds import Suite
from steadybench.plugin.registry import blame, is_own
from steadybench.report import frames, leads, paced
from steadybench.report.page.guides import Guide

MAX_NAMES, MAX_PAIRS = 5, 3
MAX_RACES = 24  # a few for each of several devices
_RULES = (
    "whose ratio has 1 in its 95% interval",
    f"that share no pacer and are within {leads.CLOSE_RATIO - 1:.0%} or have intervals that overlap",
    f"that lack an interval and are within a factor of {leads.CLOSE_RATIO_WITHOUT_INTERVAL:g}",
)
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
    rounds_key: str = "rounds"  # the config key that gives the rows more rounds
    advice: str = ""  # what else would settle a pair that is too close to call, such as "set `baseline`"
    # What a surer measurement found of two names, to be said in place of "too close to call".
    settled: Mapping[frozenset[str], str] = field(default_factory=dict)


Found = Answer | Race | Guide


def gathered(tables: Tables, suites: Iterable[Suite]) -> list[Found]:
    found: list[Found] = []
    for name in dict.fromkeys(name for suite in suites for name in suite.answers):
        try:
            found += list(map(_checked, resolve(name)({key: table.copy() for key, table in tables.items()})))
        except (Exception, SystemExit) as error:
            if is_own(name):
                raise
            warn(blame(f"the plug-in's function {name}", error))
    return found


def cards(found: Sequence[Found]) -> list[Answer]:
    entered = [race for race in found if isinstance(race, Race)]
    races = [
        replace(
            race, question=race.question + place, rows=own.sort_values("rate", ascending=False, kind="stable")
        )
        for race in entered
        for place, own in frames.places(race.rows, *(other.rows for other in entered))
    ]
    given = [_fastest(races), _too_close(races), *(one for one in found if isinstance(one, Answer))]
    return [_capped(answer) for answer in sorted(given, key=lambda answer: answer.rank) if answer.lines]


def answers(tables: Tables, suites: Iterable[Suite]) -> list[Answer]:
    return cards(gathered(tables, suites))


def listed(names: Sequence[str], most: int = MAX_NAMES) -> str:
    return "; ".join(names[:most]) + f"; and {len(names) - most:,} more" * (len(names) > most)


def _checked(found: Found) -> Found:
    """Raises now, while it is known whose fault it is, for what the page could not show."""
    if isinstance(found, Race):
        rows = frames.timed(found.rows.astype({"name": str, "rate": float}), texts=["detail", "point"])
        rows = paced.ranked(rows)
        return replace(found, rows=rows[rows["rate"] > 0], settled=dict(found.settled))
    if isinstance(found, Guide):
        texts = {name: str(getattr(found, name)) for name in ("table", "about", "caveat", "rounds_key")}
        names = {name: tuple(map(str, getattr(found, name))) for name in ("figures", "details", "naming")}
        columns = {str(name): str(meaning) for name, meaning in found.columns.items()}
        return replace(found, columns=columns, **texts, **names)  # type: ignore[arg-type]
    lines = [Line(line.question, line.name, line.detail) for line in found.lines]
    return replace(found, lines=lines, remark=str(found.remark), rank=int(found.rank))


def _capped(answer: Answer) -> Answer:
    lines = answer.lines[: answer.max_lines]
    more = len(answer.lines) - len(lines)
    return replace(answer, lines=lines, remark=answer.remark + f" The tables have {more} more." * bool(more))


def lead(ahead: leads.Cells, behind: leads.Cells) -> leads.Lead:
    """Between two rows of a `Race`."""
    return leads.lead(
        ahead, behind, ahead["rate"] / behind["rate"], ahead.get("point") == behind.get("point")
    )


def standing(
    rows: Sequence[leads.Cells], unit: str, settled: Mapping[frozenset[str], str] | None = None
) -> str:
    """How the first of a `Race`'s rows stands against the rest, which are slower."""
    leader, *others = rows
    parts = [f"{leads.with_interval(leader['rate'], unit, leader)} {leader['detail']}".strip()]
    close = [row["name"] for row in others if not lead(leader, row).is_clear]
    verdicts = {name: (settled or {}).get(frozenset((leader["name"], name))) for name in close}
    if ties := [name for name in close if not verdicts[name]]:
        parts.append(f"Too close to call against {listed(ties)}")
    elif others and not close:
        found = lead(leader, others[0])
        factor, *ends = leads.rounded(found.factor, found.interval)
        parts.append(
            f"{factor} times as fast as {others[0]['name']}" + f" ({' to '.join(ends)})" * bool(ends)
        )
    return ". ".join([*parts, *filter(None, verdicts.values()), *leads.flagged(leader)]) + "."


def _fastest(races: Sequence[Race]) -> Answer:
    lines = []
    for race in races:
        rows = race.rows.to_dict("records")
        detail = standing(rows, race.unit, race.settled) + f" {race.note}." * bool(race.note)
        lines.append(Line(race.question, rows[0]["name"], detail))
    remarks = " ".join(dict.fromkeys(race.remark for race in races if race.remark))
    return Answer("Fastest", lines, remarks, rank=0, max_lines=MAX_RACES)


def _advice(race: Race, ahead: leads.Cells, behind: leads.Cells) -> Iterator[str]:
    """What could settle this very pair."""
    found, both = lead(ahead, behind), (ahead, behind)
    if any(row["paced"] and ("imprecise" in row["flags"] or pd.isna(row["relative_low"])) for row in both):
        yield "raise `pacing_budget_s`"
    elif found.interval:
        yield "lower `precision`"
    elif race.rounds_key and found.factor >= leads.CLOSE_RATIO:  # no number of rounds settles a smaller gap
        yield f"raise `{race.rounds_key}`"
    yield race.advice


def _too_close(races: Sequence[Race]) -> Answer:
    advice: list[str] = []
    lines, rules = [], set()
    for race in races:
        named = []
        for ahead, behind in pairwise(race.rows.to_dict("records")):
            found = lead(ahead, behind)
            if not (found.is_clear or frozenset((ahead["name"], behind["name"])) in race.settled):
                named.append(f"{ahead['name']} and {behind['name']} ({found.factor - 1:.0%} apart)")
                advice += _advice(race, ahead, behind)
                rules.add(0 if found.interval else 1 if found.is_checked else 2)
        lines += [Line(race.question, "", listed(named, MAX_PAIRS))] if named else []
    if not lines:
        none = [Line("", "None", "No two neighbours under “Fastest” are left undecided.")]
        return Answer("Too close to call", none * any(len(race.rows) > 1 for race in races), rank=20)
    reasons = ", or ".join(_RULES[rule] for rule in sorted(rules))
    ways = [*dict.fromkeys(filter(None, advice)), "run `steadybench compare`"]
    settle = " or ".join(filter(None, [", ".join(ways[:-1]), ways[-1]]))
    remark = f"Neighbours in a ranking {reasons}. To settle a pair, {settle}."
    return Answer("Too close to call", lines, remark, rank=20, max_lines=MAX_RACES)
