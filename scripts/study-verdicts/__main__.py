"""How often are verdicts wrong? Run `python scripts/study-verdicts FILE`; it resumes from the trials in FILE.

The peer needs `pip install pyperf`. docs/reference/verdict-accuracy.md has the method and the figures.
"""

import argparse
import contextlib
import itertools
import json
import math
import random
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import trials
from workloads import EXTRA_STEPS

# Kind of trial: (repeats in each of the 8 conditions, the most seconds that one should take).
PLAN = {"identical": (13, 12), "slowdown": (5, 62), "table": (4, 10), "pyperf": (2, 28)}
UNFINISHED = 3  # the exit code while trials remain


def planned(scale: int) -> list[tuple]:
    """(kind, workload, neighbour, repeat). Each condition's repeats are spread over the whole study."""
    order = random.Random(0)
    placed = [
        ((repeat + order.random()) / repeats, (kind, workload, neighbour, repeat))
        for kind, (repeats, _) in PLAN.items()
        for workload, neighbour, repeat in itertools.product(
            EXTRA_STEPS, (False, True), range(repeats * scale)
        )
    ]
    return [trial for _, trial in sorted(placed)]


@contextlib.contextmanager
def beside_neighbour():
    with subprocess.Popen([sys.executable, trials.HERE / "neighbour.py"]) as process:
        try:
            yield
        finally:
            process.kill()


def run(kind: str, workload: str, neighbour: bool, repeat: int) -> dict:
    with beside_neighbour() if neighbour else contextlib.nullcontext():
        found = getattr(trials, kind)(workload)
    when = datetime.now(UTC).isoformat(timespec="seconds")
    return {"kind": kind, "workload": workload, "neighbour": neighbour, "repeat": repeat, "at": when, **found}


def main() -> int:
    parser = argparse.ArgumentParser(prog="study-verdicts", description=__doc__)
    parser.add_argument("file", type=Path, help="the trials so far, one JSON object a line")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop in time; 0 only reports")
    parser.add_argument("--kinds", nargs="+", choices=PLAN, default=list(PLAN))
    parser.add_argument("--scale", type=int, default=1, help="multiply the number of trials")
    args = parser.parse_args()
    end = time.monotonic() + args.seconds
    lines = args.file.read_text().splitlines() if args.file.exists() else []
    done = [json.loads(line) for line in lines]
    known = {(trial["kind"], trial["workload"], trial["neighbour"], trial["repeat"]) for trial in done}
    left = 0
    for trial in planned(args.scale):
        if trial in known or trial[0] not in args.kinds:
            continue
        if time.monotonic() + PLAN[trial[0]][1] > end:
            left += 1
            continue
        done.append(run(*trial))
        with args.file.open("a") as file:
            file.write(json.dumps(done[-1]) + "\n")
        print(*trial, done[-1].get("verdict", ""), file=sys.stderr)
    if left and args.seconds:
        print(f"{left} trials remain; run it again.", file=sys.stderr)
        return UNFINISHED
    import figures

    print(figures.report(done))
    return 0


if __name__ == "__main__":
    sys.exit(main())
