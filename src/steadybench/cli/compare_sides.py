"""From what was chosen for a side to its subjects."""

import argparse
import contextlib
import os
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from steadybench.cli.compare_choices import MODELS, Choice
from steadybench.cli.compare_flags import is_wanted, parsed, setting, split
from steadybench.compare.checkpoints import DEFAULT_SUITES, at_default_context
from steadybench.compare.chosen_case import with_others_params
from steadybench.compare.points import SIDES, row_for
from steadybench.compare.revisions import Tree, repository_of
from steadybench.compare.sides import COMMANDS, SUITES, Side, suites_of, whole_failure
from steadybench.compare.variables import CHOOSE_A_DEVICE, parse_variables
from steadybench.errors import BenchmarkError
from steadybench.files.settings import choice, list_of
from steadybench.measure.suite import Subject
from steadybench.runner.command import with_cold_l2
from steadybench.runner.crew import Bench

PYTHON_CHECK = "import sys, numpy; sys.exit(sys.version_info < (3, 11))"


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


def _backend_name(backend: Any) -> str:
    return backend if isinstance(backend, str) else backend["name"]


def _with_one_backend(side: Side, name: str | None) -> Side:
    """The config's entry of that name, which may give an interpreter; without a name, its first entry."""
    key, section = str(SUITES[side.kind].backends), side.config[side.kind]
    backend = parsed("backends", setting(side.kind, key), name)[0] if name else section[key][0]
    name = _backend_name(backend)
    section = {**section, key: [next((own for own in section[key] if _backend_name(own) == name), backend)]}
    if section.get("tiles"):  # each is a back end of its own
        section["tiles"] = section["tiles"][:1]
    return replace(side, config={**side.config, side.kind: section}, backend=name)


def side_for(args: argparse.Namespace, chosen: Choice, config: dict[str, Any], scratch: Path) -> Side:
    """Makes the folder `scratch`, and checks the side's revision out in it."""
    target, kind, options = chosen.target, chosen.kind, chosen.options
    variables = parse_variables(options.get("env", ""))
    if kind == COMMANDS:
        return Side(target, kind, config, scratch, variables=variables, prepare=args.prepare)
    for name in filter(variables.__contains__, CHOOSE_A_DEVICE):
        raise BenchmarkError(
            f"--env: {name} would move a side off the device that is reported. Use --device."
        )
    config = dict(config)
    for option in ("engines", "dtypes"):
        if options.get(option) or len(config[option]) > 1:  # a default must stay known as one
            config[option] = parsed(option, setting(option), options.get(option) or config[option][0])
    config["engine_settings"] = {
        engine: {name: values[:1] for name, values in own.items()}
        for engine, own in config["engine_settings"].items()
    }
    scratch.mkdir()
    python = _python(options["pythons"]) if "pythons" in options else None
    side = Side(target, kind, config, scratch, python=python, case=chosen.case, variables=variables)
    # Back ends that a point does not name would be taken for one another. Others are points of one side.
    if options.get("backends") or (SUITES[kind].backends and "backend" in SUITES[kind].naming):
        side = _with_one_backend(side, options.get("backends"))
    if "revisions" in options:
        repository = repository_of(Path(target).expanduser())
        place = (repository, options["revisions"], scratch / "tree")
        if args.build:
            log = args.records / "work" / "builds" / f"{scratch.name}.log"
            return replace(side, tree=Tree.built(*place, args.build, log))
        side = replace(side, tree=Tree.checked_out(*place))
    return side


def suites_for(args: argparse.Namespace, side: Side) -> list[str]:
    suites = suites_of(side.kind)
    if side.kind != MODELS:
        return suites
    configured = [name for name in suites if args.configfile and name in side.config["suites"]]
    chosen = parsed("suites", list_of(choice(*suites)), split(args.suites) or configured or DEFAULT_SUITES)
    return [name for name in suites if name in chosen]


def only_wanted(args: argparse.Namespace, subjects: Sequence[Subject]) -> list[Subject]:
    return [replace(s, points=tuple(p for p in s.points if is_wanted(row_for(s, p), args))) for s in subjects]


def subjects_for(args: argparse.Namespace, sides: Sequence[Side], bench: Bench) -> list[list[Subject]]:
    """Each side's, with the points that the flags leave."""
    suites = suites_for(args, sides[0])
    with ThreadPoolExecutor(2) as threads:
        found = list(threads.map(lambda side: side.subjects(bench, suites), sides))
    inputs = [(side.target, side.case and side.case.name) for side in sides]
    for number, subjects in enumerate(found):
        failure = whole_failure(subjects)
        # A subject that only this side's revision, Python or variables cannot load is a finding. Anything else is
        # bad input.
        if failure and (number == 0 or inputs[0] != inputs[number]):
            raise BenchmarkError(f"side {SIDES[number]}: {failure[1]}")
        if failure:
            found[number] = [
                replace(s, points=tuple(replace(p, outcome=failure) for p in s.points)) for s in found[0]
            ]
    if sides[0].case:
        found = with_others_params(found)
    if sides[0].kind == MODELS and not (args.contexts or args.configfile):
        found = at_default_context(found)
    cold = sides[0].config["cold_l2"]
    if getattr(args, "cold_l2", False):
        cold = {subject.suite for subject in with_cold_l2(found[0], bench.device)}  # it warns without a GPU
    found = [[s.with_cold_l2(bench.device) if s.suite in cold else s for s in own] for own in found]
    return [only_wanted(args, subjects) for subjects in found]
