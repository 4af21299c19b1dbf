"""What makes `steadybench compare --gate` fail."""

from collections.abc import Iterator, Sequence

from steadybench.compare.outputs import DIFFER
from steadybench.compare.points import Comparison
from steadybench.compare.render import FAILING, WORDS, memory_change, point_label

# An undecided ratio fails if it is past the threshold by this much, and by the threshold again.
FAR = 0.1


def gate_failures(rows: Sequence[Comparison], threshold: float) -> list[str]:
    failures = [f"{point_label(row)}: {reason}" for row in rows for reason in _reasons(row, threshold)]
    return failures + ["no point was timed on both sides"] * all(row.ratio is None for row in rows)


def _reasons(row: Comparison, threshold: float) -> Iterator[str]:
    if row.verdict in FAILING:
        yield WORDS[row.verdict]
    if row.verdict == "inconclusive" and row.ratio and row.ratio > 1 + threshold + max(threshold, FAR):
        yield f"undecided, but B took {row.ratio:.3g} times as long; a larger --budget would tell"
    if row.outputs == DIFFER:
        yield f"outputs differ: {row.outputs_note}"
    if row.memory == "more" and not row.by_memory:
        yield f"more memory: {memory_change(row)}"
