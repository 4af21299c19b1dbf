"""What the workflow's rules run: `convert`, `measure`, `merge`, `derive` and `custom`."""

import argparse
import json
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import IO

from steadybench.errors import BenchmarkError
from steadybench.files.atomic import write_atomically
from steadybench.measure.lock import machine_lock
from steadybench.measure.parent import is_running
from steadybench.pipeline import OWNER_VARIABLE, RESULTS, job_file, made_file

OWNER_POLL_S = 1.0


def _owner() -> int | None:
    return int(os.environ[OWNER_VARIABLE]) if OWNER_VARIABLE in os.environ else None


def _end_with(owner: int) -> None:
    """If Snakemake is killed, stop too: a job left running would hold the machine for nobody."""

    def watch() -> None:
        while is_running(owner):
            time.sleep(OWNER_POLL_S)
        os._exit(1)  # the finished points are already stored, and the worker dies with this process

    threading.Thread(target=watch, daemon=True).start()


def _run(args: argparse.Namespace, log: IO[bytes]) -> None:
    # Each step imports only what it needs: a run has hundreds of them.
    if args.step == "measure":
        from steadybench.runner.job import Job
        from steadybench.runner.supervisor import supervise

        supervise(Job.read(job_file(RESULTS, args.input)), RESULTS, args.attempt, log, _owner())
        args.output.touch()
        return
    if args.step == "convert":
        from steadybench.runner.job import Job
        from steadybench.runner.products import convert

        convert(Job.read(job_file(RESULTS, args.input)), log)
        args.output.touch()
        return
    from steadybench.pipeline.merge import merge, read_made
    from steadybench.records.manifest import Manifest
    from steadybench.records.store import decoded

    with machine_lock(timed=False):
        if args.step == "merge":
            manifest, code = decoded(Path(args.input).read_bytes(), tuple[Manifest, dict[str, str]])
            merge(manifest, RESULTS, code)
            return
        recipe = json.loads(args.input)
        if args.step == "custom":
            from steadybench.pipeline.chosen import make
            from steadybench.pipeline.custom import flattened

            # With a fault it differs from the recipe, so the next run tries again, and ends the same way.
            fault = make([args.output], recipe["entry"], recipe["tables"])
            noted = json.dumps(recipe | {"fault": fault}) if fault else args.input
            write_atomically(made_file(flattened(args.output)), noted)
            return
        from steadybench.pipeline.derive import derive, write_page

        if args.output.suffix == ".html":
            made = (read_made(RESULTS / f"{name}.csv") for name in recipe["tables"])
            found = [each for table in made for each in table.get("environments", ())]
            write_page(args.output, recipe["tables"], recipe["plots"], found)
        else:
            derive(args.output, recipe["tables"], recipe["settings"])
        write_atomically(made_file(args.output), args.input)


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("step", choices=("convert", "measure", "merge", "derive", "custom"))
    parser.add_argument("input")
    for name in ("output", "log"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--attempt", type=int, default=1)
    args = parser.parse_args()
    if owner := _owner():
        _end_with(owner)
    try:
        with args.log.open("a+b", buffering=0) as log:
            try:
                _run(args, log)
            except Exception:
                log.write(traceback.format_exc().encode(errors="replace"))
                raise
    except (BenchmarkError, OSError) as error:
        print(f"steadybench: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
