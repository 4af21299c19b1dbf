"""The table, verdict and doubts with which a run of the model suites ends. It imports no pandas."""

import math
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from steadybench.files.terminal import printable, shortened, width
from steadybench.models.standings import (
    Cells,
    Entry,
    Interval,
    best_of_each,
    fastest_first,
    lead,
    number,
    shared_contexts,
)

COLUMNS = 100
MAX_ROWS = 8  # of a run's table, for each device
MAX_SKIPS = 5  # reasons that are listed
MIN_NAME, MAX_NAME = 16, 40  # columns for a checkpoint's name
MAX_PACER = 9  # columns for its name in a heading
_GAP = "  "
_ORDER = ("decode", "prefill", "batch")  # the first that was measured decides the ranking
_ABSENT = "-"
_WHEN = ("device", "hardware", "measured_at")
_Subject = tuple[str, ...]


@dataclass
class _Column:
    heading: tuple[str, str]
    cells: list[str]
    is_text: bool = False
    spare: int = 0  # the highest is the first to go if the table is too wide

    @property
    def width(self) -> int:
        return max(map(width, (*self.heading, *self.cells)))


def _figure(value: float | None) -> str:
    """With three digits or more."""
    return f"{value:,.{max(2 - math.floor(math.log10(value)), 0)}f}" if value else _ABSENT


def _times(factor: float, interval: Interval | None = None) -> str:
    places = 1 if factor >= 10 else 2 if factor >= 0.1 else 3
    if not interval:
        return f"{factor:,.{places}f}x"
    # Rounded outwards, so that an interval never looks surer than it is.
    low = math.floor(round(interval[0] * 10**places, 6)) / 10**places
    high = math.ceil(round(interval[1] * 10**places, 6)) / 10**places
    return f"{factor:,.{places}f}x ({low:,.{places}f}-{high:,.{places}f})"


def _points(count: int) -> str:
    return f"{count:,} point{'s' * (count != 1)}"


def _wrapped(text: str) -> list[str]:
    room = COLUMNS
    while max(map(width, lines := textwrap.wrap(printable(text), room, break_on_hyphens=False))) > COLUMNS:
        room -= 10  # for characters that take two columns
    return lines


def _laid_out(columns: list[_Column], names: _Column) -> Iterator[str]:
    """`names` is the one of `columns` that may be cut."""

    def room() -> int:
        return COLUMNS - sum(each.width + len(_GAP) for each in columns if each is not names)

    while room() < min(names.width, MIN_NAME) and (last := max(columns, key=lambda each: each.spare)).spare:
        columns = [each for each in columns if each is not last]
    names.cells = [shortened(name, max(min(room(), MAX_NAME), 10)) for name in names.cells]
    sizes = [each.width for each in columns]
    for row in zip(*((*each.heading, *each.cells) for each in columns), strict=True):
        padded = (
            text + " " * (size - width(text)) if each.is_text else " " * (size - width(text)) + text
            for each, size, text in zip(columns, sizes, row, strict=True)
        )
        if line := _GAP.join(padded).rstrip():
            yield line


def _test(entry: Entry) -> str:
    return {
        "decode": f"decode @{entry.context:,}",
        "prefill": f"prefill {entry.context:,}",
        "batch": f"batch {entry.batch_size:,} @{entry.context:,}",
    }[entry.suite]


