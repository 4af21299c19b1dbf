"""The table and verdict with which a run of the model suites ends. It imports no pandas."""

from collections.abc import Iterator, Mapping, Sequence

from steadybench.files.terminal import printable, shortened
from steadybench.models import tradeoff, variant_table
from steadybench.models.ablation import closing as sweep
from steadybench.models.doubts import brief, doubt_lines
from steadybench.models.layout import (
    ABSENT,
    COLUMNS,
    MAX_NAME,
    MIN_NAME,
    Certainty,
    Column,
    cells_of,
    figure,
    joined,
    printed,
    span,
    text_column,
    times,
    without_spare,
    wrapped,
)
from steadybench.models.names import CHECKPOINT, DTYPE, ENGINE, SETTINGS, Names
from steadybench.models.standings import (
    Cells,
    Entry,
    Subject,
    best_of_each,
    by_place,
    fastest_first,
    lead,
    number,
    place_name,
    shared_contexts,
    timed_by_suite,
)
from steadybench.records.varied import varied_keys

MAX_ROWS = 8  # of a run's table, for each device
MAX_SWEEP_ROWS = 24  # a sweep is read as a whole
MAX_ENGINE, MAX_DTYPE = 14, 24  # columns
_NAMES_HEADING = "checkpoint"


def _laid_out(columns: list[Column], naming: Mapping[int, Column]) -> Iterator[str]:
    """Where room is short, settings become notes, spare columns go, and the checkpoints' names are cut."""
    names = naming[CHECKPOINT]
    may_cut = names.heading[1] == _NAMES_HEADING  # and not a sweep's keys

    def room(kept: Sequence[Column]) -> int:
        return COLUMNS - span(kept) + names.width

    def fits(kept: Sequence[Column]) -> bool:
        return room(kept) >= (min(names.width, MIN_NAME) if may_cut else names.width)

    notes = naming[SETTINGS].to_notes() if SETTINGS in naming and not fits(columns) else []
    columns = without_spare(columns, fits)
    limit = max(min(room(columns), MAX_NAME), 10)
    if may_cut:
        names.cells = [shortened(name, limit) for name in names.cells]
    yield from printed(columns)
    yield from wrapped("; ".join(notes))


