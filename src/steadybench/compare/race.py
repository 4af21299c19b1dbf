"""`race`: which of some functions of this very process is fastest."""

import functools
import importlib
import math
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from steadybench.compare.heats import LiveHeats, by_sides, match_sides
from steadybench.compare.live import Group
from steadybench.compare.parcel import Packer
from steadybench.compare.points import SIDES, Comparison, Match
from steadybench.compare.race_inputs import spread_for
from steadybench.compare.race_result import Race
from steadybench.compare.ranking import Ranking, rank, told_apart
from steadybench.compare.settings import DEFAULT_BUDGET_S, DEFAULT_THRESHOLD_PERCENT
from steadybench.errors import BenchmarkError, warn
from steadybench.files.bundle import PACKAGE
from steadybench.files.settings import Parser, boolean, percent, positive_number
from steadybench.files.terminal import clipped, printable, shown
from steadybench.measure.devices import Device
from steadybench.measure.lock import machine_lock
from steadybench.measure.remote import WARM
from steadybench.measure.suite import Point, Subject
from steadybench.runner.crew import Bench, Crew, Start
from steadybench.runner.loop import Runner
from steadybench.runner.sharing import shared_for_now

Function = Callable[..., Any]

QUICK_BUDGET_S = 4.2  # so that the whole call ends within 5 s
MIN_HEATS = 3  # fewer decide next to nothing
CALLS_FOR_A_VERDICT = 80  # of each function, in about six heats; slow functions get the time for these
WORKER_MB, COPIES = 300, 4  # a worker's libraries, and the copies of its inputs that it may hold
JAX_SETTINGS = ("jax_enable_x64", "jax_default_matmul_precision")


def race(
    *functions: Function | Mapping[str, Function] | Sequence[Function],
    inputs: Any = None,
    tolerance: float | None = None,
    ignore_outputs: bool = False,
    budget_s: float | None = None,
    threshold: float = DEFAULT_THRESHOLD_PERCENT,
    device: str | None = None,
    **named: Function,
) -> Race:
    """Which function is fastest on the same inputs? They take turns in fresh processes.

    `inputs` is a tuple of arguments, a single argument, or a function that returns either. Keywords or a dict give
    the functions names. Their outputs must agree, floats within the share `tolerance`. A difference in time under
    `threshold` percent is a tie. It takes under 5 s unless the functions are slow or `budget_s` is given.
    """
    start = time.monotonic()
    if getattr(sys.modules["__main__"], "__file__", None) == str(PACKAGE / "launch.py"):
        raise BenchmarkError(
            'race was called by a file that a worker imports. Put it under `if __name__ == "__main__":`.'
        )
    names, entrants = _entrants(functions, named)
    settings = {
        "threshold": _setting("threshold", percent, threshold) / 100,
        "tolerance": tolerance
        if tolerance in (None, 0)
        else _setting("tolerance", positive_number, tolerance),
        "ignore_outputs": _setting("ignore_outputs", boolean, ignore_outputs),
        "budget_s": QUICK_BUDGET_S if budget_s is None else _setting("budget_s", positive_number, budget_s),
    }
    packer = Packer(sys._getframe(1).f_globals.get("__name__"))
    data, makes_inputs, remark = _packed_inputs(packer, inputs, entrants)
    with shared_for_now() as (parents, folder):
        subjects = _subjects(names, entrants, data, makes_inputs, packer, folder)
        matches, alone = match_sides([[subject] for subject in subjects])
        # No job is made of it: none is stored, and a job's key alone would take a third of the time.
        bench = Bench(Device.named(device or packer.device), parents=parents, scratch=folder / "scratch")
        heats = _Heats(Runner(bench), labels=names, extends=budget_s is None, **settings)
        heats.before_s = time.monotonic() - start
        with machine_lock(timed=True):
            rows = heats.run(matches)
    (ranking,) = rank(by_sides(matches, rows, alone), names)
    _speak_up(ranking, remark)
    took = f"Took {heats.before_s + heats.spent_s:.1f} s on {bench.device.name}."
    return Race(ranking, names, f"{took} {remark}".strip())


@dataclass
class _Heats(LiveHeats):
    """Its budget also covers what comes before the first heat, apart from a wait for the machine."""

    extends: bool = True  # the budget, where it would end too soon for any verdict
    before_s: float = 0.0
    turns_share: float = 1 / 40  # in so little time, one more heat tells more than longer turns

    def run(self, matches: Sequence[Match]) -> list[Comparison]:
        start = self.clock()
        # For the intervals. It loads while the warm parent does, whose start would make heats seem too long.
        loading = threading.Thread(target=importlib.import_module, args=["scipy.special"])
        loading.start()
        with Crew(matches[0].subjects[:1], self.runner.bench, Start(forked=[0])):
            loading.join()
        self.before_s += self.clock() - start
        return super().run(matches)

    def _affordable(self, group: Group) -> bool:
        calls_ms = {
            side: median(samples_ms)
            for contest in group.open
            for reading in contest.readings[-1:]
            for side, samples_ms in zip(contest.match.sides, reading.pair.samples_ms, strict=True)
        }
        budget_s = self.budget_s
        if self.extends and any(len(contest.readings) < MIN_HEATS for contest in group.open):
            budget_s = DEFAULT_BUDGET_S
        elif self.extends:
            budget_s = max(
                budget_s, min(DEFAULT_BUDGET_S, CALLS_FOR_A_VERDICT * sum(calls_ms.values()) / 1e3)
            )
        is_owed = any(contest.owed for contest in group.open)
        return is_owed or self.before_s + self.spent_s + group.seconds <= budget_s


