"""Ranked sides as a terminal table, Markdown and JSON."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import combinations

from steadybench.compare.points import SIDES
from steadybench.compare.ranking import ABSENT, Ranking, Standing
from steadybench.compare.render import escaped, gate_lines, interval_text, point_label, ratio_text, text_table
from steadybench.files.terminal import printable
from steadybench.report.units import duration

HEADINGS = (
    "point",
    "rank",
    "side",
    "time",
    "ratio",
    "interval",
    "pairs",
    "verdict",
    "outputs",
    "peak memory",
    "note",
)
NUMERIC = (1, 3, 4, 5, 6, 9)
STATUS_WORDS = {"ok": "not timed", "not_run": "not timed", ABSENT: "no such point", "skipped": "skipped"}


@dataclass(frozen=True)
class Rankings:
    """The answer for more than two sides."""

    names: Sequence[str]
    points: Sequence[Ranking]
    remarks: Sequence[str]
    gate_failures: Sequence[str] = ()

    @property
    def gate_lines(self) -> list[str]:
        return gate_lines(self.gate_failures)


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def conclusion(ranking: Ranking, labels: Sequence[str]) -> str:
    leaders, differing, failed = (
        [labels[side] for side in sides]
        for sides in (ranking.leaders, sorted(ranking.differing), ranking.failed)
    )
    if not leaders:
        parts = [
            "Nothing is ranked, since " + ("the outputs differ" if differing else "no two sides were timed")
        ]
    elif len(leaders) == 1:
        parts = [f"{leaders[0]} {'needs least memory' if ranking.point.by_memory else 'is fastest'}"]
    else:
        is_shown = all(
            ranking.comparisons[two].verdict == "same" for two in combinations(sorted(ranking.leaders), 2)
        )
        parts = [f"{_listed(leaders)} tie for first" + ", for want of evidence" * (not is_shown)]
    parts += [f"the output of {_listed(differing)} differs"] if leaders and differing else []
    return "; ".join(parts + ([f"{_listed(failed)} failed"] if failed else [])) + "."


def _verdict(ranking: Ranking, side: int, labels: Sequence[str]) -> str:
    standing = ranking.standings[side]
    if standing.ms is None:
        return STATUS_WORDS.get(standing.status, f"fails ({standing.status})")
    if standing.rank is None:
        return "output differs" if side in ranking.differing else "not ranked"
    label_of = {each.name: labels[number] for number, each in ranking.standings.items()}
    ties = [
        f"{words} {_listed([label_of[name] for name in names])}"
        for words, names in (("same as", standing.same_as), ("undecided against", standing.undecided))
        if names
    ]
    first, later = ("least memory", "more memory") if ranking.point.by_memory else ("fastest", "slower")
    return "; ".join(ties) or (first if standing.rank == 1 else later)


def cells(ranking: Ranking, side: int, labels: Sequence[str]) -> dict[str, str]:
    """By heading."""
    standing: Standing = ranking.standings[side]
    return {
        "point": point_label(ranking.point),
        "rank": str(standing.rank or "-"),
        "side": standing.name if labels[side] == standing.name else f"{labels[side]}: {standing.name}",
        "time": duration(standing.ms) if standing.ms else "",
        "ratio": ratio_text(standing.ratio),
        "interval": interval_text(standing.ci_low, standing.ci_high),
        "pairs": str(standing.pairs or ""),
        "verdict": _verdict(ranking, side, labels),
        "outputs": standing.outputs.replace("_", " ") if standing.ms else "",
        "peak memory": "" if standing.peak_mb is None else f"{standing.peak_mb:,.0f} MB",
        "note": standing.note,
    }


def _table(answer: Rankings) -> Iterator[tuple[Ranking, int, dict[str, str]]]:
    for ranking in answer.points:
        for place, side in enumerate(ranking.standings):
            yield ranking, side, cells(ranking, side, SIDES) | ({"point": ""} if place else {})


def _conclusions(answer: Rankings) -> list[str]:
    return [
        f"{point_label(each.point)}: " * (len(answer.points) > 1) + conclusion(each, SIDES)
        for each in answer.points
    ]


def as_text(answer: Rankings) -> str:
    lines = text_table(HEADINGS, (list(row.values()) for _, _, row in _table(answer)), NUMERIC)
    return (
        "\n".join(map(printable, [*lines, "", *_conclusions(answer), *answer.remarks, *answer.gate_lines]))
        + "\n"
    )


def as_markdown(answer: Rankings) -> str:
    table = [list(HEADINGS), ["---:" if number in NUMERIC else "---" for number in range(len(HEADINGS))]]
    for ranking, side, row in _table(answer):
        bold = "verdict" if side in (*ranking.failed, *ranking.differing) else "side" * (row["rank"] == "1")
        table.append(
            [f"**{escaped(text)}**" if name == bold else escaped(text) for name, text in row.items()]
        )
    lines = [
        *(f"### steadybench: {len(answer.names)} sides ranked", ""),
        *(f"| {' | '.join(row)} |" for row in table),
        "",
        *(f"- **{escaped(line)}**" for line in answer.gate_lines),
        *(f"- {escaped(line.strip())}" for line in (*_conclusions(answer), *answer.remarks)),
    ]
    return "\n".join(lines) + "\n"


def as_json(answer: Rankings) -> str:
    points = [
        {
            **{name: getattr(ranking.point, name) for name in ("suite", "case", "params", "mode")},
            "best": ranking.best,
            "sides": [
                {"side": SIDES[side], **asdict(standing)} for side, standing in ranking.standings.items()
            ],
            "comparisons": [
                {"a": answer.names[a], "b": answer.names[b], **asdict(row)}
                for (a, b), row in ranking.comparisons.items()
            ],
        }
        for ranking in answer.points
    ]
    return json.dumps(points, indent=2) + "\n"
