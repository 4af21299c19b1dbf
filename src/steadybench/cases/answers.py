"""What the report says that the columns of cases.csv mean."""

from collections.abc import Iterator

from steadybench.report.page.answers import Tables
from steadybench.report.page.guides import Guide
from steadybench.report.page.variants import FIGURES, MEANINGS


def answers(tables: Tables) -> Iterator[Guide]:
    columns = {"file": "The Python file that defines the case.", **MEANINGS}
    yield Guide(
        "cases",
        "One call of a case from a user's file.",
        columns,
        FIGURES,
        naming=("case", "file", "mode", "params"),
    )
