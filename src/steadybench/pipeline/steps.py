"""What the workflow's rules run: `measure`, `merge` and `derive`."""

import argparse
import json
import signal
import sys
import traceback
from pathlib import Path
from typing import IO

from steadybench.errors import BenchmarkError
from steadybench.measure.lock import machine_lock
from steadybench.pipeline import RESULTS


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
