"""The table with which a run of the suite `train` ends. It imports no pandas."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from steadybench.files.terminal import printable, shortened
from steadybench.models.closing import MAX_SWEEP_ROWS
from steadybench.models.doubts import doubt_lines
from steadybench.models.layout import (
    ABSENT,
    COLUMNS,
    MIN_NAME,
    Certainty,
    Column,
    figure,
    printed,
    span,
    text_column,
    without_spare,
    wrapped,
)
from steadybench.models.names import Names
from steadybench.models.standings import Cells, Entry, fastest_first, number, place_name


class Step(Entry):
    @property
    def test(self) -> str:
        return f"{self.batch_size:,} x {self.context:,}"

    @property
    def tokens(self) -> int:
        return self.batch_size * self.context

    @property
    def is_timed(self) -> bool:
        return self.status == "ok" and number(self.cells, "median_ms") is not None

    @property
    def tokens_per_s(self) -> float:
        return self.tokens * 1e3 / self.ms


def _share(step: Entry) -> str:
    share, median_ms = number(step.cells, "pct_of_peak_compute"), number(step.cells, "median_ms")
    return f"{share * median_ms / step.ms:.0f}%" if share and median_ms else ABSENT


def _table(timed: Sequence[Step], bench: bool) -> Iterator[str]:
    """`bench` writes no table, so it shows every point. A run shows the largest of those that most subjects have."""
    counts = Counter(each.test for each in sorted(timed, key=lambda each: (each.tokens, each.context)))
    tests = list(counts) if bench else [max(reversed(counts), key=counts.__getitem__)]
    every = [each for test in tests for each in fastest_first(timed) if each.test == test]
    steps = every if bench else every[:MAX_SWEEP_ROWS]
    names, certainty, labels = Names(each.cells for each in timed), Certainty(timed), [e.test for e in steps]
    naming = text_column("model", [names.brief(each.subject) for each in steps])
    columns = [
        Column(("", "step"), [t * (t != last) for last, t in zip(["", *labels], labels, strict=False)], True),
        naming,
        Column(("", "tokens/s"), [figure(each.tokens_per_s) for each in steps]),
        *certainty.columns(steps, ""),
        Column(("", "of peak"), list(map(_share, steps)), spare=2),
        Column(("", "peak MB"), [figure(number(each.cells, "peak_memory_mb")) for each in steps], spare=1),
    ]
    columns = [each for each in columns if not each.spare or set(each.cells) != {ABSENT}]
    columns = without_spare(columns, lambda kept: span(kept) <= COLUMNS)
    room = max(COLUMNS - span(columns) + naming.width, MIN_NAME)
    naming.cells = [shortened(name, room) for name in naming.cells]
    yield from wrapped("; ".join(filter(None, [f"Training on {place_name(timed[0].cells)}", names.shared()])))
    yield from printed(columns)
    if hidden := len(every) - len(steps):
        yield f"Not shown: {hidden:,} more."
    yield from wrapped(printable(f"Step: sequences x tokens. {certainty.legend()}".strip()))


def closing_lines(tables: Mapping[str, Sequence[Cells]], bench: bool = False) -> Iterator[str]:
    steps = [Step(suite, cells) for suite, rows in tables.items() for cells in rows]
    timed = [each for each in steps if each.is_timed]
    for place in dict.fromkeys(place_name(each.cells) for each in timed):
        yield ""
        yield from _table([each for each in timed if place_name(each.cells) == place], bench)
    yield from doubt_lines(steps, steps, bench)
