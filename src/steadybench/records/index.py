"""Which stored rounds stand for each key."""

import copy
import gc
import marshal
import sys
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from steadybench.records.environment import Environment
from steadybench.records.manifest import Wanted
from steadybench.records.record import TIMED_ALONE, Json, Record, StoredPoint, Used
from steadybench.records.result import FAILURES, BenchmarkResult
from steadybench.records.retired import Aside
from steadybench.records.store import record_name

_fields = attrgetter(*(item.name for item in fields(BenchmarkResult)))


class Link(NamedTuple):
    """What a table needs of one pair of a paced round."""

    key: str  # of the pacer's point
    name: str  # empty where a subject paces itself along its curve
    log_ratio: float
    pacer_ms: float
    contended: bool


class Paced(NamedTuple):
    precision: float
    links: Sequence[Link]  # none if the round was timed alone
    gave_up: bool

    @staticmethod
    def of(record: Record, point: StoredPoint) -> "Paced | None":
        if "pacing" not in record.basis:
            return None
        links = [
            Link(pair.pacer_key, pair.pacer, pair.log_ratio, median(pair.samples_ms[0]), pair.contended)
            for pair in point.pairs
        ]
        return Paced(record.basis["pacing"]["precision"], links, TIMED_ALONE in point.result.notes)


@dataclass(slots=True)
class Round:
    """One round of one point. A table may rest on a million, so the result stays packed until it is used."""

    file: str
    number: int
    generation: int
    revision: int
    measured_at: str
    status: str
    settled: bool  # whether another run could change nothing
    hardware: str  # its label; empty if the job failed before it was known
    environment: Environment
    probes: Sequence[Mapping[str, float]]
    packed: bytes
    paced: Paced | None = None
    used: Used = field(default_factory=Used)

    @property
    def links(self) -> Sequence[Link]:
        return self.paced.links if self.paced else ()

    @property
    def result(self) -> BenchmarkResult:
        return BenchmarkResult(*marshal.loads(self.packed))

    def best_probes(self) -> dict[str, float]:
        """Each probe's best reading, so that one disturbed reading is not taken for a slower machine."""
        best: dict[str, float] = {}
        for reading in self.probes:
            for name, value in reading.items():
                best[name] = max(value, best.get(name, value))
        return best

    @staticmethod
    def all_of(file: str, record: Record, with_results: bool = True) -> Iterator[tuple[str, "Round"]]:
        """Each with its key."""
        environment, probes = record.environment, record.probes if with_results else ()
        label = sys.intern(environment.hardware.label) if environment.hardware else ""
        for point in record.points:
            result = point.result
            settled = result.status not in FAILURES and not result.retry
            packed = marshal.dumps(_fields(result)) if with_results else b""
            when = (point.generation, point.revision, point.measured_at)
            yield (
                point.key,
                Round(
                    file,
                    record.round,
                    *when,
                    sys.intern(result.status),
                    settled,
                    label,
                    environment,
                    probes,
                    packed,
                    Paced.of(record, point),
                    record.used,
                ),
            )


@dataclass(slots=True)
class Row:
    wanted: Wanted
    cells: dict[str, Any]
    rounds: list[Round]  # those behind its figures
    settings: Json  # its subject's `identity`, where a record holds it

    @staticmethod
    def of(record: Record, point: StoredPoint) -> "Row":
        """For an export of one stored round: with its status and note, but none of the table's figures."""
        result = point.result
        wanted = Wanted(point.key, result.params, result.mode, point.cells, 1, record.needs)
        rounds = [
            stored for _, stored in Round.all_of("", replace(record, points=[point])) if stored.status == "ok"
        ]
        return Row(
            wanted,
            {**point.cells, "status": result.status, "note": result.notes},
            rounds,
            record.basis.get("identity", {}),
        )

    def pooled(self) -> BenchmarkResult:
        """As one round with the samples of all, for a format that knows no rounds."""
        cells, results = self.cells, [stored.result for stored in self.rounds]
        if not results:
            where = (cells["case"], cells.get("group", ""), self.wanted.mode, cells["device"])
            return BenchmarkResult(*where, dict(self.wanted.params), cells["status"], cells["note"])
        samples = [sample for result in results for sample in result.samples_ms]
        return replace(results[0], samples_ms=samples, repeats=len(samples))


