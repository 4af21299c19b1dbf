"""Jobs for a command or the Python API, which measure whatever is stored."""

import argparse
import contextlib
import tempfile
import time
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import IO

from steadybench.errors import warn
from steadybench.files.atomic import try_writing_in
from steadybench.files.hashing import FileMemo
from steadybench.measure.devices import Device
from steadybench.measure.suite import Subject
from steadybench.plugin.kinds import Suite
from steadybench.records.record import Record, StoredPoint
from steadybench.runner.crew import DEFAULT_TIMEOUT_S
from steadybench.runner.job import Job, Run, job_name
from steadybench.runner.keys import Keys, point_keys
from steadybench.runner.rounds import Method
from steadybench.runner.supervisor import run_job


def add_records_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--records",
        type=Path,
        default=Path("results"),
        metavar="FOLDER",
        help="the results folder that keeps the records, for `steadybench report` (default: %(default)s)",
    )


def add_cold_l2_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cold-l2", action="store_true", help="flush a GPU's L2 cache before each call")


def with_cold_l2(subjects: Sequence[Subject], device: Device) -> list[Subject]:
    if device.kind != "cuda":
        warn(f"--cold-l2 flushes only a GPU's cache, so {device.name} is timed with warm ones.")
    return [subject.with_cold_l2(device) for subject in subjects]


def _is_writable(folder: Path) -> bool:
    try:
        try_writing_in(folder)
    except OSError as error:
        warn(
            f"{folder}: cannot be written ({error.strerror}), so no record is kept. Choose another with --records."
        )
        return False
    return True


def measure_now(
    suite: Suite,
    subject: Subject,
    device: Device,
    results: Path | None,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    log: IO[bytes] | None = None,
    trace_stem: Path | None = None,
    method: Method | None = None,
    hashes: FileMemo | None = None,
) -> Generator[tuple[Record, StoredPoint], None, None]:
    """One round, with each point as it is stored. Without `results`, the record is not kept."""
    hashes = hashes or FileMemo()
    basis = Keys(hashes).basis(subject, device)
    job = Job(
        *(job_name(subject, device, 1), Run.begin(), subject, device, 1, basis, point_keys(basis, subject)),
        generations=[int(time.time())] * len(subject.points),
        columns=list(suite.columns),
        naming=list(suite.naming),
        timeout_s=timeout_s,
        hashes=hashes.known(subject.files),
    )
    with contextlib.ExitStack() as stack:
        if results is None or not _is_writable(results / "records" / suite.name):
            results = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="steadybench-")))
        yield from run_job(job, results, log=log, trace_stem=trace_stem, method=method)
