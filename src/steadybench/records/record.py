"""What a record holds. A field that a later release added is kept in `extra`, and otherwise passed over."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from steadybench.records.result import STATUSES, BenchmarkResult

FORMAT = 2
Json = Mapping[str, Any]
Stored = TypeVar("Stored")
_RESULT_TYPES = {
    **dict.fromkeys(("case", "group", "mode", "device", "status", "notes"), str),
    **dict.fromkeys(("params", "workload", "details", "readings"), dict),
    **dict.fromkeys(("samples_ms", "rated"), list),
    **dict.fromkeys(("retry", "checked"), bool),
    **dict.fromkeys(("warmup", "repeats"), int),
    "calls_per_sample": object,
}


@functools.cache
def _field_names(kind: Any) -> frozenset[str]:
    return frozenset(item.name for item in fields(kind)) - {"extra"}


def from_json(kind: Callable[..., Stored], data: Json, **parsed: Any) -> Stored:
    """A dataclass with an `extra`. `parsed` are those of its fields that are not plain JSON."""
    names = _field_names(kind)
    known = {name: value for name, value in data.items() if name in names}
    return kind(**known | parsed | {"extra": {name: data[name] for name in data if name not in names}})


def to_json(stored: Any, **written: Any) -> dict[str, Any]:
    own = dict(vars(stored))
    extra = own.pop("extra")
    return own | extra | written


@dataclass
class Hardware:
    cpu: str | None = None
    threads: int | None = None
    accelerator: str | None = None
    extra: Json = field(default_factory=dict)

    @property
    def label(self) -> str:
        """Rounds are pooled only if this is equal."""
        host = f"{self.cpu}, {self.threads} thread{'' if self.threads == 1 else 's'}"
        return f"{self.accelerator} on {host}" if self.accelerator else host


@dataclass
class Environment:
    """What one worker ran on and with. A job that failed early knows only a part of it."""

    hardware: Hardware | None = None
    gpu: Json | None = None
    host: str | None = None
    platform: str | None = None
    cores: int | None = None
    memory_mb: int | None = None
    load_average: float | None = None
    python: str | None = None
    libraries: Json = field(default_factory=dict)
    variables: Json = field(default_factory=dict)
    extra: Json = field(default_factory=dict)

    @staticmethod
    def from_json(data: Json) -> "Environment":
        hardware = data.get("hardware")
        return from_json(Environment, data, hardware=from_json(Hardware, hardware) if hardware else None)

    def to_json(self) -> dict[str, Any]:
        return to_json(self, hardware=self.hardware and to_json(self.hardware))


@dataclass
class Pair:
    """What two fresh workers read for one point."""

    method: str  # `turns`, or `processes` if they ran one after the other
    samples_ms: list[list[float]]  # A's and B's, per call
    leaders: list[int]  # the side that went first in each turn
    log_ratio: float  # of B's time over A's
    extra: Json = field(default_factory=dict)


@dataclass
class StoredPoint:
    """One round of a point: samples in its result, or pairs, or untimed values in its result's details."""

    key: str
    measured_at: str
    result: BenchmarkResult
    cells: Json = field(default_factory=dict)  # those of its row that were known before measuring
    pairs: list[Pair] = field(default_factory=list)
    generation: int = 0  # a key's rounds give way to those of a higher one, whatever the clocks said
    extra: Json = field(default_factory=dict)

    @staticmethod
    def from_json(data: Json) -> "StoredPoint":
        given = dict(data["result"])
        result = BenchmarkResult(**{name: given.pop(name) for name in _RESULT_TYPES})
        pairs = [from_json(Pair, pair) for pair in data.get("pairs", ())]
        point = from_json(StoredPoint, data, result=result, pairs=pairs)
        point.extra = {**point.extra, "result": given} if given else point.extra
        samples = result.samples_ms
        require(
            isinstance(point.key, str),
            isinstance(point.measured_at, str),
            isinstance(point.cells, dict),
            isinstance(point.generation, int),
            all(map(isinstance, map(vars(result).get, _RESULT_TYPES), _RESULT_TYPES.values())),
            result.status in STATUSES,
            len(samples) == result.repeats,
            not samples or (min(samples) > 0 and math.isfinite(sum(samples))),
            math.isfinite(sum(result.readings.values())),
        )
        return point

    def to_json(self) -> dict[str, Any]:
        result = self.result.stored() | self.extra.get("result", {})
        return to_json(self, result=result, pairs=list(map(to_json, self.pairs)))


@dataclass
class Record:
    """One job's points."""

    suite: str
    subject: str
    device: Json
    round: int
    format: int = FORMAT
    steadybench: str | None = None  # its version
    commit: str | None = None  # of the user's repository, with `-dirty` if that had changes
    job: str | None = None
    basis: Json = field(default_factory=dict)  # all that its points' keys hash, apart from the points
    files: Json = field(default_factory=dict)  # path to content hash, for what the worker loaded
    needs: list[str] = field(default_factory=list)  # keys of the load points whose details join its rows
    columns: list[str] = field(default_factory=list)  # these two are its suite's, for a reader who lacks it
    naming: list[str] = field(default_factory=list)
    environment: Environment = field(default_factory=Environment)
    sides: list[Environment] = field(default_factory=list)  # A's and B's, if its points have pairs
    probes: list[dict[str, float]] = field(default_factory=list)
    points: list[StoredPoint] = field(default_factory=list)
    extra: Json = field(default_factory=dict)

    @staticmethod
    def from_json(data: Json) -> "Record":
        record = from_json(
            Record,
            data,
            environment=Environment.from_json(data["environment"]),
            sides=list(map(Environment.from_json, data.get("sides", ()))),
            points=list(map(StoredPoint.from_json, data["points"])),
        )
        require(
            isinstance(record.round, int),
            all(isinstance(text, str) for text in (record.subject, record.device["name"], *record.needs)),
            all(isinstance(text, str) for text in (*record.columns, *record.naming)),
            isinstance(record.basis, dict),
            all(min(probe.values()) > 0 for probe in record.probes),
        )
        return record

    def conditions(self) -> dict[str, Any]:
        """The fields that fill in while its job runs."""
        sides = [side.to_json() for side in self.sides]
        return {"environment": self.environment.to_json(), "sides": sides, "probes": list(self.probes)}

    def to_json(self) -> dict[str, Any]:
        points = [point.to_json() for point in self.points]
        return {"format": self.format} | to_json(self, **self.conditions(), points=points)


def require(*conditions: bool) -> None:
    if not all(conditions):
        raise ValueError("a field has an impossible value")