class _Place:
    """The rows of one device on one hardware."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._timed = {
            suite: own for suite in _ORDER if (own := [e for e in entries if e.suite == suite and e.is_timed])
        }
        timed = [each for own in self._timed.values() for each in own]
        self._subjects = list(dict.fromkeys(each.subject for each in timed))
        self._varied = [place for place in (1, 2) if len({each.subject[place] for each in entries}) > 1]
        pacers = Counter(each.pacer for each in timed if each.pacer)
        self._pacer = pacers.most_common(1)[0][0] if pacers and len(self._subjects) > 1 else ""
        self._suite, rows = next(iter(self._timed.items()))
        self._contexts = shared_contexts(rows)
        self._ranked = best_of_each(rows, self._contexts[-1])

    def _name(self, subject: _Subject) -> str:
        details = ", ".join(subject[place] for place in self._varied)
        return shortened(printable(subject[0]), MAX_NAME) + (f" ({details})" if details else "")

    def _naming(self, subjects: Sequence[_Subject]) -> list[_Column]:
        return [
            _Column(("", heading), [shortened(printable(each[place]), limit) for each in subjects], True)
            for place, (heading, limit) in enumerate((("checkpoint", COLUMNS), ("engine", 12), ("dtype", 12)))
            if not place or place in self._varied
        ]

    def _is_pacer(self, entry: Entry) -> bool:
        return entry.pacer == self._pacer and (entry.relative, entry.relative_interval) == (1, (1, 1))

    def _speed(self, entry: Entry) -> str:
        if not entry.relative or entry.pacer != self._pacer:
            return "timed alone" if "unpaced" in entry.flags else _ABSENT
        interval = None if self._is_pacer(entry) else entry.relative_interval
        return _times(1 / entry.relative, interval and (1 / interval[1], 1 / interval[0]))

    @staticmethod
    def _rates(entry: Entry) -> str:
        """The interval of its speed."""
        interval, tokens = entry.ms_interval, entry.tokens_per_s * entry.ms
        if not (interval and interval[0] <= entry.ms <= interval[1]):  # it is that of `median_ms`
            return _ABSENT
        return f"{_figure(tokens / interval[1])}-{_figure(tokens / interval[0])}"

    def _certainty(self, entries: Sequence[Entry | None], above: str) -> list[_Column]:
        """Each speed against the pacer's, or else its own interval."""
        if self._pacer:
            pacer = printable(self._pacer)
            heading = f"speed vs {pacer if width(pacer) <= MAX_PACER else 'pacer'}"
            return [_Column((above, heading), _cells(entries, self._speed), True)]
        cells = _cells(entries, self._rates)
        return [_Column((above, "95% interval"), cells)] if set(cells) != {_ABSENT} else []

    def title(self) -> list[str]:
        cells = self._timed[self._suite][0].cells
        same = [self._subjects[0][place] for place in (1, 2) if place not in self._varied]
        where = ": ".join(filter(None, (cells.get("device"), cells.get("hardware"))))
        return _wrapped("; ".join(filter(None, (where, ", ".join(same)))))

    def short_table(self) -> Iterator[str]:
        everyone = [*self._ranked, *(each for each in self._subjects if each not in self._ranked)]
        # However many there are, the pacer and the slowest keep their rows.
        kept = [name for name, each in self._ranked.items() if self._pacer and self._is_pacer(each)][:1]
        chosen = list(dict.fromkeys([*kept, list(self._ranked)[-1], *everyone]))[:MAX_ROWS]
        subjects = [each for each in everyone if each in chosen]

        def at(suite: str, context: int) -> list[Entry | None]:
            best = best_of_each(self._timed[suite], context)
            return [best.get(each) for each in subjects]

        def rates(suite: str, context: int, spare: int) -> _Column:
            entries = at(suite, context)
            if suite == "batch":
                cells = _cells(entries, lambda each: f"{_figure(each.tokens_per_s)} ({each.batch_size:,})")
                return _Column(("best batch", "tokens/s (size)"), cells, spare=spare)
            cells = _cells(entries, lambda each: _figure(each.tokens_per_s))
            test = _test(next(each for each in self._timed[suite] if each.context == context))
            return _Column((test, "tokens/s"), cells, spare=spare)

        shortest, longest = self._contexts[0], self._contexts[-1]
        deciding, where = at(self._suite, longest), f"@{longest:,}"
        columns = self._naming(subjects)
        columns += [rates(self._suite, shortest, 1)] if shortest != longest else []
        columns += [rates(self._suite, longest, 0), *self._certainty(deciding, where)]
        if self._suite == "decode" and set(caches := _cells(deciding, _cache)) != {_ABSENT}:
            columns.append(_Column((where, "cache MB"), caches, spare=2))
        for spare, suite in enumerate(list(self._timed)[1:], 3):
            columns.append(rates(suite, shared_contexts(self._timed[suite])[-1], spare))
        yield from _laid_out(columns, columns[0])
        if hidden := len(everyone) - len(subjects):
            yield f"Not shown: {hidden:,} more."

    def full_table(self) -> Iterator[str]:
        def order(entry: Entry) -> tuple[int, int, int]:
            return ("prefill", "decode", "batch").index(entry.suite), entry.context, entry.batch_size

        entries = sorted(fastest_first(self._entries), key=lambda each: (*order(each), not each.is_timed))
        timed = [each if each.is_timed else None for each in entries]
        tests = [_test(each) for each in entries]
        naming = self._naming([each.subject for each in entries])
        rates = [_figure(e.tokens_per_s) if e.is_timed else printable(e.cells["status"]) for e in entries]
        columns = [
            _Column(
                ("", "test"), [t * (t != last) for last, t in zip(["", *tests], tests, strict=False)], True
            ),
            *naming,
            _Column(("", "ms"), _cells(timed, lambda each: _figure(each.ms)), spare=2),
            _Column(("", "tokens/s"), rates),
            *self._certainty(timed, ""),
            _Column(("", "cache MB"), _cells(timed, _cache), spare=1),
        ]
        return _laid_out(columns, naming[0])

    def legend(self) -> list[str]:
        parts = ["@N: with N tokens of context."] if set(self._timed) != {"prefill"} else []
        if self._pacer:
            pacer = shortened(printable(self._pacer), 2 * MAX_NAME)
            pacer = f"the pacer, {pacer}" if width(pacer) > MAX_PACER else pacer
            parts.append(f"(a-b): 95% interval, from timing in turns with {pacer}.")
        return _wrapped(" ".join(parts)) if parts else []

    def verdict(self) -> list[str]:
        first = next(iter(self._ranked.values()))
        same = [each for each in self._timed[self._suite] if _test(each) == _test(first)]
        rivals = [each for each in fastest_first(same) if each.subject != first.subject]
        task = {
            "decode": f"decoding with {first.context:,} tokens of context",
            "prefill": f"a prefill of {first.context:,} tokens",
            "batch": f"batches of {first.batch_size:,}",
        }[self._suite]
        if not rivals:
            return []
        leads = [lead(first, each) for each in rivals]
        name = self._name(first.subject)
        if close := [each for each, found in zip(rivals, leads, strict=True) if not found.is_clear]:
            names = [name, *(self._name(each.subject) for each in close[:2])]
            names += [f"{len(close) - 2:,} more"] if len(close) > 2 else []
            text = f"Too close to call between {', '.join(names[:-1])} and {names[-1]} for {task}."
            if leads[-1].is_clear:
                text += f" {name} is {_times(leads[-1].factor)} as fast as {self._name(rivals[-1].subject)}."
        else:
            checked = all(each.is_checked for each in leads)
            text = f"{name} {'is' if checked else 'looks'} fastest for {task}: "
            text += f"{_times(leads[0].factor, leads[0].interval)} as fast as {self._name(rivals[0].subject)}"
            if len(rivals) > 1:
                text += f", and {_times(leads[-1].factor)} as fast as {self._name(rivals[-1].subject)}"
            text += "." if checked else ". There is no interval to confirm it: raise `rounds`."
        if absent := len({each.subject for each in self._entries}) - 1 - len(rivals):
            text += f" Not timed there: {absent:,} more."
        return _wrapped(text)


