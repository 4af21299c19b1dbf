"""A comparison as a terminal table, Markdown and JSON."""

import json
import re
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import zip_longest

from steadybench.compare.outputs import DIFFER, NOT_COMPARED
from steadybench.compare.points import Comparison
from steadybench.files.terminal import printable, width
from steadybench.report.units import duration

FAILING = ("slower", "more_memory", "newly_fails")
# In the order of the summary line.
WORDS = {
    **{"slower": "slower", "more_memory": "more memory", "newly_fails": "newly fails"},
    **{"faster": "faster", "less_memory": "less memory", "same": "same"},
    **{"inconclusive": "inconclusive", "fixed": "fixed", "both_fail": "both fail", "skipped": "skipped"},
    **{"only_a": "only in A", "only_b": "only in B"},
}
HEADINGS = ("point", "A", "B", "B/A", "interval", "pairs", "verdict", "outputs", "peak memory", "note")
NUMERIC = range(1, 6)


@dataclass(frozen=True)
class Sequel:
    """What follows the table: lines of text and of Markdown, and further fields for each row's JSON."""

    text: Sequence[str] = ()
    markdown: Sequence[str] = ()
    fields: Sequence[dict] = ()


@dataclass(frozen=True)
class Answer:
    names: tuple[str, str]
    rows: Sequence[Comparison]
    remarks: Sequence[str]  # sentences on how it was found
    gate_failures: Sequence[str] = ()
    sequel: Sequel = Sequel()

    @property
    def summary(self) -> str:
        counts = Counter(row.verdict for row in self.rows)
        verdicts = ", ".join(
            f"{counts[verdict]} {word}" for verdict, word in WORDS.items() if counts[verdict]
        )
        warnings = Counter(warning for row in self.rows for warning in _warnings(row))
        return "; ".join([verdicts, *(f"{warning} in {count}" for warning, count in warnings.items())])

    @property
    def gate_lines(self) -> list[str]:
        return gate_lines(self.gate_failures)


def gate_lines(failures: Sequence[str]) -> list[str]:
    return [printable(f"The gate fails: {failure}.") for failure in failures]


def _warnings(row: Comparison) -> list[str]:
    """What a verdict on time must not be read without."""
    return ["outputs differ"] * (row.outputs == DIFFER) + ["more memory"] * (
        row.memory == "more" and not row.by_memory
    )


def memory_change(row: Comparison) -> str:
    if row.memory == NOT_COMPARED:
        return "not compared"
    return f"{row.a_peak_mb:,.0f} to {row.b_peak_mb:,.0f} MB"


def params_label(row: Comparison) -> str:
    return " ".join(f"{name}={value}" for name, value in row.params.items())


def point_label(row: Comparison) -> str:
    return " ".join(
        filter(None, [row.case, params_label(row), "" if row.mode == "hot_op" else f"({row.mode})"])
    )


def ratio_text(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.3f}" if 0.1 <= value < 100 else f"{value:.3g}"


def interval_text(low: float | None, high: float | None) -> str:
    return "" if high is None else f"{ratio_text(low)} to {ratio_text(high)}"


def _cells(row: Comparison) -> list[str]:
    times = [duration(ms) if ms else "" for ms in (row.a_ms, row.b_ms)]
    warnings, timed = " and ".join(_warnings(row)), row.ratio is not None
    figures = [*times, ratio_text(row.ratio), interval_text(row.ci_low, row.ci_high)]
    return [
        point_label(row),
        *([""] * len(figures) if row.by_memory else figures),
        str(row.pairs or ""),
        WORDS[row.verdict] + (f", but {warnings}" if warnings else ""),
        row.outputs.replace("_", " ") if timed else "",
        memory_change(row) if timed else "",
        " ".join("; ".join(filter(None, [row.outputs_note, row.note])).split()),
    ]


def _padded(text: str, columns: int, is_number: bool) -> str:
    spaces = " " * (columns - width(text))
    return spaces + text if is_number else text + spaces


def text_table(headings: Sequence[str], rows: Iterable[Sequence[str]], numeric: Container[int]) -> list[str]:
    """Its lines, without the columns that are empty."""
    table = [list(headings), *([printable(cell) for cell in cells] for cells in rows)]
    widths = [max(map(width, column)) for column in zip(*table, strict=True)]
    shown = [number for number in range(len(headings)) if any(cells[number] for cells in table[1:])]
    return ["  ".join(_padded(cells[n], widths[n], n in numeric) for n in shown).rstrip() for cells in table]


def as_text(answer: Answer) -> str:
    lines = text_table(HEADINGS, map(_cells, answer.rows), NUMERIC)
    head = [f"{side}: {name}" for side, name in zip("AB", answer.names, strict=True)]
    foot = [f"{answer.summary}.", *answer.remarks, *answer.gate_lines]
    return "\n".join(map(printable, [*head, "", *lines, "", *foot, *answer.sequel.text])) + "\n"


def escaped(text: str) -> str:
    """Text that makes no markup, table cell, mention or link. GitHub ignores a backslash before an @."""
    escaped = re.sub(r"[\\`*_\[\]|~$#!]|:(?=\S)|(?<=www)\.", r"\\\g<0>", printable(text))
    for character, entity in (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("@", "@&#8203;")):
        escaped = escaped.replace(character, entity)
    return escaped


def _is_alarming(row: Comparison) -> bool:
    return row.verdict in FAILING or bool(_warnings(row))


def as_markdown(answer: Answer) -> str:
    """What fails comes first, since a reviewer may read no further."""
    order = list(WORDS)
    table = [list(HEADINGS), ["---:" if number in NUMERIC else "---" for number in range(len(HEADINGS))]]
    for row in sorted(answer.rows, key=lambda row: (not _is_alarming(row), order.index(row.verdict))):
        *figures, verdict, outputs, memory, note = map(escaped, _cells(row))
        table.append([*figures, f"**{verdict}**" if _is_alarming(row) else verdict, outputs, memory, note])
    a, b = map(escaped, answer.names)
    lines = [
        *(f"### steadybench: {answer.summary}", "", f"A is {a}, and B is {b}.", ""),
        *(f"| {' | '.join(cells)} |" for cells in table),
        "",
        *(f"- **{escaped(line)}**" for line in answer.gate_lines),
        *(f"- {escaped(remark.strip())}" for remark in answer.remarks),
        *answer.sequel.markdown,
    ]
    return "\n".join(lines) + "\n"


def as_json(answer: Answer) -> str:
    rows = zip_longest(answer.rows, answer.sequel.fields, fillvalue=None)
    return json.dumps([asdict(row) | (more or {}) for row, more in rows if row], indent=2) + "\n"
