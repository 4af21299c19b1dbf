"""Measures how planning and merging grow with the number of records.

Usage: .venv/bin/python scripts/check-scale.py EMPTY_FOLDER [CHECKPOINTS...]

The checkpoints are copies of a test fixture, and the records hold made-up samples: they are only read here,
so keep the folder away from real results. Linux only.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from steadybench.files.bundle import bundle
from steadybench.files.hashing import SETTLE_S
from steadybench.measure.environment import machine
from steadybench.measure.suite import Point
from steadybench.pipeline import RESULTS
from steadybench.pipeline.config import parse_config
from steadybench.pipeline.plan import Planner
from steadybench.records.record import Pair
from steadybench.records.store import encoded, record_path
from steadybench.runner.job import Job
from steadybench.runner.paced import offers_for
from steadybench.runner.rounds import unmeasured
from steadybench.runner.supervisor import empty_record, stored_point

SUITES = ["prefill", "decode", "batch"]
CONFIG = {"suites": SUITES, "rounds": 17, "calibrate": False}  # 52 records a checkpoint
SAMPLES, PAIRS, TURNS = 100, 2, 10
# Makes the workflow's main process report each weights file that it opens.
WATCH = """
import runpy, sys
sys.addaudithook(lambda event, args: event == "open" and str(args[0]).endswith(".msgpack") and print("OPENED"))
runpy.run_module("snakemake", run_name="__main__", alter_sys=True)
"""


def make_checkpoints(count: int) -> None:
    for number in range(count):
        run = Path(shutil.copytree(bundle() / "tests/fixtures/runs/v010_mha", f"runs/run-{number}"))
        with open(run / "best_model_weights.msgpack", "ab") as weights:
            weights.write(str(number).encode())  # equal content would share its records
    time.sleep(SETTLE_S)


def made_up_pairs(job: Job, point: Point, dice: random.Random) -> list[Pair]:
    times = [[round(dice.uniform(1, 1.1), 9) for _ in range(TURNS)] for _ in "AB"]
    offers = offers_for(job.subject.pacing, point) if job.subject.pacing else []
    return [
        Pair("turns", times, [0, 1] * (TURNS // 2), dice.gauss(0, 0.02), offer.key, offer.partner.name)
        for offer in offers[:1] * PAIRS
    ]


def make_records() -> int:
    planner = Planner(parse_config(CONFIG), RESULTS)
    for suite in SUITES:
        planner.plan(suite)
    dice = random.Random(0)
    for job in planner.jobs.values():
        record = empty_record(job)
        record.environment = machine(job.device)
        record.probes = [{"compute_gflops_per_s": dice.uniform(90, 99), "bandwidth_gb_per_s": 20.0}] * 2
        for number, point in enumerate(job.subject.points):
            result = unmeasured(job.subject, point, job.device, "ok", "made up")
            result.samples_ms = [round(dice.uniform(1, 1.1), 9) for _ in range(SAMPLES)]
            result.repeats = SAMPLES
            record.points.append(stored_point(job, number, (result, made_up_pairs(job, point, dice))))
        path = record_path(RESULTS, record.suite, f"{job.name}-{job.run.id}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(encoded(record))
    os.sync()
    return len(planner.jobs)


def run_workflow() -> tuple[float, float, str]:
    """Seconds, the peak MB of the largest process, and the output."""
    tables = [f"results/{suite}.csv" for suite in SUITES]
    start = time.perf_counter()
    command = [
        sys.executable,
        "-c",
        WATCH,
        "-s",
        str(bundle() / "Snakefile"),
        *tables,
        "--configfile",
        "c.json",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(output)
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6, output


def main() -> None:
    root = Path(sys.argv[1]).absolute()
    print("| Checkpoints | Records | Plan and merge | Peak memory | Rerun | Weights files read |")
    print("|---" * 6 + "|")
    for count in map(int, sys.argv[2:] or ["20", "200"]):
        (root / str(count)).mkdir(parents=True)
        os.chdir(root / str(count))
        Path("c.json").write_text(json.dumps(CONFIG))
        make_checkpoints(count)
        with ProcessPoolExecutor(1) as apart:  # a child starts with its parent's peak memory
            records = apart.submit(make_records).result()
        merge_s, merge_mb, _ = run_workflow()
        rerun_s, _, output = run_workflow()
        if "Nothing to be done" not in output:
            sys.exit(output)
        opened = output.count("OPENED")
        print(f"| {count} | {records:,} | {merge_s:.1f} s | {merge_mb:.0f} MB | {rerun_s:.1f} s | {opened} |")


if __name__ == "__main__":
    main()
