"""From the arguments of `steadybench compare` to its answer."""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from steadybench.compare import recorded
from steadybench.compare.checkpoints import DEFAULT_SUITES, at_default_context
from steadybench.compare.gate import gate_failures
from steadybench.compare.live import LiveComparison
from steadybench.compare.points import Comparison, match_points, row_for
from steadybench.compare.render import Answer, point_label
from steadybench.compare.revisions import WORKING_TREE, Tree, repository_of
from steadybench.compare.sides import RESULTS, SUITES, Side, kind_of, noun, suites_of, whole_failure
from steadybench.compare.stored import Stored, compare_stored, environment_differences
from steadybench.errors import BenchmarkError
from steadybench.files.settings import Parser, choice, list_of
from steadybench.measure.case import MODES
from steadybench.measure.devices import Device
from steadybench.measure.products import FOLDER
from steadybench.measure.suite import Subject
from steadybench.models.suite import PREFILL
from steadybench.pipeline.config import SCHEMA, load_config, parse_config
from steadybench.pipeline.gather import Folder
from steadybench.pipeline.registry import CALIBRATION
from steadybench.pipeline.registry import SUITES as INSTALLED
from steadybench.runner.crew import Bench
from steadybench.runner.loop import Runner

MODELS = PREFILL.name  # the kind of a checkpoint
SIDE_OPTIONS = ("engines", "dtypes", "backends", "pythons", "revisions")
# An option that would be ignored is refused, since its user believes that it makes the sides differ.
APPLIES_TO: dict[str, Container[str]] = {
    **dict.fromkeys(("engines", "dtypes", "suites", "contexts", "random_weights"), (MODELS,)),
    **dict.fromkeys(("pythons", "revisions", "configfile", "device", "alternate"), SUITES),
    "backends": [name for name, suite in SUITES.items() if suite.backends],
    "same_cases": [name for name, suite in SUITES.items() if suite.target and suite.target.listing],
}
PYTHON_CHECK = "import sys, numpy; sys.exit(sys.version_info < (3, 11))"


def answer_for(args: argparse.Namespace) -> Answer:
    targets = (args.a, args.b or args.a)
    kind, other = map(kind_of, targets)
    if kind != other:
        raise BenchmarkError(f"{args.a} is {noun(kind)}, but {args.b} is {noun(other)}. Give two of a kind.")
    for option, kinds in APPLIES_TO.items():
        if getattr(args, option) and kind not in kinds:
            raise BenchmarkError(
                f"--{option.replace('_', '-')} does not apply to {noun(kind)}. Leave it out."
            )
    if args.same_cases and not (args.revisions and os.path.samefile(*map(os.path.expanduser, targets))):
        raise BenchmarkError("--same-cases is for one file and its --revisions. Give those, or leave it out.")
    choices = {option: _for_each_side(option, getattr(args, option)) for option in SIDE_OPTIONS}
    if args.b is None and not (
        args.revisions or any(len(_split(getattr(args, o))) == 2 for o in SIDE_OPTIONS)
    ):
        raise BenchmarkError(
            f"{args.a}: nothing to compare it with. Give B, or two --engines, --backends, --revisions or --pythons."
        )
    a, b = (_name(targets[side], {option: both[side] for option, both in choices.items()}) for side in (0, 1))
    rows, remarks = _stored(args, targets) if kind == RESULTS else _live(args, kind, targets, choices, (a, b))
    if not rows:
        raise BenchmarkError("no point is left to compare. Check --filter, --modes and the config.")
    if all(row.ratio is None for row in rows):
        remarks = ["No point was timed on both sides."]
    return Answer((a, b), rows, remarks, gate_failures(rows, args.threshold / 100) if args.gate else ())


def _split(values: Sequence[str] | None) -> list[str]:
    """`a,b` is two values, unless it is a path."""
    parts = (
        part for value in values or () for part in ([value] if os.path.exists(value) else value.split(","))
    )
    return [part for part in parts if part]


def _for_each_side(option: str, given: Sequence[str] | None) -> Sequence[str | None]:
    values = _split(given)
    if len(values) > 2 or (given and not values):
        raise BenchmarkError(f"--{option} takes one or two values, not {len(values)}. Put A and B before it.")
    if option == "revisions" and len(values) == 1:
        return values[0], WORKING_TREE
    return (values[0], values[-1]) if values else (None, None)


