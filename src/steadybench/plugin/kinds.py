"""What an entry point gives: a suite, an engine, a format or a back end.

These are read on every run, so they import no JAX, torch or pandas. They name heavy code as "module:function",
and only the worker or plot job that needs it imports it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from steadybench.files.hashing import FileMemo
from steadybench.files.settings import Schema, Setting
from steadybench.measure.devices import KINDS, Device
from steadybench.measure.suite import Json, Subject

EVERY_SUITE = ("*",)
PLAIN_DTYPES = ("float32", "bfloat16")  # what an engine has unless it says otherwise
SHARED_MB = 350  # of what `Suite.estimate` gives, what a second subject in the same job does not need again


@dataclass
class PlanContext:
    """What a suite may use to list its subjects."""

    config: Json  # parsed, with every default filled in; a suite's own section is under its name
    scratch: Path  # a folder for caches, which may not exist yet
    hashes: FileMemo = field(default_factory=FileMemo)  # `hashes.get(path)` is a file's content hash
    shared: dict[str, Any] = field(default_factory=dict)  # for what several suites or devices would repeat
    results: Path | None = None  # the workflow's folder
    store: Path | None = None  # where to keep products, if not in `scratch`


@dataclass(frozen=True)
class Derived:
    """A plot or table, `results/<name>.*`, made from other tables.

    `function` gets one DataFrame for each of `tables` (the suite's own by default), failed rows included;
    that of a suite which the config leaves out has no rows. With EVERY_SUITE it gets them as one mapping.
    It returns a matplotlib Figure for a plot and a DataFrame for a table.
    """

    name: str
    function: str
    tables: tuple[str, ...] = ()
    section: str | None = None  # a config section, whose values `function` gets as keywords
    # For a table: names a function from its rows, as text, to lines that follow those of `Suite.closing`.
    closing: str | None = None
    only_with: str | None = None  # for a table: a column of the points, without which it is not made unasked


@dataclass(frozen=True)
class Target:
    """A kind of input that `steadybench compare` takes for a side."""

    noun: str  # such as "a checkpoint"
    matches: Callable[[str], bool]  # given what the user typed
    configure: Callable[[Json, str], Json]  # the config, changed to measure that input alone
    # For input that is Python code, which only the side's own interpreter and revision can list. It takes the
    # place of `Suite.subjects`, and `ask(subject, "module:function")` calls a function in such a worker.
    listing: Callable[[PlanContext, Callable[[Subject, str], Any]], Subject] | None = None


@dataclass(frozen=True)
class Suite:
    name: str
    # Raises BenchmarkError for bad input. Called once for each device.
    subjects: Callable[[PlanContext, Device], Sequence[Subject]]
    section: Schema = field(default_factory=dict)  # the config under `name`
    settings: Schema = field(default_factory=dict)  # top-level config keys, which suites may share
    columns: tuple[str, ...] = ()  # always in the table, in this order; other cells follow as they occur
    naming: tuple[str, ...] = ()  # the cells that tell its subjects apart
    parameters: tuple[str, ...] = ()  # the cells that tell a case's points apart
    tables: tuple[Derived, ...] = ()
    plots: tuple[Derived, ...] = ()
    # Each names a function from all tables, by name, to what the report opens with: see `report.page.answers`.
    answers: tuple[str, ...] = ()
    # Whether the (whole) config gives it input, so that it runs without being named. Ours that lack this
    # run by default.
    joins: Callable[[Json], bool] | None = None
    # Names a function `(rows, results_folder)` that writes another tool's format whenever the table is made.
    # Each row has the table's `cells`, and the stored `rounds` behind them.
    export: str | None = None
    target: Target | None = None  # without one, `steadybench compare` takes the suite's name
    backends: str | None = None  # the key of its section that `steadybench compare --backends` sets
    paired: bool = False  # its rows are ratios from pairs, so it cannot be a side of a comparison
    rank: int = 100  # lower comes first, in the config and on the page
    # Names a function `(tables, bench)` that gives the lines with which a run ends. It gets this run's tables
    # of the suites that name it, each a list of rows of text, and whether `steadybench bench` is asking.
    # Snakemake's own process calls it, even on a rerun, so it imports nothing heavy.
    closing: str | None = None
    # Changes a device's subjects for the workflow, as `compare` must not have them. It may give them `pacing`,
    # and may move points to a subject of another suite, whose records and rows the two tables then share.
    arrange: Callable[[PlanContext, Sequence[Subject]], Sequence[Subject]] | None = None
    # Given the config, says what input is missing if the suite would time stand-ins, such as demos, in its place.
    # They never replace a table of other subjects.
    stands_in: Callable[[Json], str | None] | None = None
    timed: bool = True  # False: its table has no columns for times, and it cannot be a side of a comparison
    # Gives a subject the `memory_mb` and `seconds_per_point` of just those points that a job has. A scheduler's
    # time limit then trusts them more than it does a subject's own.
    estimate: Callable[[Subject, Device], Subject] | None = None
    has_parts: bool = False  # its `export` rewrites its table, with several rows for each point


@dataclass(frozen=True)
class Source:
    """A checkpoint, as its format found it."""

    format: str
    config_path: Path
    config: dict[str, Any]  # as JSON; part of the key
    weight_files: tuple[Path, ...]  # their contents are part of the key. Empty: random weights
    reader: str | None = None  # filled in from its Format
    ready_made: bool = (
        False  # already in an engine's own format, so that it runs as it is, whatever `dtypes` says
    )
    converted: Path | None = None  # in a worker: the folder that the engine's last `Conversion` filled

    def to_json(self) -> dict[str, Any]:
        paths = {"config_path": str(self.config_path), "weight_files": list(map(str, self.weight_files))}
        return vars(self) | paths | {"converted": self.converted and str(self.converted)}

    @staticmethod
    def from_json(data: Json) -> "Source":
        files = tuple(map(Path, data["weight_files"]))
        converted = Path(data["converted"]) if data.get("converted") else None
        rest = (data.get("reader"), data.get("ready_made", False), converted)
        return Source(data["format"], Path(data["config_path"]), data["config"], files, *rest)


@dataclass(frozen=True)
class Format:
    name: str
    # Given a folder and its entries by lower-case name. None if it is not of this format; BenchmarkError if
    # it is, but cannot be used. Planning calls it for every checkpoint, so it reads no weights.
    inspect: Callable[[Path, Mapping[str, Path]], Source | None]
    weights: str  # the names of its weight files, for a message
    # A module with `architecture(config_path, config)` and `read(config_path, config, weight_files)`, which
    # lets steadybench's own decoder run this format. See `models.readers`.
    reader: str | None = None
    # For a format whose checkpoints can be single files, several to a folder. Given a file with one of the
    # lower-case `suffixes`, it returns the checkpoint that this is a part of, as `inspect` does, and raises
    # Unsupported for one that is no model. In the folder of a format without this, such files are left out.
    inspect_file: Callable[[Path], Source | None] | None = None
    suffixes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Conversion:
    """A step from a checkpoint to an engine's own files. It runs once, and what it makes is kept.

    `function(source, out, **options)` fills the empty folder `out`, which is renamed afterwards. In a later
    step, `source.converted` is the folder of the one before. It raises Unsupported to skip the rows.
    """

    name: str  # of what it makes, such as "GGUF Q8_0"
    function: str
    options: Json = field(default_factory=dict)
    libraries: tuple[str, ...] = ()  # the distributions whose versions are part of its key
    tools: Json = field(default_factory=dict)  # what else is, such as versions in another environment


@dataclass(frozen=True)
class Engine:
    name: str
    builder: str  # names what `engine_builder` returns
    libraries: tuple[str, ...] = ()  # the distributions whose versions are part of the key
    formats: tuple[str, ...] | None = None  # default: each that has a reader
    devices: tuple[str, ...] = KINDS
    identity: Callable[[Device], Json] = lambda device: {}  # what else decides its times, such as a compiler
    # If it runs steadybench's own decoder: names `(dtype, device) -> Ops`, for `load_checkpoint`.
    ops: str | None = None
    # Each name that `dtypes` may give it, with its own name for that, which `open_model` gets.
    dtypes: Mapping[str, str] = field(default_factory=lambda: {name: name for name in PLAIN_DTYPES})
    # What `engine_settings` may give or sweep. `open_model` gets one value of each, as keywords.
    settings: Mapping[str, Setting] = field(default_factory=dict)
    conversions: Callable[[Source, str, Device], Sequence[Conversion]] | None = None  # given its own dtype
    # Says what is not installed, if anything. Its rows are then skipped, with the command that installs it.
    missing: Callable[[Source, Device], str | None] = lambda source, device: None
    # Names a function `(folder, constraints file or None)` that installs what its extra cannot.
    installer: str | None = None
    compile_s: float = 0.0  # what a point may spend compiling, for a scheduler's time limit
    forks: bool = True  # whether a worker that was forked from a warm parent runs as a fresh one does


@dataclass(frozen=True)
class Backend:
    """A library for the sparse suite."""

    name: str
    adapter: str  # names a subclass of `steadybench.sparse.backends.base.Adapter`
    module: str  # its rows are skipped, with `how_to_install`, if this cannot be imported
    how_to_install: str
    libraries: tuple[str, ...] = ()
    identity: Callable[[Device], Json] = lambda device: {}
