"""Check and time the sparse 3D ops, and write a JSON report and a text summary.

It takes the flags of torch-lattice's benchmark. One that takes several values may be repeated.
"""

import argparse
import contextlib
import os
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError, warn
from steadybench.files.atomic import try_writing_in
from steadybench.files.hashing import FileMemo
from steadybench.files.settings import parse_section
from steadybench.measure.devices import Device
from steadybench.measure.nvml import list_gpus
from steadybench.measure.suite import Json, Subject
from steadybench.pipeline.found import tell_of_idle_gpus
from steadybench.records.environment import Environment
from steadybench.report.units import duration
from steadybench.runner.command import add_cold_l2_argument, add_records_argument, measure_now, with_cold_l2
from steadybench.runner.crew import DEFAULT_TIMEOUT_S
from steadybench.sparse import export
from steadybench.sparse.catalogue import GROUPS
from steadybench.sparse.layouts import LAYOUTS
from steadybench.sparse.settings import SECTION
from steadybench.sparse.suite import SUITE, section_subjects, selected_cases

GREEN, YELLOW, RED = 32, 33, 31  # ANSI


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def many(group: Any, *flags: str, **options: Any) -> None:
        group.add_argument(*flags, nargs="+", action="extend", **options)

    cases = parser.add_argument_group("what to time")
    cases.add_argument("--preset", metavar="NAME", help="smoke (default), standard or full")
    cases.add_argument("--smoke", dest="preset", action="store_const", const="smoke", help="the smoke preset")
    many(
        cases,
        "--group",
        "--groups",
        dest="groups",
        metavar="NAME",
        help=f"{', '.join(GROUPS)} (default: all)",
    )
    many(
        cases,
        "--mode",
        "--modes",
        dest="modes",
        metavar="NAME",
        help="cold_op, hot_op, backward (default: all)",
    )
    many(cases, "--case-filter", metavar="TEXT", help="only the cases whose name contains this")
    many(
        cases,
        *("--backend", "--backends"),
        dest="backends",
        metavar="NAME[=PYTHON]",
        help="builtin (default), spconv, torch_lattice; each may name its own interpreter",
    )
    cases.add_argument("--list", action="store_true", help="print the chosen cases and stop")

    inputs = parser.add_argument_group("inputs, in place of the preset's")
    many(inputs, "--size", "--sizes", "--points", dest="sizes", metavar="N", help="voxel counts")
    many(inputs, "--channels", metavar="C", help="channel counts")
    layout_flags = ("--layout", "--layouts", "--pattern", "--patterns")
    many(inputs, *layout_flags, dest="layouts", metavar="NAME", help=", ".join(LAYOUTS))
    many(
        inputs,
        "--cloud",
        "--clouds",
        dest="clouds",
        metavar="FILE",
        help="a PLY, PCD, LAS, LAZ, NPY, .bin or text file",
    )
    inputs.add_argument("--voxel-size", metavar="EDGE", help="for the clouds, in their unit (default: 0.05)")
    inputs.add_argument(
        "--bin-format",
        metavar="NxTYPE",
        help="a .bin's floats a point and their type, such as 5xfloat32 (default: detected)",
    )
    inputs.add_argument("--dtype", help="fp32 (default on a CPU) or fp16 (default on CUDA)")
    inputs.add_argument("--shuffle", action="store_true", help="put the rows in random order")
    inputs.add_argument("--batches", metavar="B", help="cut the rows into this many batches (default: 1)")
    inputs.add_argument("--seed", help="for the features, the weights and the shuffle (default: 0)")

    add = parser.add_argument_group("how to time").add_argument
    add("--device", help="cpu or cuda:N (default: cuda:0 if torch can use it, else cpu)")
    add("--threads", type=int, metavar="N", help="CPU threads (default: all cores)")
    add("--warmup", type=int, default=5, metavar="N", help="untimed calls (default: %(default)s)")
    add("--repeats", "--iters", type=int, default=20, metavar="N", help="samples (default: %(default)s)")
    add(
        "--timeout",
        type=float,
        default=DEFAULT_TIMEOUT_S,
        metavar="S",
        help="for a point (default: %(default)g)",
    )
    add("--allow-tf32", action=argparse.BooleanOptionalAction, help="TF32 products on CUDA (default: on)")
    add(
        "--allow-fp16",
        action=argparse.BooleanOptionalAction,
        help="torch_lattice's fp16 kernels (default: on)",
    )
    add("--hash-rsv-ratio", metavar="N", help="torch_lattice's hash slots for each voxel (default: 64)")
    add("--fail-fast", action="store_true", help="stop at the first failed point; a skip is not a failure")

    add = parser.add_argument_group("output").add_argument
    add("--output", type=Path, metavar="FILE", help="the JSON report (default: under benchmarks/results/)")
    add("--quiet", action="store_true", help="show only failures and where the report is")
    add("--color", nargs="?", const="always", default="auto", choices=("auto", "always", "never"))
    add_cold_l2_argument(parser)
    add_records_argument(parser)