def _name(target: str, choices: dict[str, str | None]) -> str:
    named = [
        "working tree" if (option, value) == ("revisions", WORKING_TREE) else value
        for option, value in choices.items()
        if value
    ]
    return f"{target} ({', '.join(named)})" if named else target


def _parsed(option: str, parse: Parser, value: Any) -> Any:
    try:
        return parse(value)
    except ValueError as error:
        raise BenchmarkError(f"--{option}: {error}.") from error


def _setting(*keys: str) -> Parser:
    found: Any = SCHEMA
    for key in keys:
        found = found[key]
    return found.parse


def _is_wanted(row: Comparison, args: argparse.Namespace) -> bool:
    modes = _parsed("modes", list_of(choice(*MODES)), _split(args.modes) or MODES)
    return row.mode in modes and any(text in point_label(row) for text in args.filter or [""])


def _stored_rows(results: str) -> Iterator[Stored]:
    folder = Folder(Path(results).expanduser())
    unlike = {
        CALIBRATION,
        recorded.SUITE.name,
        *(name for name, suite in INSTALLED.items() if suite.paired or not suite.timed),
    }
    for suite in (name for name in dict.fromkeys([*INSTALLED, *folder.suites]) if name not in unlike):
        table = folder.table(suite, last_merge_only=True)
        for row in table.rows:
            if row.cells["status"] != "ok" or row.cells.get("median_ms"):
                yield Stored(suite, row.wanted.params, row.wanted.mode, row.cells, row.rounds, table.naming)


def _stored(args: argparse.Namespace, folders: Sequence[str]) -> tuple[list[Comparison], list[str]]:
    a, b = (list(_stored_rows(folder)) for folder in folders)
    rows = compare_stored(
        a, b, args.threshold / 100, lambda row: _is_wanted(row, args), args.memory_threshold / 100
    )
    differences = [
        f"The environments differ in {difference}." for difference in environment_differences(a, b)
    ]
    return rows, [
        f"From stored rounds, with a threshold of {args.threshold:g}%. Intervals allow for the probes' change.",
        *(differences or ["The recorded environments are alike."]),
    ]


def _python(given: str) -> str:
    """Not resolved: the link in a virtual environment is what selects it."""
    path = os.path.expanduser(given)
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    with contextlib.suppress(OSError):
        if found and not subprocess.run([found, "-P", "-c", PYTHON_CHECK], capture_output=True).returncode:
            return os.path.abspath(found)
    raise BenchmarkError(
        f"--pythons: {given} is not Python 3.11 or later with NumPy. Check the path, or install it."
    )


def _config(args: argparse.Namespace) -> dict[str, Any]:
    config = load_config([args.configfile]) if args.configfile else parse_config({})
    config["random_weights"] |= args.random_weights
    if args.contexts:
        contexts = _parsed("contexts", _setting("decode", "contexts"), ", ".join(args.contexts))
        batch = {**config["batch"], "context": max(contexts)}
        config |= {"prefill": {"lengths": contexts}, "decode": {"contexts": contexts}, "batch": batch}
        config["train"] = {**config["train"], "lengths": contexts}
    return config


def _backend_name(backend: Any) -> str:
    return backend if isinstance(backend, str) else backend["name"]


def _with_one_backend(side: Side, name: str | None) -> Side:
    """The config's entry of that name, which may give an interpreter; without a name, its first entry."""
    key, section = str(SUITES[side.kind].backends), side.config[side.kind]
    backend = _parsed("backends", _setting(side.kind, key), name)[0] if name else section[key][0]
    name = _backend_name(backend)
    section = {**section, key: [next((own for own in section[key] if _backend_name(own) == name), backend)]}
    if section.get("tiles"):  # each is a back end of its own
        section["tiles"] = section["tiles"][:1]
    return replace(side, config={**side.config, side.kind: section}, backend=name)


def _side(
    target: str, kind: str, config: dict[str, Any], chosen: dict[str, str | None], scratch: Path
) -> Side:
    config = dict(config)
    for option in ("engines", "dtypes"):
        if chosen[option] or len(config[option]) > 1:  # a default must stay known as one
            config[option] = _parsed(option, _setting(option), chosen[option] or config[option][0])
    config["engine_settings"] = {
        engine: {name: values[:1] for name, values in own.items()}
        for engine, own in config["engine_settings"].items()
    }
    scratch.mkdir()
    side = Side(
        target, kind, config, scratch, python=_python(chosen["pythons"]) if chosen["pythons"] else None
    )
    # Back ends that a point does not name would be taken for one another. Others are points of one side.
    if chosen["backends"] or (SUITES[kind].backends and "backend" in SUITES[kind].naming):
        side = _with_one_backend(side, chosen["backends"])
    if chosen["revisions"]:
        repository = repository_of(Path(target).expanduser())
        side = replace(side, tree=Tree.checked_out(repository, chosen["revisions"], scratch / "tree"))
    return side


