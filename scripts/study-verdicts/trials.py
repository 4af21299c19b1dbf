"""One trial of each kind. Each returns what the study stores of it."""

import os
import subprocess
import sys
import tempfile
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

from workloads import EXTRA_STEPS, STEPS

from steadybench.cases.suite import SUITE, file_subject
from steadybench.compare.live import LiveComparison
from steadybench.compare.points import match_points
from steadybench.measure.devices import Device
from steadybench.measure.lock import machine_lock
from steadybench.measure.suite import Subject
from steadybench.plugin import PlanContext
from steadybench.runner.command import measure_now
from steadybench.runner.crew import Bench
from steadybench.runner.loop import Runner

HERE = Path(__file__).resolve().parent
IDENTICAL_BUDGET_S, SLOWDOWN_BUDGET_S = 10, 60
ROUNDS = 3  # the workflow's default
# Shorter than pyperf's default of 20 processes, so that one of its comparisons takes about 10 s, as ours does.
PYPERF_PROCESSES = {"numpy": 8, "jax": 4}
PYPERF_OPTIONS = ("--values", "3", "--warmups", "1", "--loops", "15", "--quiet")
PYPERF_MIN_SPEED = "2"  # percent, the same threshold as ours


def _variables(workload: str, extra_steps: int) -> dict[str, str]:
    return {"STUDY_WORKLOAD": workload, "STUDY_STEPS": str(STEPS + extra_steps)}


@cache
def _listed() -> Subject:
    with tempfile.TemporaryDirectory() as scratch:
        return file_subject(HERE / "cases.py", PlanContext({}, Path(scratch)))


def _subject(workload: str, extra_steps: int = 0) -> Subject:
    return replace(_listed(), environment=_variables(workload, extra_steps))


def _live(workload: str, extra_steps: int, budget_s: float) -> dict:
    matches, _ = match_points([_subject(workload)], [_subject(workload, extra_steps)])
    comparison = LiveComparison(Runner(Bench(Device())), budget_s)
    with machine_lock(timed=True):
        (row,) = comparison.run(matches)
    if row.ratio is None:
        raise RuntimeError(row.note)
    kept = ("verdict", "ratio", "ci_low", "ci_high", "pairs", "method", "a_ms")
    return {name: asdict(row)[name] for name in kept} | {"seconds": round(comparison.spent_s, 1)}


def identical(workload: str) -> dict:
    return _live(workload, 0, IDENTICAL_BUDGET_S)


def slowdown(workload: str) -> dict:
    return _live(workload, EXTRA_STEPS[workload], SLOWDOWN_BUDGET_S)


def table(workload: str) -> dict:
    """The rounds behind one row of a table."""
    medians, probes = [], []
    for _ in range(ROUNDS):
        ((record, point),) = measure_now(SUITE, _subject(workload), Device(), None)
        result = point.result
        if result.status != "ok":
            raise RuntimeError(result.notes)
        medians.append(result.median_ms)
        probes.append(record.probes)
    return {"medians_ms": medians, "probes": probes}


def pyperf(workload: str) -> dict:
    """Three runs in a row: the same code, the baseline and the slower code. Each verdict is on neighbours."""
    processes = str(PYPERF_PROCESSES[workload.split("-")[0]])
    with tempfile.TemporaryDirectory() as folder:
        for name, extra_steps in (("identical", 0), ("baseline", 0), ("slowdown", EXTRA_STEPS[workload])):
            variables = _variables(workload, extra_steps)
            options = [*PYPERF_OPTIONS, "--processes", processes, "--inherit-environ", ",".join(variables)]
            command = [sys.executable, HERE / "workloads.py", *options, "-o", f"{folder}/{name}.json"]
            subprocess.run(command, env=os.environ | variables, check=True, capture_output=True)
        return {name: _compare_to(folder, name) for name in ("identical", "slowdown")}


def _compare_to(folder: str, name: str) -> dict:
    files = [f"{folder}/baseline.json", f"{folder}/{name}.json"]
    command = [sys.executable, "-m", "pyperf", "compare_to", "-G", "--min-speed", PYPERF_MIN_SPEED, *files]
    said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    verdict = next(
        (word for word in ("slower", "faster") if f"{word.title()} (1)" in said), "not significant"
    )
    return {"verdict": verdict, "said": " ".join(said.split())}
