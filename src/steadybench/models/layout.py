"""Tables and sentences that fit a terminal."""

import math
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from steadybench.files.terminal import printable, shortened, width
from steadybench.models.standings import Entry, Interval, without_checkpoint
from steadybench.report import leads

COLUMNS = 100
MIN_NAME, MAX_NAME = 16, 40  # columns for a checkpoint's name
MAX_PACER = 9  # columns for its name in a heading
ABSENT = "-"
_GAP = "  "


@dataclass
class Column:
    heading: tuple[str, str]
    cells: list[str]
    is_text: bool = False
    spare: int = 0  # the highest is the first to go if the table is too wide

    @property
    def width(self) -> int:
        return max(map(width, (*self.heading, *self.cells)))

    def to_notes(self, first: int = 1) -> list[str]:
        """Puts a number in place of each text, and returns the notes that spell them out."""
        marks = {text: f"[{n}]" for n, text in enumerate(filter(None, dict.fromkeys(self.cells)), first)}
        self.heading, self.cells = ("", ""), [marks.get(text, "") for text in self.cells]
        return [f"{mark} {text}" for text, mark in marks.items()]


def text_column(heading: str, texts: Sequence[str], spare: int = 0) -> Column:
    return Column(("", heading), list(map(printable, texts)), True, spare)


def cells_of(entries: Sequence[Entry | None], show: Callable[[Entry], str]) -> list[str]:
    return [show(each) if each else ABSENT for each in entries]


def figure(value: float | None) -> str:
    """With three digits or more."""
    return f"{value:,.{max(2 - math.floor(math.log10(value)), 0)}f}" if value else ABSENT


def times(factor: float, interval: Interval | None = None) -> str:
    text, *ends = leads.rounded(factor, interval)
    return f"{text}x" + f" ({'-'.join(ends)})" * bool(ends)


def joined(names: Sequence[str], most: int, last: str = "and") -> str:
    names = [*names[:most], *[f"{len(names) - most:,} more"] * (len(names) > most)]
    return f" {last} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def wrapped(text: str) -> list[str]:
    room = COLUMNS
    while lines := textwrap.wrap(printable(text), room, break_on_hyphens=False):
        if max(map(width, lines)) <= COLUMNS:
            break
        room -= 10  # for characters that take two columns
    return lines


def span(columns: Sequence[Column]) -> int:
    return sum(each.width + len(_GAP) for each in columns) - len(_GAP)


def without_spare(columns: Sequence[Column], fits: Callable[[Sequence[Column]], bool]) -> list[Column]:
    while not fits(columns) and (last := max(columns, key=lambda each: each.spare)).spare:
        columns = [each for each in columns if each is not last]
    return list(columns)


def printed(columns: Sequence[Column]) -> Iterator[str]:
    sizes = [each.width for each in columns]
    for row in zip(*((*each.heading, *each.cells) for each in columns), strict=True):
        padded = (
            text + " " * (size - width(text)) if each.is_text else " " * (size - width(text)) + text
            for each, size, text in zip(columns, sizes, row, strict=True)
        )
        if line := _GAP.join(padded).rstrip():
            yield line


class Certainty:
    """How sure the speeds of one place are: against its usual pacer, or else by their own intervals."""

    def __init__(self, timed: Sequence[Entry]) -> None:
        pacers = Counter(each.pacer for each in timed if each.pacer)
        several = len({each.subject for each in timed}) > 1
        self.pacer = pacers.most_common(1)[0][0] if pacers and several else ""

    def is_pacer(self, entry: Entry) -> bool:
        own = (entry.pacer, entry.relative, entry.relative_interval)
        return own == (self.pacer, 1, (1, 1))

    def _speed(self, entry: Entry) -> str:
        if not entry.relative or entry.pacer != self.pacer:
            return "timed alone" if "unpaced" in entry.flags else ABSENT
        interval = None if self.is_pacer(entry) else entry.relative_interval
        return times(1 / entry.relative, interval and (1 / interval[1], 1 / interval[0]))

    @staticmethod
    def _rates(entry: Entry) -> str:
        interval, tokens = entry.ms_interval, entry.tokens_per_s * entry.ms
        if not (interval and interval[0] <= entry.ms <= interval[1]):  # it is that of `median_ms`
            return ABSENT
        return f"{figure(tokens / interval[1])}-{figure(tokens / interval[0])}"

    def columns(self, entries: Sequence[Entry | None], above: str) -> list[Column]:
        if self.pacer:
            pacer = printable(self.pacer)
            heading = f"speed vs {pacer if width(pacer) <= MAX_PACER else 'pacer'}"
            return [Column((above, heading), cells_of(entries, self._speed), True)]
        cells = cells_of(entries, self._rates)
        return [Column((above, "95% interval"), cells)] if set(cells) != {ABSENT} else []

    def legend(self, checkpoint: str = "") -> str:
        """The pacer's name leaves out `checkpoint`, which the title has."""
        pacer = shortened(printable(without_checkpoint(self.pacer, checkpoint)), 2 * MAX_NAME)
        pacer = f"the pacer{':' if checkpoint else ','} {pacer}" if width(self.pacer) > MAX_PACER else pacer
        return f"(a-b): 95% interval, from timing in turns with {pacer}." if pacer else ""
