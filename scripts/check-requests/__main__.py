"""Sets what each job asks of a scheduler beside what it takes: python scripts/check-requests [NAME ...]

It runs the jobs of the configs in configs.yaml one by one, and fails unless each request for memory lies between
the job's peak and twice that. An adapter's model is of unknown size, so its request need only suffice.
Times are wall times, so run nothing else meanwhile.
"""

import argparse
import contextlib
import json
import math
import sys
import tempfile
from pathlib import Path

import yaml
from watch import watched

from steadybench.files.bundle import bundle, launch_command
from steadybench.pipeline import RESULTS, job_file
from steadybench.pipeline.config import parse_config
from steadybench.pipeline.placement import START_S, need_of
from steadybench.pipeline.plan import Planner
from steadybench.pipeline.registry import CONVERT
from steadybench.records.store import read_records
from steadybench.runner.job import Job

SNAKEMAKE_MB = 170  # the two Snakemake processes and srun, which a job on Slurm also holds
SETTINGS = yaml.safe_load(Path(__file__).with_name("configs.yaml").read_text())


def jobs_of(name: str) -> list[Job]:
    config = parse_config(SETTINGS["common"] | SETTINGS["configs"][name])
    planner = Planner(config, RESULTS)
    for suite in config["suites"]:
        planner.plan(suite)
    return list(planner.jobs.values())


def measured(job: Job) -> dict[str, object]:
    job.write(job_file(RESULTS, job.name))
    step = CONVERT if job.subject.suite == CONVERT else "measure"
    peak_mb, wall_s = watched([*launch_command("steadybench.pipeline.steps"), step, job.name, "done", "log"])
    records = (record for _, record in read_records(RESULTS, job.subject.suite) if record.job == job.name)
    statuses = [point.result.status for record in records for point in record.points]
    return {"peak_mb": round(peak_mb), "wall_s": round(wall_s, 1), "statuses": statuses}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(SETTINGS['configs'])}")
    parser.add_argument(
        "--keep", type=Path, help="a file of measurements; jobs that it has are not run again"
    )
    args = parser.parse_args()
    if unknown := set(args.names) - SETTINGS["configs"].keys():
        parser.error(f"configs.yaml has no {min(unknown)}")
    keep = args.keep and args.keep.absolute()
    lines = keep.read_text().splitlines() if keep and keep.exists() else []
    known = {(each["config"], each["job"]): each for each in map(json.loads, lines)}
    faults = 0
    print("peak MB  asked  ratio seconds  estimate  ratio  job")
    for name in args.names or SETTINGS["configs"]:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            Path("examples").symlink_to(bundle() / "examples")
            jobs = jobs_of(name)
            is_known = all((name, job.title) in known for job in jobs)  # a job needs those before it
            for job in jobs:
                found = (
                    known[name, job.title]
                    if is_known
                    else {"config": name, "job": job.title, **measured(job)}
                )
                if keep and not is_known:
                    with keep.open("a") as file:
                        print(json.dumps(found), file=file)
                peak_mb, asked_mb = found["peak_mb"] + SNAKEMAKE_MB, job.resources["mem_mb"]
                seconds = need_of(job.subject, job.device)[1] - START_S
                most_mb = math.inf if name in SETTINGS["of_unknown_size"] else 2 * peak_mb
                is_right = peak_mb <= asked_mb <= most_mb and set(found["statuses"]) <= {"ok"}
                faults += not is_right
                print(
                    f"{peak_mb:7} {asked_mb:6} {asked_mb / peak_mb:6.2f} {found['wall_s']:7.1f} {seconds:9.1f} "
                    f"{seconds / found['wall_s']:6.2f}  {job.title}{'' if is_right else '  FAILS'}",
                    flush=True,
                )
    return int(bool(faults))


sys.exit(main())