class _Place:
    """The rows of one device on one hardware."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._timed = timed_by_suite(entries)
        timed = [each for own in self._timed.values() for each in own]
        self._subjects = list(dict.fromkeys(each.subject for each in timed))
        self._names = Names(each.cells for each in entries)
        self._certainty = Certainty(timed)
        self._suite, rows = next(iter(self._timed.items()))
        self._contexts = shared_contexts(rows)
        self._ranked = best_of_each(rows, self._contexts[-1])
        self._cells = {each.subject: each.cells for each in (*entries, *timed)}
        self._is_sweep = all(varied_keys(each.cells) for each in timed)

    def _name(self, subject: Subject) -> str:
        details = ", ".join(self._names.details(subject))
        return brief(subject[CHECKPOINT]) + (f" ({details})" if details else "")

    def _naming(self, subjects: Sequence[Subject]) -> dict[int, Column]:
        parts = [list(map(printable, self._names.parts(each))) for each in subjects]
        cut = {
            CHECKPOINT: (_NAMES_HEADING, COLUMNS),
            ENGINE: ("engine", MAX_ENGINE),
            DTYPE: ("dtype", MAX_DTYPE),
        }
        columns = {
            place: text_column(heading, [shortened(each[place], limit) for each in parts])
            for place, (heading, limit) in cut.items()
        }
        columns[CHECKPOINT] = (
            sweep.key_column([self._cells[each] for each in subjects]) or columns[CHECKPOINT]
        )
        columns[SETTINGS] = text_column("settings", [each[SETTINGS] for each in parts])
        return {place: each for place, each in columns.items() if place in (CHECKPOINT, *self._names.varied)}

    def title(self) -> list[str]:
        where = place_name(self._timed[self._suite][0].cells)
        return wrapped("; ".join(filter(None, (where, self._names.shared()))))

    def short_table(self) -> Iterator[str]:
        everyone = [*self._ranked, *(each for each in self._subjects if each not in self._ranked)]
        # However many there are, the pacer and the slowest keep their rows.
        kept = [name for name, each in self._ranked.items() if self._certainty.is_pacer(each)][:1]
        chosen = list(dict.fromkeys([*kept, list(self._ranked)[-1], *everyone]))
        chosen = chosen[: MAX_SWEEP_ROWS if self._is_sweep else MAX_ROWS]
        subjects = [each for each in everyone if each in chosen]

        def at(suite: str, context: int) -> list[Entry | None]:
            best = best_of_each(self._timed[suite], context)
            return [best.get(each) for each in subjects]

        def rates(suite: str, context: int, spare: int) -> Column:
            entries = at(suite, context)
            if suite == "batch":
                cells = cells_of(entries, lambda each: f"{figure(each.tokens_per_s)} ({each.batch_size:,})")
                return Column(("best batch", "tokens/s (size)"), cells, spare=spare)
            cells = cells_of(entries, lambda each: figure(each.tokens_per_s))
            test = next(each.test for each in self._timed[suite] if each.context == context)
            return Column((test, "tokens/s"), cells, spare=spare)

        shortest, longest = self._contexts[0], self._contexts[-1]
        deciding, where = at(self._suite, longest), f"@{longest:,}"
        naming = self._naming(subjects)
        columns = list(naming.values())
        if self._is_sweep:
            sizes = [figure(number(self._cells[each], "params_m")) for each in subjects]
            columns.append(Column(("params", "M"), sizes))
        columns += [rates(self._suite, shortest, 1)] if shortest != longest else []
        columns += [rates(self._suite, longest, 0), *self._certainty.columns(deciding, where)]
        if self._suite == "decode" and set(caches := cells_of(deciding, _cache)) != {ABSENT}:
            columns.append(Column((where, "cache MB"), caches, spare=2))
        for spare, suite in enumerate(list(self._timed)[1:], 3):
            columns.append(rates(suite, shared_contexts(self._timed[suite])[-1], spare))
        yield from _laid_out(columns, naming)
        if hidden := len(everyone) - len(subjects):
            yield f"Not shown: {hidden:,} more."

    def full_table(self) -> Iterator[str]:
        def order(entry: Entry) -> tuple[int, int, int]:
            return ("prefill", "decode", "batch").index(entry.suite), entry.context, entry.batch_size

        entries = sorted(fastest_first(self._entries), key=lambda each: (*order(each), not each.is_timed))
        timed = [each if each.is_timed else None for each in entries]
        tests = [each.test for each in entries]
        naming = self._naming([each.subject for each in entries])
        rates = [figure(e.tokens_per_s) if e.is_timed else printable(e.status) for e in entries]
        columns = [
            Column(
                ("", "test"), [t * (t != last) for last, t in zip(["", *tests], tests, strict=False)], True
            ),
            *naming.values(),
            Column(("", "ms"), cells_of(timed, lambda each: figure(each.ms)), spare=2),
            Column(("", "tokens/s"), rates),
            *self._certainty.columns(timed, ""),
            Column(("", "cache MB"), cells_of(timed, _cache), spare=1),
        ]
        return _laid_out(columns, naming)

    def legend(self) -> list[str]:
        parts = ["@N: with N tokens of context."] if set(self._timed) != {"prefill"} else []
        return wrapped(" ".join([*parts, self._certainty.legend()]).strip())

    def verdict(self) -> list[str]:
        first = next(iter(self._ranked.values()))
        same = [each for each in self._timed[self._suite] if each.test == first.test]
        rivals = [each for each in fastest_first(same) if each.subject != first.subject]
        if not rivals:
            return []
        leads = [lead(first, each) for each in rivals]
        name = self._name(first.subject)
        if close := [each for each, found in zip(rivals, leads, strict=True) if not found.is_clear]:
            names = joined([name, *(self._name(each.subject) for each in close)], 3)
            text = f"Too close to call between {names} for {first.task}."
            if leads[-1].is_clear:
                text += f" {name} is {times(leads[-1].factor)} as fast as {self._name(rivals[-1].subject)}."
        else:
            checked = all(each.is_checked for each in leads)
            text = f"{name} {'is' if checked else 'looks'} fastest for {first.task}: "
            text += f"{times(leads[0].factor, leads[0].interval)} as fast as {self._name(rivals[0].subject)}"
            if len(rivals) > 1:
                text += f", and {times(leads[-1].factor)} as fast as {self._name(rivals[-1].subject)}"
            text += "." if checked else ". There is no interval to confirm it: raise `rounds`."
        if absent := len({each.subject for each in self._entries}) - 1 - len(rivals):
            text += f" Not timed there: {absent:,} more."
        return wrapped(text)


def _cache(entry: Entry) -> str:
    return figure(number(entry.cells, "kv_cache_mb"))


def _place_lines(entries: Sequence[Entry], bench: bool) -> Iterator[str]:
    if found := tradeoff.weighed(entries):
        yield from variant_table.lines(found)
        # `bench` writes no table, so the sweeps that a row has no room for follow it.
        swept = [
            name for name, own in found.timed.items() if name == "batch" or len({e.test for e in own}) > 1
        ]
        if bench and swept:
            points = [e for each in found.variants for e in each.entries if e.suite in swept]
            yield from ["", *_Place(points).full_table()]
        return
    if not any(each.is_timed for each in entries):
        return
    place = _Place([each for each in entries if each.suite != tradeoff.QUALITY])
    yield from place.title()
    yield from place.full_table() if bench else place.short_table()
    yield from place.legend()
    if verdict := place.verdict():
        yield from ["", *verdict]


def closing_lines(tables: Mapping[str, Sequence[Cells]], bench: bool = False) -> Iterator[str]:
    """With quality, the table has every variant. Without, that of `bench` has every point."""
    entries = [Entry(suite, cells) for suite, rows in tables.items() for cells in rows]
    places = filter(None, (list(_place_lines(own, bench)) for own in by_place(entries)))
    for count, lines in enumerate(places):
        yield from [""] * bool(count) + lines
    # A run's tables hold the skips' notes, but a table of every variant must account for those it lacks.
    listed = entries if bench or tradeoff.QUALITY in tables else sweep.left_out(entries)
    yield from doubt_lines(entries, listed, bench)
