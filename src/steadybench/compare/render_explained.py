"""What follows a comparison's table when it is explained."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from steadybench.compare.explained import CHANGED, MAX_POINTS
from steadybench.compare.points import SIDES, Comparison
from steadybench.compare.render import Sequel, escaped, point_label, text_table
from steadybench.explain import wording
from steadybench.explain.explanation import Explanation
from steadybench.explain.flame import Flame, as_svg
from steadybench.files.terminal import printable

FIELD = "explanation"


def _title(row: Comparison) -> str:
    label = point_label(row)
    return f"Why {label} is {row.verdict}" if row.verdict in CHANGED else f"What changed in {label}"


def flame_graph(rows: Sequence[Comparison], found: Mapping[int, Explanation]) -> str | None:
    flames = [
        Flame.of_change(_title(rows[number]), SIDES[:2], own) for number, own in found.items() if own.times
    ]
    return as_svg(flames) if flames else None


def _markdown_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    rule = ["---:" if number in wording.NUMERIC else "---" for number in range(len(headings))]
    return [
        f"| {' | '.join(cells)} |" for cells in (headings, rule, *(map(escaped, cells) for cells in rows))
    ]


def sequel(rows: Sequence[Comparison], found: Mapping[int, Explanation], graph: Path | None) -> Sequel:
    text, markdown = list[str](), list[str]()
    for number, own in found.items():
        text += ["", f"{_title(rows[number])}:"]
        markdown += ["", f"#### {escaped(_title(rows[number]))}"]
        for headings, *cells in wording.tables(own):
            text += ["", *text_table(headings, cells, wording.NUMERIC)]
            markdown += ["", *_markdown_table(headings, cells)]
        sentences = list(wording.sentences(own, rows[number].verdict in CHANGED))
        text += ["", *sentences]
        markdown += ["", *(f"- {escaped(sentence)}" for sentence in sentences)]
    left = sum(row.verdict in CHANGED for number, row in enumerate(rows) if number not in found)
    closing = [
        *[f"Only the {MAX_POINTS} largest changes are explained. Choose others with --filter."] * bool(left),
        *[f"The flame graph is {graph}."] * bool(graph),
    ]
    drawn = {number: graph and own.times and str(graph) for number, own in found.items()}
    fields = [
        {FIELD: found[number].to_json() | {"flame_graph": drawn[number]} if number in found else None}
        for number in range(len(rows))
    ]
    return Sequel(
        [*map(printable, [*text, *closing])], [*markdown, *(f"- {escaped(each)}" for each in closing)], fields
    )