@contextmanager
def _without_collection() -> Iterator[None]:
    """Reading makes no cycles, and looking for them among so many objects would add a fifth to its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Index:
    @_without_collection()
    def __init__(
        self, records: Iterable[tuple[Path, Record]], keys: Container[str] | None, with_results: bool = True
    ) -> None:
        """Keeps the rounds of `keys`, or of all; and those with links, which may join two that are kept."""
        self._rounds: dict[str, list[Round]] = defaultdict(list)
        self.settings: dict[str, Json] = {}
        environments: dict[str, Environment] = {}  # shared, apart from a reading that changes by the minute
        last, used = Environment(), Used()
        settings: Json = {}
        for path, record in records:
            if vars(last) != (steady := vars(record.environment) | {"load_average": last.load_average}):
                last = environments.setdefault(repr(steady | {"load_average": None}), record.environment)
            record.environment = last
            record.used = used = used if used == record.used else record.used
            if (own := record.basis.get("identity", {})) != settings:  # else shared too
                settings = own
            for key, stored in Round.all_of(path.name, record, with_results):
                if keys is None or key in keys or (stored.paced and stored.paced.links):
                    self._rounds[key].append(stored)
                    if with_results:
                        self.settings.setdefault(key, settings)
        for rounds in self._rounds.values():
            rounds.sort(key=attrgetter("generation", "revision", "measured_at"))
        self._all = self._rounds

    def without(self, aside: Aside) -> "Index":
        """The same, apart from rounds that must not count."""
        if not aside:
            return self
        other = copy.copy(self)
        other._rounds = self._rounds | {
            key: [each for each in self.rounds(key) if key not in aside.get(record_name(each.file), ())]
            for key in set[str]().union(*aside.values())
        }
        return other

    def __iter__(self) -> Iterator[str]:
        return iter(self._rounds)

    def ever(self, key: str) -> list[Round]:
        """As `rounds`, with those that were set aside."""
        return self._all.get(key, [])

    def rounds(self, key: str) -> list[Round]:
        """The latest last."""
        return self._rounds.get(key, [])

    def standing(self, key: str, count: int) -> list[Round]:
        """Each hardware's latest of the first `count` rounds. A failure stands until its round is taken again."""
        rounds = self.rounds(key)
        generations = {stored.hardware: stored.generation for stored in rounds}
        latest = {
            (stored.number, stored.hardware): stored
            for stored in rounds
            if stored.number <= count and stored.generation == generations[stored.hardware]
        }
        in_order = sorted(latest.values(), key=attrgetter("revision", "measured_at"))
        last = {stored.number: stored for stored in in_order}
        # Rounds from before and after an input was edited would make a figure that belongs to neither.
        newest = {stored.hardware: stored.used for stored in in_order}
        replaced = [
            stored
            for stored in latest.values()
            if stored.status != "ok" and stored is not last[stored.number]
        ]
        # A wrong output discredits its hardware's other rounds, even once it is out of sight.
        discredited = {stored.hardware for stored in replaced if stored.status == "wrong"}
        kept = (
            stored
            for stored in latest.values()
            if (
                stored.hardware not in discredited if stored.status == "ok" else stored is last[stored.number]
            )
        )
        agreeing = (stored for stored in kept if not stored.used.contradicts(newest[stored.hardware]))
        return sorted(agreeing, key=lambda stored: stored.number)

    def former_pacers(self, rounds: Iterable[Round], known: Iterable[str]) -> dict[str, list[Round]]:
        """The rounds of each point, beyond the `known` keys, that `rounds` were paced by, and so on from there."""
        found: dict[str, list[Round]] = {}
        waiting, seen = list(rounds), set(known)
        while waiting:
            for key in {link.key for link in waiting.pop().links} - seen:
                seen.add(key)
                found[key] = [each for each in self.standing(key, sys.maxsize) if each.status == "ok"]
                waiting += found[key]
        return found
