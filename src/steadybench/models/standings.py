"""Who is fastest at a point, and whether the measurements can tell. It works on rows of text, without pandas."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from steadybench.report import leads

Cells = Mapping[str, str]
Interval = tuple[float, float]
Subject = tuple[str, ...]
SUITES = ("decode", "prefill", "batch")  # the first that was measured decides a ranking


def subject_of(cells: Cells) -> Subject:
    return tuple(cells.get(name, "") for name in ("checkpoint", "engine", "dtype", "settings"))


def number(cells: Cells, name: str) -> float | None:
    """None unless it is above 0."""
    try:
        value = float(cells.get(name) or "")
    except ValueError:
        return None
    return value if 0 < value < math.inf else None


def _interval(cells: Cells, low: str, high: str) -> Interval | None:
    ends = number(cells, low), number(cells, high)
    return (ends[0], ends[1]) if ends[0] and ends[1] else None


@dataclass(frozen=True)
class Entry:
    """A row of a model suite."""

    suite: str
    cells: Cells

    @property
    def subject(self) -> Subject:
        return subject_of(self.cells)

    @property
    def status(self) -> str:
        return self.cells.get("status", "")

    @property
    def hardware(self) -> str:
        return self.cells.get("hardware", "")

    @property
    def context(self) -> int:
        return int(number(self.cells, "context") or 0)

    @property
    def batch_size(self) -> int:
        return int(number(self.cells, "batch_size") or 1)

    @property
    def test(self) -> str:
        return {
            "decode": f"decode @{self.context:,}",
            "prefill": f"prefill {self.context:,}",
            "batch": f"batch {self.batch_size:,} @{self.context:,}",
        }[self.suite]

    @property
    def task(self) -> str:
        """The test, for a sentence."""
        return {
            "decode": f"decoding with {self.context:,} tokens of context",
            "prefill": f"a prefill of {self.context:,} tokens",
            "batch": f"batches of {self.batch_size:,}",
        }[self.suite]

    @property
    def is_timed(self) -> bool:
        return self.suite in SUITES and self.status == "ok" and number(self.cells, "median_ms") is not None

    @property
    def ms(self) -> float:
        return number(self.cells, "steady_ms") or number(self.cells, "median_ms") or math.inf

    @property
    def tokens_per_s(self) -> float:
        return self.batch_size * (self.context if self.suite == "prefill" else 1) * 1e3 / self.ms

    @property
    def flags(self) -> list[str]:
        return self.cells.get("flags", "").split()

    @property
    def relative(self) -> float | None:
        return None if "unpaced" in self.flags else number(self.cells, "relative")

    @property
    def pacer(self) -> str:
        return self.cells.get("relative_to", "") if self.relative else ""

    @property
    def relative_interval(self) -> Interval | None:
        return _interval(self.cells, "relative_low", "relative_high")

    @property
    def ms_interval(self) -> Interval | None:
        return _interval(self.cells, "ci_low_ms", "ci_high_ms")


def lead(first: Entry, second: Entry) -> leads.Lead:
    """Of the faster of two."""
    return leads.lead(
        first.cells, second.cells, first.tokens_per_s / second.tokens_per_s, first.test == second.test
    )


def without_checkpoint(pacer: str, checkpoint: str) -> str:
    """A pacer's variant alone, if it is of that checkpoint."""
    return pacer[len(checkpoint) + 2 : -1] if checkpoint and pacer.startswith(f"{checkpoint} (") else pacer


def place_name(cells: Cells) -> str:
    return ": ".join(filter(None, (cells.get("device"), cells.get("hardware"))))


def by_place(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    """The rows of each device and hardware on which something was measured.

    A row that never reached a machine has no hardware, and counts for all. So does one of quality, whose job
    may have run on another node, but those of the same hardware come first.
    """
    for device in dict.fromkeys(each.cells.get("device", "") for each in entries):
        own = [each for each in entries if each.cells.get("device", "") == device]
        measured = [each for each in own if each.is_timed] or [each for each in own if each.status == "ok"]
        for hardware in dict.fromkeys(each.hardware for each in measured):
            here = [each for each in own if each.hardware in (hardware, "")]
            yield here + [each for each in own if each.suite not in SUITES and each not in here]


def timed_by_suite(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """In the order of SUITES, without those that have no time."""
    return {
        suite: own for suite in SUITES if (own := [e for e in entries if e.suite == suite and e.is_timed])
    }


def shared_contexts(entries: Sequence[Entry]) -> list[int]:
    """Those at which the most subjects were timed, in order."""
    counts = Counter(context for context, _ in {(each.context, each.subject) for each in entries})
    return sorted(context for context, count in counts.items() if count == max(counts.values()))


def fastest_first(entries: Sequence[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda each: (-each.tokens_per_s, each.subject))


def best_of_each(entries: Sequence[Entry], context: int) -> dict[Subject, Entry]:
    """Each subject's fastest row at that context, the fastest subject first."""
    best: dict[Subject, Entry] = {}
    for each in fastest_first([each for each in entries if each.context == context]):
        best.setdefault(each.subject, each)
    return best
