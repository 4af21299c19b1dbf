"""How often are verdicts wrong? Run `python scripts/study-verdicts FILE`; it resumes from the trials in FILE.

`--kinds pyperf` needs `pip install pyperf`. docs/reference/verdict-accuracy.md has the method and the figures.
"""

import argparse
import contextlib
import json
import math
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import figures
import trials
from plan import ALL, KINDS, PEER, planned

UNFINISHED = 3  # the exit code while trials remain


@contextlib.contextmanager
def beside_neighbour():
    with subprocess.Popen([sys.executable, trials.HERE / "neighbour.py"]) as process:
        try:
            yield
        finally:
            process.kill()


def run(kind: str, workload: str, neighbour: bool, repeat: int) -> dict:
    with beside_neighbour() if neighbour else contextlib.nullcontext():
        found = trials.run(kind, workload)
    when = datetime.now(UTC).isoformat(timespec="seconds")
    return {"kind": kind, "workload": workload, "neighbour": neighbour, "repeat": repeat, "at": when, **found}


def main() -> int:
    parser = argparse.ArgumentParser(prog="study-verdicts", description=__doc__)
    parser.add_argument("file", type=Path, help="the trials so far, one JSON object a line")
    parser.add_argument(
        "--seconds", type=float, default=math.inf, help="start no trial after this; 0 only reports"
    )
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=[kind for kind in KINDS if kind != PEER])
    parser.add_argument("--workloads", nargs="+", choices=ALL, default=ALL)
    parser.add_argument("--scale", type=float, default=1, help="multiply the number of trials")
    args = parser.parse_args()
    end = time.monotonic() + args.seconds
    lines = args.file.read_text().splitlines() if args.file.exists() else []
    done = [json.loads(line) for line in lines]
    known = {(trial["kind"], trial["workload"], trial["neighbour"], trial["repeat"]) for trial in done}
    left = [
        trial
        for trial in planned(args.scale)
        if trial not in known and trial[0] in args.kinds and trial[1] in args.workloads
    ]
    while left and time.monotonic() < end:
        trial = left.pop(0)
        done.append(run(*trial))
        with args.file.open("a") as file:
            file.write(json.dumps(done[-1]) + "\n")
        print(*trial, done[-1].get("verdict", ""), file=sys.stderr)
    print(figures.report(done))
    if left and args.seconds:
        print(f"{len(left)} trials remain; run it again.", file=sys.stderr)
        return UNFINISHED
    return 0


if __name__ == "__main__":
    sys.exit(main())
