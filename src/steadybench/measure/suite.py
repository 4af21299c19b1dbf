"""How a suite describes its work without importing JAX, torch or pandas.

Heavy code is named as "module:function" and imported only by the worker or the plot job that needs it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.hashing import FileMemo
from steadybench.files.settings import Schema
from steadybench.measure.devices import Device

Json = Mapping[str, Any]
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


@dataclass(frozen=True)
class Subject:
    """What one worker loads, such as a checkpoint in one engine and dtype, and the points to time on it.

    `builder` names a function `(subject, device) -> (point -> BenchmarkCase)`. The outer call loads what the
    points share, and sees in `subject.points` only those of its job. If it raises, they all get that status.

    A point's key hashes `suite`, `identity`, the versions of `libraries`, the device, the point, and the code
    of the builder's module, of all it imports from this package (inside functions too), and of the C and C++
    files beside those modules.
    """

    suite: str
    name: str  # for people
    builder: str
    points: tuple[Point, ...]
    identity: Json = field(default_factory=dict)  # content hashes and settings that decide results; no paths
    source: Json = field(default_factory=dict)  # how the builder finds its input; not part of the key
    columns: Json = field(default_factory=dict)  # cells of all its rows; not part of the key
    libraries: tuple[str, ...] = ()  # distribution names; one that is missing counts as a version
    # Absolute path to content hash, for the files behind `identity`. A point whose files no longer have
    # that content, or change while it runs, is an error and not a time.
    files: Mapping[str, str] = field(default_factory=dict)
    # An untimed subject that must succeed first. It runs once, on the CPU, and its details join these rows.
    needs: "Subject | None" = None
    timed: bool = True  # False: each point is called once, for its check and details
    rounds: int | None = None  # default: the config's
    check_every_round: bool = True  # False: only round 1 runs the check
    profile: bool = False  # take kernel time in a further pass
    python: str | None = None  # another interpreter; it needs NumPy, but not steadybench
    environment: Mapping[str, str] = field(default_factory=dict)  # variables for the worker; part of the key
    # Names a class that takes the place of `measure.process.Round`, for a job with several workers.
    runner: str = "steadybench.measure.process:Round"
    memory_mb: int = 2000  # estimate for a scheduler, libraries included
    seconds_per_point: float = 5.0  # estimate for a scheduler

    @staticmethod
    def from_json(data: Json) -> "Subject":
        """The inverse of `dataclasses.asdict`."""
        points = tuple(
            Point(**{**point, "outcome": point["outcome"] and tuple(point["outcome"])})
            for point in data["points"]
        )
        needs = data["needs"] and Subject.from_json(data["needs"])
        return Subject(**{**data, "points": points, "needs": needs, "libraries": tuple(data["libraries"])})


@dataclass
class PlanContext:
    """What a suite may use to list its subjects."""

    config: Json  # parsed, with every default filled in; a suite's own section is under its name
    scratch: Path  # a folder for caches, which may not exist yet
    hashes: FileMemo = field(default_factory=FileMemo)  # `hashes.get(path)` is a file's content hash
    shared: dict[str, Any] = field(default_factory=dict)  # for what several suites or devices would repeat


@dataclass(frozen=True)
class Derived:
    """A plot or table, `results/<name>.*`, made from other tables.

    `function` gets one DataFrame for each of `tables` (the suite's own by default), failed rows included;
    that of a suite which the config leaves out has no rows.
    It returns a matplotlib Figure for a plot and a DataFrame for a table.
    """

    name: str
    function: str
    tables: tuple[str, ...] = ()
    section: str | None = None  # a config section, whose values `function` gets as keywords


@dataclass(frozen=True)
class Suite:
    name: str
    # Raises BenchmarkError for bad input. Called once for each device.
    subjects: Callable[[PlanContext, Device], Sequence[Subject]]
    section: Schema = field(default_factory=dict)  # the config under `name`
    settings: Schema = field(default_factory=dict)  # top-level config keys, which suites may share
    columns: tuple[str, ...] = ()  # always in the table, in this order; other cells follow as they occur
    plots: tuple[Derived, ...] = ()
    # For a suite that is not run by default: whether the (whole) config gives it input, so that it joins.
    joins: Callable[[Json], bool] | None = None
    # Names a function `(rows, results_folder)` that writes another tool's format after each merge.
    # Each of `rows` is `(cells, rounds)`: the table's row, and the BenchmarkResults behind it.
    export: str | None = None
