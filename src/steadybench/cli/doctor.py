"""Check what a run on each configured device needs, and say how to mend what fails. It takes under a minute.

It checks the builds, the driver, a product and the timer in JAX and torch, the engines, the compiler, the lock and
the scheduler. It stores nothing and submits nothing. The exit status is 1 if a check failed.
"""

import argparse
import json
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from steadybench.doctor.examine import DEFAULT_TIMEOUT_S, Examination, Request
from steadybench.doctor.findings import FAILED, OK, UNCHECKED, WARNING, Finding
from steadybench.errors import BenchmarkError
from steadybench.files.terminal import printable

MIN_TIMEOUT_S, MAX_TIMEOUT_S = 1, 3600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def add_list(*names: str, metavar: str, help: str) -> None:
        parser.add_argument(*names, nargs="+", action="extend", default=[], metavar=metavar, help=help)

    add = parser.add_argument
    add_list(
        "--configfile", "--configfiles", metavar="FILE", help="settings that override config/config.yaml"
    )
    add_list("--config", "-C", metavar="KEY=VALUE", help="settings that override the files")
    add_list("--device", "--devices", metavar="NAME", help="check these instead of the config's devices")
    add("--profile", "--workflow-profile", metavar="NAME", help="the run's profile, such as slurm")
    add("--json", action="store_true", help="print the findings as JSON")
    add(
        "--timeout",
        type=float,
        default=DEFAULT_TIMEOUT_S,
        metavar="SECONDS",
        help="for all (default: %(default)g)",
    )


def _lines(findings: Sequence[Finding]) -> Iterator[str]:
    width = max(len(finding.check) for finding in findings)
    for device in dict.fromkeys(finding.device for finding in findings):
        yield "This machine" if device is None else f"Device {device}"
        for each in (finding for finding in findings if finding.device == device):
            status = each.status.upper() if each.status == FAILED else each.status
            yield f"  {status:9}  {each.check:{width}}  {each.found}"
            if each.fix:
                yield f"  {'':9}  {'':{width}}  {each.fix}"
        yield ""


def _summary(findings: Sequence[Finding], seconds: float) -> str:
    counts = Counter(finding.status for finding in findings)
    words = {OK: "passed", WARNING: "warned", FAILED: "failed", UNCHECKED: "not checked"}
    parts = [f"{counts[status]} {word}" for status, word in words.items() if counts[status]]
    return f"{', '.join(parts)}, in {seconds:.0f} s."


def main(args: argparse.Namespace) -> int:
    if not MIN_TIMEOUT_S <= args.timeout <= MAX_TIMEOUT_S:
        raise BenchmarkError(
            f"--timeout must be {MIN_TIMEOUT_S} to {MAX_TIMEOUT_S} seconds, not {args.timeout:g}."
        )
    names = [name.strip() for name in ",".join(args.device).split(",") if name.strip()]
    profile = args.profile or os.environ.get("SNAKEMAKE_PROFILE")
    request = Request(list(map(Path, args.configfile)), args.config, names, profile, args.timeout)
    if sys.stderr.isatty():
        print(f"Checking, for {args.timeout:g} s at most.", file=sys.stderr, flush=True)
    start = time.monotonic()
    findings = list(Examination(request).findings())
    seconds, passed = time.monotonic() - start, all(finding.status != FAILED for finding in findings)
    if args.json:
        print(
            json.dumps(
                {"ok": passed, "seconds": round(seconds, 1), "checks": list(map(asdict, findings))}, indent=2
            )
        )
    else:
        print("\n".join(map(printable, [*_lines(findings), _summary(findings, seconds)])))
    return 0 if passed else 1