def _cells(entries: Sequence[Entry | None], show: Callable[[Entry], str]) -> list[str]:
    return [show(each) if each else _ABSENT for each in entries]


def _cache(entry: Entry) -> str:
    return _figure(number(entry.cells, "kv_cache_mb"))


def _doubts(entries: Sequence[Entry], bench: bool) -> Iterator[str]:
    # A batch of one may be in two tables, as one measurement.
    points = {
        (
            each.suite == "prefill",
            each.subject,
            each.context,
            each.batch_size,
            *map(each.cells.get, _WHEN),
        ): each
        for each in entries
        if each.is_timed
    }
    timed = list(points.values())
    names = {each.subject[0] for each in timed}
    if random := sorted({each.subject[0] for each in timed if each.cells.get("weights") == "random"}):
        listed = ", ".join(shortened(printable(name), MAX_NAME) for name in random[:3])
        listed += f" and {len(random) - 3:,} more" if len(random) > 3 else ""
        which = "The weights are random" if len(random) == len(names) else f"Random weights in {listed}"
        yield f"{which}: the times are real, but say nothing of quality."
    flags = [[flag for flag in each.flags if flag != "unpaced"] for each in timed]
    if flagged := sum(map(bool, flags)):
        counts = Counter(flag for own in flags for flag in own).most_common()
        option = "--remeasure" if bench else "--config remeasure=flagged"
        yield (
            f"Flagged: {flagged:,} of {_points(len(timed))} ({', '.join(f'{n:,} {flag}' for flag, n in counts)}). "
            f"To measure them again, add `{option}`."
        )
    if alone := sum("unpaced" in each.flags for each in timed):
        yield f"Timed alone, not in turns: {_points(alone)}. The machine's drift is in those times."
    if bench:  # a run's tables hold these notes
        skipped = (each for each in entries if each.cells.get("status") == "skipped")
        reasons = list(dict.fromkeys((each.subject[0], each.cells.get("note", "")) for each in skipped))
        yield from (f"Skipped for {name}: {note}" for name, note in reasons[:MAX_SKIPS])
        if len(reasons) > MAX_SKIPS:
            yield f"Skipped for {len(reasons) - MAX_SKIPS:,} more reasons."


def closing_lines(tables: Mapping[str, Sequence[Cells]], bench: bool = False) -> Iterator[str]:
    """For `bench`, the table has every point."""
    entries = [Entry(suite, cells) for suite, rows in tables.items() for cells in rows]
    by_device = defaultdict(list)
    for each in entries:
        by_device[each.cells.get("device", "")].append(each)
    places = [
        # A row that never reached a machine has no hardware.
        _Place([each for each in own if each.cells.get("hardware", "") in (hardware, "")])
        for own in by_device.values()
        for hardware in dict.fromkeys(each.cells.get("hardware", "") for each in own if each.is_timed)
    ]
    for count, place in enumerate(places):
        yield from [""] * bool(count)
        yield from place.title()
        yield from place.full_table() if bench else place.short_table()
        yield from place.legend()
        if verdict := place.verdict():
            yield from ["", *verdict]
    for doubt in _doubts(entries, bench):
        yield from _wrapped(doubt)
