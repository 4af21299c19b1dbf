"""A reader who has only the page can learn what each column, status and flag means."""

import re
from pathlib import Path

import pytest
from made_tables import deployed_rows, frame, model_row, row

from steadybench.models.serving import serving_table
from steadybench.models.summary import summary_table
from steadybench.pipeline.registry import SUITES, TABLES
from steadybench.plugin.registry import is_plugged_in
from steadybench.records.result import STATUSES
from steadybench.report import limits, ratios
from steadybench.report.page import guides, guides_of
from steadybench.report.page.answers import gathered
from steadybench.report.page.grids import grid
from steadybench.report.rows import column_names

REFERENCE = Path(__file__).parents[2] / "docs" / "reference"
OURS = {name: suite for name, suite in SUITES.items() if not is_plugged_in(suite)}


def guides_for(tables):
    suites = list(OURS.values())
    return guides_of([*OURS, *TABLES, "compare"], suites, gathered(tables, suites))


def documented(heading):
    """The names in the first column of each such table of the reference, apart from the terminal's."""
    for path in REFERENCE.glob("*.md"):
        text = re.sub(r"## Speed and quality.*?\n## ", "", path.read_text(), flags=re.DOTALL)
        for table in re.findall(rf"^\| {heading} \|.*\n((?:\|.*\n)+)", text, re.MULTILINE):
            for line in table.splitlines():
                yield from (
                    re.sub("<.*?>", "8", name)
                    for name in re.findall("`(.*?)`", line.split("|")[1].split(", and ")[0])
                )


def test_every_column_of_our_tables_has_a_meaning():
    from steadybench.compare.recorded import SUITE as COMPARE

    made = {name: frame(rows) for name, rows in deployed_rows().items()}
    columns = {
        name: [*column_names(suite.columns), *ratios.COLUMNS, *limits.COLUMNS] for name, suite in OURS.items()
    }
    columns |= {"summary": summary_table(**made), "serving": serving_table(made["batch"], [1e4], [1e3])}
    columns |= {"compare": COMPARE.columns}
    found = guides_for({})
    assert [
        (table, name) for table, own in columns.items() for name in own if not found[table].meaning(name)
    ] == []
    assert [
        name
        for name in [*OURS, *(each.name for own in OURS.values() for each in own.tables)]
        if not found[name].about
    ] == []


def test_every_column_status_and_flag_of_the_reference_has_a_meaning():
    found, columns = guides_for({}).values(), set(documented("Column"))
    assert (
        len(columns) > 100
        and {name for name in columns if not any(own.meaning(name) for own in found)} == set()
    )
    assert {"noisy"} <= set(documented("Flag")) <= set(guides.FLAGS) and set(STATUSES) == set(guides.STATUSES)


def test_a_sweeps_keys_are_explained_and_shown():
    table = frame(
        model_row(f"dim={dim}", varied="dim,attention", dim=dim, attention="gqa") for dim in (8, 16)
    )
    columns = {each.name: each for each in grid(table, guides_for({"decode": table})["decode"]).columns}
    assert all(
        "the sweep varies" in columns[key].meaning and not columns[key].detail for key in ("dim", "attention")
    )


@pytest.mark.parametrize(
    ("table", "rows", "names"),
    [
        ("decode", [model_row("a", context=n) for n in (64, 8192)], ["a, context 64", "a, context 8,192"]),
        ("decode", [model_row("a", hardware=name) for name in "xy"], ["a, x", "a, y"]),
        ("decode", [model_row(name) for name in "ab"], ["a", "b"]),
        ("sparse", [row(case=name, backend=name * 2, n=8) for name in "ab"], ["a, aa", "b, bb"]),
    ],
)
def test_a_row_starts_with_what_tells_it_apart_and_its_times_follow(table, rows, names):
    first, second, *_ = grid(frame(rows), guides_for({})[table]).columns
    assert [text.replace("\xa0", " ") for text in first.texts] == names and second.name == "median_ms"