def _subjects(args: argparse.Namespace, sides: Sequence[Side], bench: Bench) -> list[list[Subject]]:
    suites = suites_of(sides[0].kind)
    if sides[0].kind == MODELS:
        configured = [name for name in suites if args.configfile and name in sides[0].config["suites"]]
        chosen = _parsed(
            "suites", list_of(choice(*suites)), _split(args.suites) or configured or DEFAULT_SUITES
        )
        suites = [name for name in suites if name in chosen]
    with ThreadPoolExecutor(1) as thread:
        second = thread.submit(sides[1].subjects, bench, suites)
        both = [sides[0].subjects(bench, suites), second.result()]
    for number, subjects in enumerate(both):
        failure = whole_failure(subjects)
        # A subject that only B's revision or Python cannot load is a finding. Anything else is bad input.
        if failure and (number == 0 or sides[0].target != sides[1].target):
            raise BenchmarkError(f"side {'AB'[number]}: {failure[1]}")
        if failure:
            both[1] = [
                replace(s, points=tuple(replace(p, outcome=failure) for p in s.points)) for s in both[0]
            ]
    if sides[0].kind == MODELS and not (args.contexts or args.configfile):
        both = at_default_context(both)
    return [
        [replace(s, points=tuple(p for p in s.points if _is_wanted(row_for(s, p), args))) for s in subjects]
        for subjects in both
    ]


def _open_log(path: Path) -> IO[bytes]:
    try:
        return path.open("a+b")
    except OSError as error:
        raise BenchmarkError(
            f"{path}: cannot be written ({error.strerror}). Give --log a plain file."
        ) from error


def _show_progress(spent_s: float, rows: Sequence[Comparison]) -> None:
    undecided = sum(row.verdict == "inconclusive" for row in rows)
    print(
        f"\r\x1b[K{spent_s:.0f} s: {undecided} of {len(rows)} points open",
        end="",
        file=sys.stderr,
        flush=True,
    )


def _live(
    args: argparse.Namespace,
    kind: str,
    targets: Sequence[str],
    choices: dict[str, Sequence[str | None]],
    names: tuple[str, str],
) -> tuple[list[Comparison], list[str]]:
    config = _config(args)
    with contextlib.ExitStack() as stack:
        scratch = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="steadybench-compare-"))
        ).resolve()
        log = stack.enter_context(_open_log(args.log)) if args.log else None
        bench = Bench(Device.named(args.device or config["devices"][0]), config["timeout_s"], log)
        sides = [
            _side(
                targets[side],
                kind,
                config,
                {name: both[side] for name, both in choices.items()},
                scratch / letter,
            )
            for side, letter in enumerate("ab")
        ]
        # A workflow's conversions serve here too. Without one, nothing large is left behind.
        store = work if (work := args.records / "work").joinpath(FOLDER).is_dir() else scratch
        sides = [replace(side, store=store) for side in sides]
        if args.same_cases:
            sides[0].take_cases_of(sides[1])
        matches, alone = match_points(*_subjects(args, sides, bench))
        comparison = LiveComparison(
            Runner(bench),
            args.budget,
            args.threshold / 100,
            args.alternate,
            memory_threshold=args.memory_threshold / 100,
        )
        if sys.stderr.isatty():
            comparison.on_progress = _show_progress
            stack.callback(print, "\r\x1b[K", end="", file=sys.stderr, flush=True)
        rows = recorded.run_recorded(comparison, matches, names, args.records)
    remarks = [
        f"Took {comparison.spent_s:.0f} s of a {args.budget:g} s budget on {bench.device.name}, with a threshold of "
        f"{args.threshold:g}%. The intervals hold together with 95% confidence."
    ]
    if unchecked := sum(row.ratio is not None and not row.checked for row in rows):
        remarks.append(f"Timed without a check of the output: {unchecked} point{'s' * (unchecked != 1)}.")
    return [*rows, *alone], remarks
