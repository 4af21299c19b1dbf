"""What a record holds. A reader passes over any other field, which stays in the file."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta

from steadybench.records.environment import Environment
from steadybench.records.result import BenchmarkResult

FORMAT = 2
TIMED_ALONE = "timed alone, not in turns with"  # in the note of a paced round that tried and could not
Json = Mapping[str, Any]
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]

if TYPE_CHECKING:
    StoredResult = BenchmarkResult
else:

    @dataclass
    class StoredResult(BenchmarkResult):
        """As it is read: one that has lost its status must not pass for a success."""

        status: str = ""
        calls_per_sample: Any = None  # a case with its own timer may have given a float
        samples_ms: list[Positive] = field(default_factory=list)


@dataclass
class Pair:
    """What two fresh workers read for one point."""

    method: str  # `turns`, or `processes` if they ran one after the other
    samples_ms: list[list[float]]  # A's and B's, per call
    leaders: list[int]  # the side that went first in each turn
    log_ratio: float  # of B's time over A's
    # In a paced round, A is the pacer: the key of its point, and its name. Without a name it is B's own subject.
    pacer_key: str = ""
    pacer: str = ""
    contended: bool = False  # another program took the cores during most of its turns


@dataclass
class Used:
    """What a job's workers really loaded, read or looked for, beyond what its keys hash."""

    root: str = ""  # the folder of the run, from which relative paths start
    host: str = ""
    states: dict[str, str] = field(default_factory=dict)  # such as "file:data.npy" to its content hash

    def contradicts(self, other: "Used") -> bool:
        """Another host has its own files outside the project."""
        return self is not other and any(
            other.states.get(name, state) != state and (self.host == other.host or ":/" not in name)
            for name, state in self.states.items()
        )


@dataclass
class StoredPoint:
    """One round of a point: samples in its result, or pairs, or untimed values in its result's details."""

    key: str
    measured_at: str
    result: StoredResult
    cells: Json = field(default_factory=dict)  # those of its row that were known before measuring
    pairs: list[Pair] = field(default_factory=list)
    generation: int = 0  # a key's rounds give way to those of a higher one, whatever the clocks said
    revision: int = 0  # within one, a round gives way to the same round of a higher revision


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
    used: Used = field(default_factory=Used)
    needs: list[str] = field(default_factory=list)  # keys of the load points whose details join its rows
    columns: list[str] = field(default_factory=list)  # these two are its suite's, for a reader who lacks it
    naming: list[str] = field(default_factory=list)
    environment: Environment = field(default_factory=Environment)
    sides: list[Environment] = field(default_factory=list)  # A's and B's, if its points have pairs
    probes: list[dict[str, Positive]] = field(default_factory=list)
    points: list[StoredPoint] = field(default_factory=list)