def _setting(name: str, parse: Parser, value: Any) -> Any:
    try:
        return parse(value)
    except ValueError as error:
        raise BenchmarkError(f"race: `{name}`: {error}.") from error


def _name(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def _entrants(given: Sequence[Any], named: Mapping[str, Any]) -> tuple[list[str], list[Function]]:
    entrants: list[tuple[str, Any]] = []
    for item in (*given, named):
        if isinstance(item, Mapping):
            entrants += [(str(name), function) for name, function in item.items()]
        else:
            is_list = isinstance(item, list | tuple) and item and all(map(callable, item))
            entrants += [(_name(function), function) for function in (item if is_list else [item])]
    for name, function in entrants:
        if not callable(function):
            what = f"`{name}` is no option, and " * (name in named)
            raise BenchmarkError(
                f"race: {what}{shown(function)} is not a function. Give each function itself, uncalled, and "
                "their arguments as `inputs=`."
            )
    if not 2 <= len(entrants) <= len(SIDES):
        raise BenchmarkError(f"race takes 2 to {len(SIDES)} functions, not {len(entrants)}.")
    return told_apart([name for name, _ in entrants]), [function for _, function in entrants]


def _packed(packer: Packer, value: Any, what: str, fix: str) -> bytes:
    try:
        return packer.pack(value)
    except Exception as error:
        cause = clipped(f"{type(error).__name__}: {error}", 300)
        raise BenchmarkError(f"race: {what} cannot be pickled for a new process ({cause}). {fix}") from error


def _packed_inputs(packer: Packer, inputs: Any, functions: Sequence[Function]) -> tuple[bytes, bool, str]:
    """With whether that is a function which makes them, and a remark on how they were read.

    Such a function is called here if its result can be packed, as it may draw at random.
    """
    fix = "Give `inputs` a function that makes them, and that refers to no such object."
    if not callable(inputs):
        spread = spread_for(inputs, functions)
        arguments = () if inputs is None else spread(inputs)
        return _packed(packer, arguments, "the inputs", fix), False, spread.remark
    try:
        made = inputs()
    except TypeError as error:
        error.add_note(
            "race calls `inputs` without arguments. To pass a function on, write inputs=(function,)."
        )
        raise
    spread = spread_for(made, functions)
    try:
        return packer.pack(spread(made)), False, spread.remark
    except Exception:  # such as a generator or an open file
        return _packed(packer, lambda: spread(inputs()), "`inputs`", fix), True, spread.remark


def _subjects(
    names: Sequence[str],
    functions: Sequence[Function],
    data: bytes,
    makes_inputs: bool,
    packer: Packer,
    folder: Path,
) -> list[Subject]:
    (folder / "inputs").write_bytes(data)
    fix = (
        "Make the object that it refers to in a function given as `inputs`, or move both to a module that can "
        "be imported."
    )
    sizes = [
        (folder / str(side)).write_bytes(_packed(packer, function, f"`{name}`", fix))
        for side, (name, function) in enumerate(zip(names, functions, strict=True))
    ]
    modules = packer.installed_modules()
    libraries = {module.partition(".")[0].replace("jaxlib", "jax") for module in modules} & {"jax", "torch"}
    source = {
        **{"inputs": str(folder / "inputs"), "makes_inputs": makes_inputs, WARM: modules},
        "path": [str(Path(entry).absolute()) for entry in sys.path],
        "torch": _torch_settings() if "torch" in libraries else None,
    }
    return [
        Subject(
            *("race", name, "steadybench.compare.racer:build", (Point("race"),)),
            source={**source, "function": str(folder / str(side))},
            libraries=tuple(sorted(libraries)),
            environment=_jax_variables(),
            forked=libraries == {"jax"},  # so that the sides start JAX and compile at once
            memory_mb=WORKER_MB + math.ceil(COPIES * (len(data) + size) / 1e6),
        )
        for side, (name, size) in enumerate(zip(names, sizes, strict=True))
    ]


def _jax_variables() -> dict[str, str]:
    """Or a caller's float64 would be timed as float32."""
    config = getattr(sys.modules.get("jax"), "config", None)
    return {name.upper(): str(value) for name in JAX_SETTINGS if (value := getattr(config, name, None))}


def _torch_settings() -> dict[str, Any]:
    torch = sys.modules["torch"]
    return {
        "grad": torch.is_grad_enabled(),
        "dtype": str(torch.get_default_dtype()).removeprefix("torch."),
        "precision": torch.get_float32_matmul_precision(),
    }


def _speak_up(ranking: Ranking, remark: str) -> None:
    """A caller may read only `best`, where None would pass for a tie."""
    standings = ranking.standings
    failures = [
        printable(f"`{standings[side].name}` failed: {standings[side].note}") for side in ranking.failed
    ]
    if len(failures) == len(standings):
        raise BenchmarkError("race: " + "\n".join(filter(None, [*failures, remark])))
    for failure in failures:
        warn(f"race: {failure}")
    if notes := [standings[side].note for side in ranking.differing if standings[side].note]:
        warn(
            printable(
                f"race: outputs differ, and {notes[0]}. If that is meant, give `tolerance` or `ignore_outputs`."
            )
        )
