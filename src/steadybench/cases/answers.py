"""What the report says that the columns of cases.csv mean."""

from collections.abc import Iterator

from steadybench.report.page.answers import Tables
from steadybench.report.page.guides import Guide
from steadybench.report.page.variants import FIGURES, MEANINGS

_ADOPTED = {
    "measures": "`memory` for an asv benchmark whose answer is its peak memory, not its time.",
    "call_peak_mb": "The most that such a benchmark's first call added to the resident memory.",
    "pretty_name": "The name that an asv benchmark gives itself.",
}


def answers(tables: Tables) -> Iterator[Guide]:
    columns = {"file": "The Python file that defines the case.", **MEANINGS} | _ADOPTED
    yield Guide(
        "cases",
        "One call of a case from a user's file.",
        columns,
        FIGURES,
        naming=("case", "file", "mode", "params"),
    )
