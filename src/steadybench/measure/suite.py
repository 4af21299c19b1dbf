"""A suite's work, as the planner lists it and a worker gets it."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.measure.case import BenchmarkCase
from steadybench.measure.devices import Device

Json = Mapping[str, Any]
# The key of `Subject.source` that marks a side of a comparison as one case. It holds the name of the sides' row.
SHARED_CASE = "shared_case"
MAX_POINTS = 100_000  # in one suite: a day of measuring at the very least


def require_point_count(suite: str, count: int) -> None:
    """A suite whose sweeps multiply calls this before it lists them."""
    if count > MAX_POINTS:
        raise BenchmarkError(
            f"the config gives `{suite}` over {MAX_POINTS:,} points, which is the limit. Shorten its lists."
        )


def resolve(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(import_module(module), attribute)


@dataclass(frozen=True)
class Point:
    case: str
    params: Json = field(default_factory=dict)  # part of the key; what `setup` gets
    mode: str = "hot_op"
    columns: Json = field(default_factory=dict)  # cells of its row; not part of the key
    # (status, note) where planning already knows the outcome. Such a point gets a row and no job.
    outcome: tuple[str, str] | None = None


CaseMaker = Callable[[Point], BenchmarkCase]


@dataclass(frozen=True)
class Partner:
    """What a subject may take turns with."""

    subject: "Subject"  # with the points that it offers
    keys: Sequence[str]  # of those
    name: str = ""  # empty: the subject itself, at one point that steadies its curve


@dataclass(frozen=True)
class Pacing:
    """Makes each round of a subject a series of pairs with a pacer. A suite gives the first five."""

    rank: int  # the lowest that works is the pacer of the suite's subjects on that device
    name: str  # for `relative_to`
    kind: str  # ratios between kinds, such as engines, are noisier, and get more time
    precision: float  # the half-width to reach, as a share
    budget_s: float  # of one job
    partners: Sequence[Partner] = ()  # each point takes the first that works
    rounds: int = 1  # among which the work is shared
    earlier: Sequence[Json] = ()  # for each earlier round of this run, the pairs of each point by its label

    @staticmethod
    def label(point: Point) -> str:
        """Equal for the same point of two subjects."""
        return json.dumps([point.case, point.mode, point.params], sort_keys=True)

    @staticmethod
    def from_json(data: Json) -> "Pacing":
        partners = (
            Partner(**each | {"subject": Subject.from_json(each["subject"])}) for each in data["partners"]
        )
        return Pacing(**{**data, "partners": tuple(partners)})


@dataclass(frozen=True)
class Product:
    """A folder that is made once from a subject's files, such as its weights in another format."""

    name: str  # for people
    folder: str  # named by a hash of all that decides its content
    maker: str  # names a function `(empty folder, **arguments)`
    arguments: Json
    base: "Product | None" = None  # what it is made from
    memory_mb: int = 2000  # estimate for a scheduler

    @staticmethod
    def from_json(data: Json) -> "Product":
        return Product(**{**data, "base": data["base"] and Product.from_json(data["base"])})


@dataclass(frozen=True)
class Subject:
    """What one worker loads, such as a checkpoint in one engine and dtype, and the points to time on it.

    `builder` names a function `(subject, device) -> (point -> BenchmarkCase)`. The outer call loads what the
    points share, and sees in `subject.points` only those of its job. If it raises, they all get that status.

    A point's key hashes `suite`, `identity`, the versions of `libraries`, the device, the point, and the code
    behind the builder: every file of a plug-in's package, and all that it imports from steadybench.
    """

    suite: str
    name: str  # for people
    builder: str
    points: tuple[Point, ...]
    identity: Json = field(default_factory=dict)  # content hashes and settings that decide results; no paths
    source: Json = field(default_factory=dict)  # how the builder finds its input; not part of the key
    columns: Json = field(default_factory=dict)  # cells of all its rows; not part of the key
    libraries: tuple[str, ...] = ()  # distribution names; one that is missing counts as a version
    code: tuple[str, ...] = ()  # modules that the builder imports by name, so that they are in the key too
    # Absolute path to content hash, for the files behind `identity`. A point whose files no longer have
    # that content, or change while it runs, is an error and not a time.
    files: Mapping[str, str] = field(default_factory=dict)
    configs: tuple[str, ...] = ()  # files that only planning reads; inputs of its jobs, like `files`
    # An untimed subject that must succeed first. It runs once, on the CPU, and its details join these rows.
    needs: "Subject | None" = None
    timed: bool = True  # False: each point is called once, for its check and details
    rounds: int | None = None  # default: the config's
    check_every_round: bool = True  # False: only round 1 runs the check
    profile: bool = False  # take kernel time in a further pass
    cold_l2: bool = False  # on a GPU, flush the L2 cache before each call
    energy: bool = True  # on a GPU, take energy in a further pass of a second
    python: str | None = None  # another interpreter; it needs NumPy, but not steadybench
    environment: Mapping[str, str] = field(default_factory=dict)  # variables for the worker; part of the key
    warmup: int | None = None  # these two override each case's sampling
    repeats: int | None = None
    method: str = "steadybench.runner.rounds:take_round"  # names a `Method` of that module
    memory_mb: int = 2000  # estimate for a scheduler, with the libraries but for an accelerator's
    seconds_per_point: float = 5.0  # estimate for a scheduler
    forked: bool = False  # whether a load, or a round after the first, may be forked from a warm parent
    pacing: Pacing | None = None
    # The folder of the user's code, if the worker runs any. The data and variables that it reads then count too.
    home: str | None = None
    products: tuple[Product, ...] = ()  # made before any worker loads it

    def with_cold_l2(self, device: Device) -> "Subject":
        """Only a GPU's cache is flushed. Elsewhere the rows say that it was not."""
        flushed = device.kind == "cuda"
        return replace(self, cold_l2=flushed, columns={**self.columns, "cold_l2": flushed})

    @staticmethod
    def from_json(data: Json) -> "Subject":
        """The inverse of `dataclasses.asdict`."""
        points = tuple(
            Point(**{**point, "outcome": point["outcome"] and tuple(point["outcome"])})
            for point in data["points"]
        )
        needs = data["needs"] and Subject.from_json(data["needs"])
        pacing = Pacing.from_json(data["pacing"]) if data.get("pacing") else None
        parts = {"points": points, "needs": needs, "pacing": pacing, "libraries": tuple(data["libraries"])}
        products = tuple(map(Product.from_json, data.get("products", ())))
        return Subject(**{**data, **parts, "products": products})
