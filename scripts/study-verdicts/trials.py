"""One trial, through the real command. Each returns what the study stores of it."""

import json
import random
import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from plan import KINDS, PEER
from workloads import STEPS

HERE = Path(__file__).resolve().parent
KEPT = ("verdict", "ratio", "ci_low", "ci_high", "pairs", "method", "a_ms", "outputs", "memory", "note")
AS_CASES = """
from steadybench import function_case

CASES = [function_case(lambda work: work(), inputs=lambda: make({workload!r}, {steps}), name="work")]
"""
FOR_PYPERF = """
import pyperf

runner = pyperf.Runner()
runner.parse_args()
runner.bench_func("work", make({workload!r}, {steps}) if runner.args.worker else int)
"""
# Shorter than pyperf's default of 20 processes, so that one of its comparisons takes about 10 s, as ours does.
PYPERF_PROCESSES = {"python": 8, "numpy": 8, "jax": 4}
PYPERF_OPTIONS = ("--values", "3", "--warmups", "1", "--loops", "15", "--quiet")


def run(kind: str, workload: str) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        return (_pyperf if kind == PEER else _compare)(kind, workload, Path(scratch))


def _two_names() -> list[str]:
    """Unlike in text and length, since a path's length moves what a process keeps in memory."""
    return ["".join(random.choices(string.ascii_lowercase, k=n)) for n in random.sample(range(3, 60), 2)]


def _write(folder: Path, ending: str, workload: str, extra_steps: int) -> Path:
    folder.mkdir(parents=True)
    source = (HERE / "workloads.py").read_text() + ending.format(workload=workload, steps=STEPS + extra_steps)
    # At the top, as in a user's file.
    library = {"python": "", "numpy": "import numpy\n", "jax": "import jax\n"}[workload.split("-")[0]]
    (folder / "bench.py").write_text(library + source)
    return folder / "bench.py"


def _compare(name: str, workload: str, scratch: Path) -> dict:
    kind = KINDS[name]
    files = [
        _write(scratch / "sides" / folder, AS_CASES, workload, extra_steps)
        for folder, extra_steps in zip(_two_names(), (0, kind.extra_steps), strict=True)
    ]
    options = ["--budget", str(kind.budget_s(workload)), "--threshold", str(kind.threshold), "--json", "-"]
    if name == "two-pythons":
        links = [scratch / f"env-{folder}" for folder in _two_names()]
        for link in links:
            link.symlink_to(sys.prefix)
        options += ["--pythons", *map(str, links)]
    start = time.monotonic()
    command = [sys.executable, "-m", "steadybench", "compare", *files, *options]
    done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    if not done.stdout:
        raise RuntimeError(done.stderr)
    (row,) = json.loads(done.stdout)
    return {key: row[key] for key in KEPT} | {"seconds": round(time.monotonic() - start, 1)}


def _pyperf(name: str, workload: str, scratch: Path) -> dict:
    """Three runs in a row: the same code, the baseline and the slower code. Each verdict is on neighbours."""
    options = [*PYPERF_OPTIONS, "--processes", str(PYPERF_PROCESSES[workload.split("-")[0]])]
    for side, extra_steps in (("identical", 0), ("baseline", 0), ("slowdown", KINDS[name].extra_steps)):
        file = _write(scratch / side, FOR_PYPERF, workload, extra_steps)
        command = [sys.executable, file, *options, "-o", scratch / f"{side}.json"]
        subprocess.run(command, check=True, capture_output=True)
    return {side: _compare_to(scratch, side) for side in ("identical", "slowdown")}


def _compare_to(folder: Path, name: str) -> dict:
    files, threshold = [folder / "baseline.json", folder / f"{name}.json"], str(KINDS[PEER].threshold)
    command = [sys.executable, "-m", "pyperf", "compare_to", "-G", "--min-speed", threshold, *files]
    said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    verdict = next(
        (word for word in ("slower", "faster") if f"{word.title()} (1)" in said), "not significant"
    )
    return {"verdict": verdict, "said": " ".join(said.split())}
