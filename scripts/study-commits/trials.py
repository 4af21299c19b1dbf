"""One trial, through the real command with its defaults. Each returns what the study stores of it."""

import csv
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import repositories
from repositories import Repository


def _command(repository: Repository, *arguments: str) -> str:
    command = [sys.executable, "-m", "steadybench", *arguments]
    done = subprocess.run(command, cwd=repository.folder, capture_output=True, text=True)
    if not done.stdout:
        raise RuntimeError(done.stderr)
    return done.stdout


def _bisect(repository: Repository) -> dict:
    ends = (repository.commits[0], repository.commits[-1])
    found = json.loads(_command(repository, "bisect", "bench.py", *ends, "--json", "-"))
    named = [found["commit"]] if found["commit"] else []
    return {"named": named, **{key: found[key] for key in ("outcome", "ratio", "ci_low", "ci_high")}}


def _history(repository: Repository) -> dict:
    _command(repository, "history", "bench.py", f"{repository.commits[0]}..HEAD")
    with open(repository.folder / "results" / "history.csv", newline="") as file:
        steps = [row for row in csv.DictReader(file) if row["step"]]
    columns = {"ratio": "step", "ci_low": "step_low", "ci_high": "step_high"}
    figures = {key: float(steps[0][column]) if steps else None for key, column in columns.items()}
    return {"named": [row["commit"] for row in steps], **figures}


def run(command: str, slowed: bool, workload: str, seed: int) -> dict:
    """Commits are given by their place, the first being 0."""
    with tempfile.TemporaryDirectory() as scratch:
        repository = repositories.make(Path(scratch, "project"), workload, seed, slowed)
        start = time.monotonic()
        found = (_bisect if command == "bisect" else _history)(repository)
        seconds = round(time.monotonic() - start, 1)
        if repositories.git(repository.folder, "status", "--porcelain"):
            raise RuntimeError(f"{command} changed the working tree")
    places = repository.commits.index
    truth = [places(repository.culprit)] if repository.culprit else []
    return found | {"named": list(map(places, found["named"])), "truth": truth, "seconds": seconds}
