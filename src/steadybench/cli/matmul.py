"""Time matrix products in JAX, Pallas and torch, and print or write MLCompass reports."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.files.settings import parse_section
from steadybench.matmul.reports import write_reports
from steadybench.matmul.suite import SECTION, SUITE, section_subjects
from steadybench.measure.devices import Device
from steadybench.pipeline.found import tell_of_idle_gpus
from steadybench.records.index import Row
from steadybench.report.units import duration
from steadybench.runner.command import add_cold_l2_argument, add_records_argument, measure_now, with_cold_l2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--benchmark_output_dir", type=Path, metavar="DIR", help="write DIR/<name>.json; default: print")
    add("--shapes", nargs="+", metavar="NxKxM", help="N x K by K x M products (default: 2048x512x1024)")
    add("--tiles", nargs="+", metavar="NxKxM", help="the Pallas kernel's tiles (default: by device)")
    add("--dtypes", nargs="+", metavar="TYPE", help="float32 (default), bfloat16, float16")
    add("--implementations", nargs="+", metavar="NAME", help="jax, pallas, torch (default: all)")
    add("--device", default="cpu", help="cpu (default), cuda:N or tpu:N")
    add("--repeats", type=int, default=50, help="samples of each product (default: %(default)s)")
    add("--trace_dir", type=Path, metavar="DIR", help="keep the profiler's traces, for Perfetto")
    add_cold_l2_argument(parser)
    add_records_argument(parser)


def main(args: argparse.Namespace) -> int:
    section = parse_section({key: getattr(args, key) for key in SECTION}, SECTION, "--")
    if args.repeats < 1:
        raise BenchmarkError(f"--repeats must be at least 1, not {args.repeats}.")
    device = Device.named(args.device)
    tell_of_idle_gpus([device])
    rows: list[Row] = []
    subjects = section_subjects(section, device)
    for subject in with_cold_l2(subjects, device) if args.cold_l2 else subjects:
        stem = args.trace_dir and args.trace_dir.absolute() / subject.name
        timed = replace(subject, repeats=args.repeats)
        for record, point in measure_now(SUITE, timed, device, args.records, trace_stem=stem):
            rows.append(Row.of(record, point))
            result = point.result
            outcome = duration(result.median_ms) if result.median_ms else result.status
            if queued_ms := result.readings.get("queued_ms"):
                outcome += f", {duration(queued_ms)} queued"
            note = f" ({result.notes})" if result.notes else ""
            print(f"{result.case} {result.params['dtype']}: {outcome}{note}", file=sys.stderr)
    write_reports(rows, args.benchmark_output_dir)
    return 0 if {row.cells["status"] for row in rows} - {"skipped"} == {"ok"} else 1
