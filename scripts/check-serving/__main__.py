"""Whether capacity.csv's simulation is right: its latencies against those of a real server in llama.cpp.

    python scripts/check-serving
    python scripts/check-serving --prompt-tokens 1000 --output-tokens 200 --cycles 1 --loads 70

Each cycle measures the suite `requests` anew, as the workflow does, and predicts the latencies of some random
arrivals from that table. Only then does it really serve them. It shares the conversions in results/, and exits
with status 1 if a median is over 15% off.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import server

from steadybench.measure.devices import Device, bound_environment
from steadybench.measure.lock import machine_lock
from steadybench.measure.products import FOLDER
from steadybench.models import ranking
from steadybench.models.capacity.measured import NoEstimate, measured
from steadybench.models.capacity.request import Request
from steadybench.models.capacity.simulation import poisson_arrivals, simulate
from steadybench.models.capacity.suite import NAME
from steadybench.models.engines.llama_cpp.installation import FILE
from steadybench.models.variants import variants
from steadybench.pipeline import RESULTS
from steadybench.pipeline.config import parse_config
from steadybench.pipeline.merge import merge
from steadybench.pipeline.plan import Planner
from steadybench.plugin import PlanContext
from steadybench.report.tables import read_table, write_csv
from steadybench.runner.crew import Bench
from steadybench.runner.products import make_all
from steadybench.runner.supervisor import supervise
from steadybench.toolchain.cpu import cpu_name

LIMIT = 0.15
DEVICE = Device()
FIGURES = {"ttft": "first token", "request": "whole request"}


def measure(config, results, request):
    """The request's costs, from a new requests.csv."""
    plan = Planner(config, results, forced=[NAME]).plan(NAME)
    for job in sorted(plan.jobs, key=lambda job: (job.subject.timed, job.round)):
        supervise(job, results)
    merge(plan.manifest, results)
    rows = ranking.completed(read_table(results / f"{NAME}.csv"))
    try:
        return measured(rows, request, config["serving"]["batch_sizes"]).costs
    except NoEstimate as reason:
        raise SystemExit(f"no estimate: {reason}") from None


def cycles(args, config, subject, results):
    """A row for each request that was served."""
    request, expected = Request(args.prompt_tokens, args.output_tokens), None
    model = (Path(subject.products[0].folder) / FILE, subject.identity["settings"])
    for cycle in range(args.cycles):
        costs = measure(config, results, request)
        slots, seeds = len(costs.lines), args.seed + cycle * len(args.loads) + np.arange(len(args.loads))
        top = costs.saturation_per_s(slots)
        arrivals = [
            poisson_arrivals(args.requests, load / 100 * top, seed)
            for load, seed in zip(args.loads, seeds, strict=True)
        ]
        predicted = [simulate(costs, each, slots) for each in arrivals]
        steps = ", ".join(f"{costs.step_ms(size):.1f}" for size in costs.lines)
        print(f"Cycle {cycle + 1}: prefill {costs.prefill_ms:.0f} ms, steps {steps} ms", file=sys.stderr)
        with machine_lock(timed=True), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            served, expected = pool.submit(server.run, *model, request, slots, arrivals, expected).result()
        for load, guess, (first, ended) in zip(args.loads, predicted, served, strict=True):
            for n, arrived in enumerate(guess.arrived):
                yield {
                    **{"cycle": cycle + 1, "load_pct": load, "arrived_ms": arrived},
                    **{"predicted_ttft_ms": guess.ttft_ms[n], "real_ttft_ms": first[n] - arrived},
                    **{"predicted_request_ms": guess.request_ms[n], "real_request_ms": ended[n] - arrived},
                }


def compared(rows, figure, percentile=50):
    """Predicted, real, and the error as a share of the real."""
    predicted, real = (
        np.percentile([row[f"{side}_{figure}_ms"] for row in rows], percentile)
        for side in ("predicted", "real")
    )
    return predicted, real, predicted / real - 1


def report(rows):
    """Returns the largest error of a median."""
    by_load = defaultdict(lambda: defaultdict(list))
    for row in rows:
        by_load[row["load_pct"]][row["cycle"]].append(row)
    print("| Load | Time to | Median predicted, ms | Real, ms | Error | In single cycles | Error of p95 |")
    print("|---" * 7 + "|")
    worst = 0.0
    for load, by_cycle in by_load.items():
        pooled = [row for own in by_cycle.values() for row in own]
        for figure, words in FIGURES.items():
            predicted, real, error = compared(pooled, figure)
            each, worst = [compared(own, figure)[2] for own in by_cycle.values()], max(worst, abs(error))
            cells = [f"{load:g}%", words, f"{predicted:,.0f}", f"{real:,.0f}", f"{error:+.0%}"]
            cells += [f"{min(each):+.0%} to {max(each):+.0%}", f"{compared(pooled, figure, 95)[2]:+.0%}"]
            print(f"| {' | '.join(cells)} |")
    return worst


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--checkpoint", default="hf:HuggingFaceTB/SmolLM2-135M-Instruct")
    add("--dtype", default="int8")
    add("--prompt-tokens", type=int, default=100)
    add("--output-tokens", type=int, default=20)
    add("--batch-sizes", type=int, nargs="+", default=[1, 2, 4, 8], help="the largest is the server's slots")
    add("--loads", type=float, nargs="+", default=[30, 50, 70], help="percent of the predicted saturation")
    add("--requests", type=int, default=16, help="at each load in each cycle")
    add("--cycles", type=int, default=3, help="with 0 it only converts")
    add("--pacer", default="none", help="auto predicts from paced times, and takes several times as long")
    add("--seed", type=int, default=0)
    add("--csv", type=Path, help="write each request's times here")
    args = parser.parse_args()
    serving = {name: getattr(args, name) for name in ("prompt_tokens", "output_tokens", "batch_sizes")}
    config = {
        "checkpoints": args.checkpoint,
        "engines": "llama.cpp",
        "dtypes": args.dtype,
        "serving": serving,
    }
    config = parse_config(config | {"rounds": 1, "calibrate": False, "pacer": args.pacer})
    os.environ.update(bound_environment(DEVICE, os.environ))  # the server gets the workers' threads
    (variant,) = variants(PlanContext(config, RESULTS / "work"), DEVICE)
    if variant.outcome:
        raise SystemExit(f"{variant.base.name}: {variant.outcome[1]}")
    make_all(variant.base, Bench(DEVICE))
    rows = []
    with tempfile.TemporaryDirectory(prefix="steadybench-") as folder:
        (work := Path(folder) / "work").mkdir()
        (work / FOLDER).symlink_to((RESULTS / "work" / FOLDER).absolute())
        for row in cycles(args, config, variant.base, Path(folder)):
            rows.append(row)
            if args.csv:
                write_csv(args.csv, rows, list(row))
    if not rows:
        return 0
    request = Request(args.prompt_tokens, args.output_tokens)
    print(f"{cpu_name()}, {DEVICE.thread_count} threads; {variant.base.name}; {request}")
    print(f"{args.cycles} x {args.requests} requests at each load; each one's last logits were checked\n")
    return int(report(rows) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
