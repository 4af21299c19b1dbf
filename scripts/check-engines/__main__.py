"""Whether steadybench is fair to each engine: its times over those of the engine's own tool, taken alternately.

    python scripts/check-engines                     # needs llama-bench on the PATH, and openvino-genai
    python scripts/check-engines --engines llama.cpp --dtypes int4 --pairs 9

It shares the conversions in results/, and exits with status 1 if steadybench is over 10% slower in any cell.
"""

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from statistics import median

from steadybench.measure.devices import Device, bound_environment
from steadybench.measure.lock import machine_lock
from steadybench.measure.suite import Point
from steadybench.models.variants import variants
from steadybench.pipeline import RESULTS
from steadybench.pipeline.config import parse_config
from steadybench.plugin import PlanContext
from steadybench.runner.crew import Bench
from steadybench.runner.loop import Runner
from steadybench.runner.products import make_all
from steadybench.runner.rounds import take_round
from steadybench.toolchain.cpu import cpu_name

LIMIT = 1.10
DEVICE = Device()


def theirs(subject, context):
    """In a fresh process, as ours is."""
    peer = import_module(f"peer_{subject.columns['engine'].replace('.', '_')}")
    arguments = (Path(subject.products[0].folder), subject.suite, context, DEVICE.thread_count)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(peer.own_tool_ms, *arguments).result()


def ours(subject, context):
    ((result, _),) = take_round(Runner(Bench(DEVICE)), replace(subject, forked=False), True, None, probes=())
    if result.status != "ok":
        raise SystemExit(f"{subject.name}: {result.status}: {result.notes}")
    return result.median_ms


def pair(subject, context, number):
    times = {side: side(subject, context) for side in ((ours, theirs), (theirs, ours))[number % 2]}
    return times[ours], times[theirs]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--checkpoint", default="hf:HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--engines", nargs="+", default=["llama.cpp", "onnxruntime", "openvino"])
    parser.add_argument("--dtypes", nargs="+", default=["int4"])
    parser.add_argument("--suites", nargs="+", default=["prefill", "decode"])
    parser.add_argument("--context", type=int, default=256)
    parser.add_argument("--pairs", type=int, default=5)
    args = parser.parse_args()
    config = parse_config({"checkpoints": args.checkpoint, "engines": args.engines, "dtypes": args.dtypes})
    os.environ.update(
        bound_environment(DEVICE, os.environ)
    )  # the same threads and no telemetry for the tools
    print(f"{cpu_name()}, {DEVICE.thread_count} threads, context {args.context}, {args.pairs} pairs\n")
    print(
        "| Engine | dtype | Suite | steadybench, ms | Its own tool, ms | Ratio (range) |\n" + "|---" * 6 + "|"
    )
    worst = 0.0
    for variant in variants(PlanContext(config, RESULTS / "work"), DEVICE):
        if variant.outcome:
            raise SystemExit(f"{variant.base.name}: {variant.outcome[1]}")
        make_all(variant.base, Bench(DEVICE))
        for suite in args.suites:
            point = Point(suite, {"batch_size": 1, "context": args.context})
            subject = variant.subject(suite, [point])
            with machine_lock(timed=True):
                pairs = [pair(subject, args.context, number) for number in range(args.pairs)]
            ratios = [own / other for own, other in pairs]
            worst = max(worst, median(ratios))
            cells = [subject.columns["engine"], subject.columns["dtype"], suite]
            cells += [f"{median(times):.4g}" for times in zip(*pairs, strict=True)]
            cells.append(f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
            print(f"| {' | '.join(cells)} |", flush=True)
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
