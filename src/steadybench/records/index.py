"""Which stored rounds stand for each key."""

import marshal
import sys
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from steadybench.records.manifest import Wanted
from steadybench.records.record import Environment, Json, Record, StoredPoint
from steadybench.records.result import FAILURES, BenchmarkResult


@dataclass(slots=True)
class Round:
    """One round of one point. A table may rest on a million, so the result stays packed until it is used."""

    file: str
    number: int
    generation: int
    measured_at: str
    status: str
    settled: bool  # whether another run could change nothing
    hardware: str  # its label; empty if the job failed before it was known
    environment: Environment
    probes: list[dict[str, float]]
    packed: bytes

    @property
    def result(self) -> BenchmarkResult:
        return BenchmarkResult(*marshal.loads(self.packed))

    @staticmethod
    def of(file: str, record: Record, point: StoredPoint, with_result: bool = True) -> "Round":
        result, hardware = point.result, record.environment.hardware
        return Round(
            *(file, record.round, point.generation, point.measured_at, sys.intern(result.status)),
            result.status not in FAILURES and not result.retry,
            sys.intern(hardware.label if hardware else ""),
            record.environment,
            record.probes if with_result else _NO_PROBES,
            marshal.dumps(tuple(vars(result).values())) if with_result else b"",
        )


_NO_PROBES: list[dict[str, float]] = []


@dataclass
class Row:
    wanted: Wanted
    cells: dict[str, Any]
    rounds: list[Round]  # those behind its figures
    basis: Json

    @staticmethod
    def of(record: Record, point: StoredPoint) -> "Row":
        """For an export of one stored round: with its status and note, but none of the table's figures."""
        result = point.result
        wanted = Wanted(point.key, result.params, result.mode, point.cells, 1, record.needs)
        rounds = [Round.of("", record, point)] if result.status == "ok" else []
        return Row(
            wanted, {**point.cells, "status": result.status, "note": result.notes}, rounds, record.basis
        )

    def pooled(self) -> BenchmarkResult:
        """As one round with the samples of all, for a format that knows no rounds."""
        cells, results = self.cells, [stored.result for stored in self.rounds]
        if not results:
            where = (cells["case"], cells.get("group", ""), self.wanted.mode, cells["device"])
            return BenchmarkResult(*where, dict(self.wanted.params), cells["status"], cells["note"])
        samples = [sample for result in results for sample in result.samples_ms]
        return replace(results[0], samples_ms=samples, repeats=len(samples))


class Index:
    def __init__(
        self, records: Iterable[tuple[Path, Record]], keys: Container[str] | None, with_results: bool = True
    ) -> None:
        """Keeps the rounds of `keys`, or of all."""
        self._rounds: dict[str, list[Round]] = defaultdict(list)
        self.bases: dict[str, Json] = {}
        environments: dict[str, Environment] = {}
        for path, record in records:
            steady: Mapping[str, Any] = vars(record.environment) | {"load_average": None}
            record.environment = environments.setdefault(repr(steady), record.environment)
            name = path.name
            for point in record.points:
                if keys is None or point.key in keys:
                    self._rounds[point.key].append(Round.of(name, record, point, with_results))
                    if with_results:
                        self.bases.setdefault(point.key, record.basis)
        for rounds in self._rounds.values():
            rounds.sort(key=lambda stored: (stored.generation, stored.measured_at))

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
        last = {
            stored.number: stored for stored in sorted(latest.values(), key=lambda stored: stored.measured_at)
        }
        kept = (
            stored for stored in latest.values() if stored.status == "ok" or stored is last[stored.number]
        )
        return sorted(kept, key=lambda stored: stored.number)
