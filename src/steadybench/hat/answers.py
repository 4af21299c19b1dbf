"""What the report says that the columns of hat.csv mean."""

from collections.abc import Iterator

from steadybench.report.page.answers import Tables
from steadybench.report.page.guides import Guide
from steadybench.report.page.variants import FIGURES, MEANINGS

_COLUMNS = {
    "case": "The function.",
    "package": "The `.hat` file.",
    "binary": "The build or the source that ran.",
    "sizes": "Each single value that was passed, and each size that the function reported.",
    "timer": "What timed it: compiled code (`native`), Python (`ctypes`, `python`) or a launch on a GPU (`cuda`).",
    "mean": "The mean of the batches' mean times, in seconds, as hatlib gives it.",
    "median_of_means": "The median of those means, in seconds.",
    "mean_of_small_means": "The mean of their smaller half, in seconds.",
    "robust_mean": "Their mean without the lowest and the highest fifth, in seconds.",
    "min_of_means": "The lowest of them, in seconds.",
    "argument_bytes": "The size of one call's arrays.",
    "input_sets": "How many sets of inputs the calls rotated through.",
    "input_sets_mb": "The size of all those sets, in MB.",
}


def answers(tables: Tables) -> Iterator[Guide]:
    yield Guide(
        "hat",
        "One call of a function in a HAT package.",
        _COLUMNS | MEANINGS,
        FIGURES,
        naming=("case", "package", "sizes"),
    )
