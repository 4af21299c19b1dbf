"""A comparison as a terminal table, Markdown and JSON."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from steadybench.compare.points import Comparison
from steadybench.report.units import duration

FAILING = ("slower", "newly_fails")
# In the order of the summary line.
WORDS = {
    **{"slower": "slower", "newly_fails": "newly fails", "faster": "faster", "same": "same"},
    **{"inconclusive": "inconclusive", "fixed": "fixed", "both_fail": "both fail", "skipped": "skipped"},
    **{"only_a": "only in A", "only_b": "only in B"},
}
HEADINGS = ("point", "A", "B", "B/A", "interval", "pairs", "verdict", "note")
NUMERIC = range(1, 6)


@dataclass(frozen=True)
class Answer:
    names: tuple[str, str]
    rows: Sequence[Comparison]
    remarks: Sequence[str]  # sentences on how it was found

    @property
    def summary(self) -> str:
        counts = Counter(row.verdict for row in self.rows)
        return ", ".join(f"{counts[verdict]} {word}" for verdict, word in WORDS.items() if counts[verdict])


def params_label(row: Comparison) -> str:
    return " ".join(f"{name}={value}" for name, value in row.params.items())


def point_label(row: Comparison) -> str:
    return " ".join(
        filter(None, [row.case, params_label(row), "" if row.mode == "hot_op" else f"({row.mode})"])
    )


def _ratio(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.3f}" if 0.1 <= value < 100 else f"{value:.3g}"


def _cells(row: Comparison) -> list[str]:
    times = [duration(ms) if ms else "" for ms in (row.a_ms, row.b_ms)]
    interval = "" if row.ci_high is None else f"{_ratio(row.ci_low)} to {_ratio(row.ci_high)}"
    return [
        point_label(row),
        *times,
        _ratio(row.ratio),
        interval,
        str(row.pairs or ""),
        WORDS[row.verdict],
        row.note,
    ]


def _printable(text: str) -> str:
    """One line with no control characters, which could move a terminal's cursor or end a table's row."""
    return "".join(character if character.isprintable() else " " for character in text)


def as_text(answer: Answer) -> str:
    table = [list(HEADINGS), *([_printable(cell) for cell in _cells(row)] for row in answer.rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    shown = [number for number in range(len(HEADINGS)) if any(cells[number] for cells in table[1:])]
    lines = [
        "  ".join((cells[n].rjust if n in NUMERIC else cells[n].ljust)(widths[n]) for n in shown).rstrip()
        for cells in table
    ]
    head = [f"{side}: {name}" for side, name in zip("AB", answer.names, strict=True)]
    return "\n".join(map(_printable, [*head, "", *lines, "", f"{answer.summary}.", *answer.remarks])) + "\n"


def _escaped(text: str) -> str:
    """Text that makes no markup, table cell, mention or link. GitHub ignores a backslash before an @."""
    escaped = re.sub(r"[\\`*_\[\]|~$#!]|:(?=\S)|(?<=www)\.", r"\\\g<0>", _printable(text))
    for character, entity in (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("@", "@&#8203;")):
        escaped = escaped.replace(character, entity)
    return escaped


def as_markdown(answer: Answer) -> str:
    """What fails comes first, since a reviewer may read no further."""
    order = list(WORDS)
    table = [list(HEADINGS), ["---:" if number in NUMERIC else "---" for number in range(len(HEADINGS))]]
    for row in sorted(answer.rows, key=lambda row: order.index(row.verdict)):
        *figures, verdict, note = map(_escaped, _cells(row))
        table.append([*figures, f"**{verdict}**" if row.verdict in FAILING else verdict, note])
    a, b = map(_escaped, answer.names)
    lines = [
        *(f"### steadybench: {answer.summary}", "", f"A is {a}, and B is {b}.", ""),
        *(f"| {' | '.join(cells)} |" for cells in table),
        "",
        *(f"- {_escaped(remark.strip())}" for remark in answer.remarks),
    ]
    return "\n".join(lines) + "\n"


def as_json(answer: Answer) -> str:
    return json.dumps([asdict(row) for row in answer.rows], indent=2) + "\n"
