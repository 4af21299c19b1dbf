"""A file's points, from a short subprocess, and remembered until a file or a library behind them changes."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.atomic import write_atomically
from steadybench.files.bundle import PACKAGE, launch_command
from steadybench.files.hashing import digest
from steadybench.measure.environment import software
from steadybench.plugin.kinds import PlanContext

DEFAULT_TIMEOUT_S = 600
LOG_TAIL_CHARACTERS = 600
_LISTING_CODE = ("cases/function.py", "cases/loading.py", "cases/survey.py", "measure/case.py")


def list_file(path: Path, context: PlanContext) -> dict[str, Any]:
    """`points`, `libraries` and `files` (path to content hash); or `outcome`, if it cannot be imported."""
    known = context.shared.setdefault("cases", {})  # once for all devices
    if path not in known:
        known[path] = _cached_listing(path, context)
    return known[path]


def _cached_listing(path: Path, context: PlanContext) -> dict[str, Any]:
    code = [context.hashes.get(PACKAGE / name) for name in _LISTING_CODE]
    key = digest([str(path), sys.version, sys.prefix, os.environ.get("PYTHONPATH"), code])
    cache = context.scratch / "cases" / f"{key}.json"
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, BenchmarkError):  # only a cache
        listing = json.loads(cache.read_bytes())
        if listing == listing | _state(listing, context):
            return listing
    listing = _survey(path, context.config.get("timeout_s", DEFAULT_TIMEOUT_S))
    # A failure is not remembered: its cure, such as installing a package, may leave every file as it was.
    if "outcome" not in listing:
        listing |= _state(listing, context)
        write_atomically(cache, json.dumps(listing))
    return listing


def _state(listing: dict[str, Any], context: PlanContext) -> dict[str, Any]:
    return {
        "files": {file: context.hashes.get(Path(file)) for file in listing["files"]},
        "versions": software(listing["libraries"]),
    }


def _survey(path: Path, timeout_s: float) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="steadybench-cases-") as folder:
        answer, log = Path(folder, "listing.json"), Path(folder, "log")
        command = [*launch_command("steadybench.cases.survey", None), str(path), str(answer)]
        try:
            with log.open("wb") as output:
                ended = subprocess.run(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    timeout=timeout_s,
                    env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ},
                )
        except subprocess.TimeoutExpired:
            note = f"{path.name}: importing it took over {timeout_s:g} s. Move slow work into `setup`."
            return {"outcome": ["timeout", note]}
        if answer.exists():
            return json.loads(answer.read_bytes())
        lines = log.read_text(errors="replace").splitlines()
        said = next((line for line in lines if path.name in line), lines[-1] if lines else "no message")
        note = f"{path.name}: Python ended with status {ended.returncode} while importing it: {said.strip()}"
        return {"outcome": ["crashed", note[:LOG_TAIL_CHARACTERS]]}
