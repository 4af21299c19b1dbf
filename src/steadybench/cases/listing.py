"""A file's points, from a short subprocess, and remembered until anything that its import used changes."""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from steadybench.cases.adopted.folders import case_files
from steadybench.errors import BenchmarkError
from steadybench.files.atomic import write_atomically
from steadybench.files.bundle import launch_command
from steadybench.files.hashing import digest
from steadybench.measure.contained import run_contained
from steadybench.measure.environment import software
from steadybench.measure.remote import how_it_ended
from steadybench.plugin.kinds import PlanContext
from steadybench.records.record import Used
from steadybench.runner.code import Code
from steadybench.runner.crew import DEFAULT_TIMEOUT_S, MIN_START_TIMEOUT_S
from steadybench.runner.states import States, own_folders

LOG_TAIL_CHARACTERS = 600
SURVEY = "steadybench.cases.survey"


def list_file(path: Path, context: PlanContext) -> dict[str, Any]:
    """`points`, `libraries` and `files` (path to content hash); or `outcome`, if it cannot be imported."""
    known = context.shared.setdefault("cases", {})  # once for all devices
    if path not in known:
        known[path] = _cached_listing(path, context)
    return known[path]


def files_of(patterns: Sequence[str], context: PlanContext) -> list[Path]:
    """Those that `cases.files` stands for."""
    return case_files(patterns, lambda path: bool(list_file(path.resolve(), context).get("is_empty")))


def _cached_listing(path: Path, context: PlanContext) -> dict[str, Any]:
    code = Code(context.hashes).hashes(SURVEY, "steadybench.cases.function", timed=False)
    key = digest([str(path), os.getcwd(), sys.version, sys.prefix, os.environ.get("PYTHONPATH"), code])
    cache, results = context.scratch / "cases" / f"{key}.json", context.results or context.scratch
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, BenchmarkError):  # only a cache
        listing = json.loads(cache.read_bytes())
        if listing == listing | _state(listing, context) and not States(results).change(
            Used(**listing["used"])
        ):
            return listing
    listing = _survey(path, own_folders(results), context.config.get("timeout_s", DEFAULT_TIMEOUT_S))
    # A failure is not remembered: its cure, such as installing a package, may leave every file as it was.
    if "outcome" not in listing or listing.get("is_empty"):
        states = States(results)
        listing |= _state(listing, context) | {"used": vars(states.used(listing["used"]))}
        write_atomically(cache, json.dumps(listing))
        states.save()
    return listing


def _state(listing: dict[str, Any], context: PlanContext) -> dict[str, Any]:
    return {
        "files": {file: context.hashes.get(Path(file)) for file in listing["files"]},
        "versions": software(listing["libraries"]),
    }


def _survey(path: Path, ignored: list[str], timeout_s: float) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="steadybench-cases-") as folder:
        answer, timeout_s = Path(folder, "listing.json"), max(timeout_s, MIN_START_TIMEOUT_S)
        command = [*launch_command(SURVEY, None), str(path), str(answer), *ignored]
        code, output = run_contained(
            command, timeout_s, {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ}
        )
        if code is None:
            note = f"{path.name}: importing it took over {timeout_s:g} s. Move slow work into `setup`."
            return {"outcome": ["timeout", note]}
        if answer.exists():
            return json.loads(answer.read_bytes())
    lines = output.splitlines()
    said = next((line for line in lines if path.name in line), lines[-1] if lines else "no message")
    note = f"{path.name}: Python {how_it_ended(code)} while importing it: {said.strip()}"
    return {"outcome": ["crashed", note[:LOG_TAIL_CHARACTERS]]}
