"""Do `bisect` and `history` find the commit? Run `python scripts/study-commits FILE`; it resumes from FILE.

docs/reference/commits.md has the method and the figures.
"""

import argparse
import json
import math
import sys
import time
from pathlib import Path
from statistics import median

import explain
import trials
from repositories import EXTRA_STEPS, WORK

UNFINISHED = 3  # the exit code while trials remain
EXPLAIN = "explain"  # a kind with a table of its own. It runs last, and is not stored
# The command, whether a commit adds work, and the number of trials. Trial n of each has the same repository.
KINDS = {
    "bisect": ("bisect", True, 10),
    "bisect-none": ("bisect", False, 6),
    "history": ("history", True, 6),
    "history-none": ("history", False, 3),
}


def planned(kinds: list[str], workloads: list[str], count: int | None) -> list[tuple[str, str, int]]:
    """In such an order that a study which is cut short has some of every kind."""
    every = [
        (kind, workloads[seed % len(workloads)], seed)
        for kind in kinds
        for seed in range(count or KINDS[kind][2])
    ]
    return sorted(every, key=lambda trial: trial[2] / (count or KINDS[trial[0]][2]))


def report(done: list[dict]) -> str:
    lines = [
        "| Command | Truth | Right | Wrong commit | Ratios | Median time | Longest |",
        "|---|---|---|---|---|---|---|",
    ]
    for kind, (command, slowed, _) in KINDS.items():
        if own := [trial for trial in done if trial["kind"] == kind]:
            right = [trial for trial in own if trial["named"] == trial["truth"]]
            wrong = sum(bool(set(trial["named"]) - set(trial["truth"])) for trial in own)
            ratios, seconds = (
                [trial["ratio"] for trial in right if slowed],
                [trial["seconds"] for trial in own],
            )
            cells = [
                f"`{command}`",
                f"one commit adds {EXTRA_STEPS}%" if slowed else "none adds work",
                f"{len(right)} of {len(own)}",
                str(wrong),
                f"{min(ratios):.3f} to {max(ratios):.3f}" if ratios else "",
                f"{median(seconds):.0f} s",
                f"{max(seconds):.0f} s",
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(prog="study-commits", description=__doc__)
    parser.add_argument("file", type=Path, help="the trials so far, one JSON object a line")
    parser.add_argument(
        "--seconds", type=float, default=math.inf, help="start no trial after this; 0 only reports"
    )
    parser.add_argument("--kinds", nargs="+", choices=[*KINDS, EXPLAIN], default=[*KINDS, EXPLAIN])
    parser.add_argument("--workloads", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--trials", type=int, help="of each kind, in place of the published numbers")
    args = parser.parse_args()
    kinds = [kind for kind in args.kinds if kind != EXPLAIN]
    end = time.monotonic() + args.seconds
    done = [json.loads(line) for line in args.file.read_text().splitlines()] if args.file.exists() else []
    known = {(trial["kind"], trial["workload"], trial["seed"]) for trial in done}
    left = [trial for trial in planned(kinds, args.workloads, args.trials) if trial not in known]
    while left and time.monotonic() < end:
        kind, workload, seed = left.pop(0)
        found = trials.run(*KINDS[kind][:2], workload, seed)
        done.append({"kind": kind, "workload": workload, "seed": seed, **found})
        with args.file.open("a") as file:
            file.write(json.dumps(done[-1]) + "\n")
        print(json.dumps(done[-1]), file=sys.stderr)
    print(report(done))
    if left and args.seconds:
        print(f"{len(left)} trials remain; run it again.", file=sys.stderr)
        return UNFINISHED
    if EXPLAIN not in args.kinds or not args.seconds:
        return 0
    print()
    return explain.main(["--seeds", *map(str, range(args.trials))] if args.trials else [])


if __name__ == "__main__":
    sys.exit(main())