def main(args: argparse.Namespace) -> int:
    section = _section(args)
    if args.list:
        print("\n".join(f"{entry.group}/{entry.name}" for entry in selected_cases(section)))
        return 0
    for flag, lowest in (("warmup", 0), ("repeats", 1), ("threads", 1), ("timeout", 1)):
        if (value := getattr(args, flag)) is not None and not value >= lowest:
            raise BenchmarkError(f"--{flag} must be at least {lowest}, not {value}.")
    device = _device(args)
    subjects = section_subjects(section, device)
    subjects = with_cold_l2(subjects, device) if args.cold_l2 else subjects
    name = f"torch-lattice-bench-{section['preset']}-{time.strftime('%Y%m%d-%H%M%S')}.json"
    output = args.output or export.RESULTS / name
    _require_writable(output)
    outputs = [output, *_second_copy(output)]

    rows: list[Json] = []
    backends: dict[str, Environment] = {}
    try:
        _measure(subjects, device, args, rows, backends)
    finally:  # Ctrl-C keeps the points that are finished
        conditions = export.conditions(section, backends) | export.this_process(device)
        for path in outputs:
            export.write_report(path, conditions, rows)
    statuses = Counter(row["status"] for row in rows)
    if not args.quiet:
        print(export.summary(rows))
    tally = ", ".join(f"{count} {status}" for status, count in statuses.items())
    copies = "".join(f", and a copy as {path}" for path in outputs[1:])
    print(f"{tally}. Wrote {output} and {export.summary_path(output)}{copies}")
    if contended := sum(row["contended"] for row in rows):
        warn(
            f"{contended} of {len(rows)} points were contended: other programs kept them waiting for their cores, "
            "so their times may be far too long. Run again on a quiet machine, or with fewer --threads."
        )
    return int(bool(set(statuses) - {"ok", "skipped"}))


def _section(args: argparse.Namespace) -> Json:
    given: dict[str, Any] = {key: getattr(args, key, None) for key in SECTION}
    for key in ("groups", "modes", "case_filter", "backends", "layouts"):
        if given[key] is not None:  # `a,b` is two values, but an interpreter's path may hold a comma
            given[key] = [
                part for word in given[key] for part in ([word] if "=" in word else word.split(","))
            ]
    given |= {key: ", ".join(given[key]) for key in ("sizes", "channels") if given[key]}
    if given["backends"] is not None:
        named = (word.split("=", 1) for word in given["backends"])
        given["backends"] = [dict(zip(("name", "python"), parts, strict=False)) for parts in named]
    return parse_section(given, SECTION)


def _device(args: argparse.Namespace) -> Device:
    gpus = len(list_gpus())
    device = Device.named(args.device or ("cuda:0" if gpus and _torch_has_cuda() else "cpu"))
    if device.kind == "tpu" or (device.kind == "cuda" and device.index >= gpus):
        raise BenchmarkError(f"the sparse ops cannot run on {device.name} here. Try `--device cpu`.")
    tell_of_idle_gpus([device])
    return replace(device, threads=args.threads)


def _torch_has_cuda() -> bool:
    import torch

    return bool(torch.cuda.is_available())


def _require_writable(output: Path) -> None:
    if output.is_dir():
        raise BenchmarkError(
            f"{output}: is a folder. Give --output a file, such as {output / 'sparse.json'}."
        )
    try:
        try_writing_in(output.parent)
    except OSError as error:
        raise BenchmarkError(
            f"{output}: cannot be written ({error.strerror}). Choose another --output."
        ) from error


def _second_copy(output: Path) -> list[Path]:
    """Where torch-lattice's readers look for the report, if that is elsewhere and nothing would be lost."""
    copy = export.lattice_path(output)
    if copy == output or (output.exists() and not output.is_file()):
        return []
    try:
        try_writing_in(copy.parent)
        if not copy.exists() or export.is_report(copy):
            return [copy]
        warn(f"{copy}: is not a report, so it is left as it is and gets no copy of {output}.")
    except OSError as error:
        warn(f"{copy}: cannot be written ({error.strerror}), so the report is only in {output}.")
    return []


def _measure(
    subjects: list[Subject],
    device: Device,
    args: argparse.Namespace,
    rows: list[Json],
    backends: dict[str, Environment],
) -> None:
    """Fills in `rows` and each back end's environment as it goes."""
    total = sum(len(subject.points) for subject in subjects)
    terminal = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    coloured = args.color == "always" or (args.color == "auto" and terminal)
    hashes = FileMemo()  # the subjects share their code and their clouds
    for subject in subjects:
        timed = replace(subject, warmup=args.warmup, repeats=args.repeats)
        with contextlib.closing(
            measure_now(SUITE, timed, device, args.records, args.timeout, hashes=hashes)
        ) as points:
            for record, point in points:
                notes = "; ".join(filter(None, [point.cells.get("note"), point.result.notes]))
                rows.append(export.result_row(replace(point.result, notes=notes), point.cells["backend"]))
                backends[point.cells["backend"]] = record.environment
                failed = point.result.status not in ("ok", "skipped")
                if failed or not args.quiet:
                    print(_progress(rows[-1], len(rows), total, coloured), file=sys.stderr)
                if failed and args.fail_fast:
                    return


def _progress(row: Json, done: int, total: int, coloured: bool) -> str:
    outcome = duration(row["median_ms"]) if row["status"] == "ok" else row["status"]
    if coloured:
        outcome = f"\x1b[{ {'ok': GREEN, 'skipped': YELLOW}.get(row['status'], RED) }m{outcome}\x1b[0m"
    where = f"{row['group']}/{row['case']} {row['mode']} {export.params_text(row['params'], row['backend'])}"
    note = f" ({row['notes']})" if row["notes"] else ""
    return f"[{done:>{len(str(total))}}/{total}] {where}: {outcome}{note}"
