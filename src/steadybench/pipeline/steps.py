"""What the workflow's rules run: `measure`, `merge` and `derive`."""

import argparse
import contextlib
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
from steadybench.measure.lock import machine_lock
from steadybench.pipeline import OWNER_VARIABLE, RESULTS

OWNER_POLL_S = 1.0


def _end_with(owner: int) -> None:
    """If Snakemake is killed, stop too: a job left running would hold the machine for nobody."""

    def watch() -> None:
        with contextlib.suppress(ProcessLookupError):
            while True:
                os.kill(owner, 0)
                time.sleep(OWNER_POLL_S)
        os._exit(1)  # the finished points are already stored, and the worker dies with this process

    threading.Thread(target=watch, daemon=True).start()


def _run(args: argparse.Namespace, log: IO[bytes]) -> None:
    # Each step imports only what it needs: a run has hundreds of them.
    if args.step == "measure":
        from steadybench.pipeline.job import Job
        from steadybench.pipeline.supervisor import supervise

        supervise(Job.read(RESULTS, args.input), RESULTS, args.attempt, log)
        args.output.touch()
        return
    with machine_lock(timed=False):
        given = json.loads(Path(args.input).read_bytes())
        if args.step == "merge":
            from steadybench.pipeline.merge import merge
            from steadybench.pipeline.selection import Selection

            merge(Selection.from_json(given), RESULTS)
        else:
            from steadybench.pipeline.derive import derive

            derive(args.output, given)


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("step", choices=("measure", "merge", "derive"))
    parser.add_argument("input")
    for name in ("output", "log"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--attempt", type=int, default=1)
    args = parser.parse_args()
    if OWNER_VARIABLE in os.environ:
        _end_with(int(os.environ[OWNER_VARIABLE]))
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
