"""From two results folders to the rows of `steadybench compare`."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

from steadybench.cli.compare_flags import is_wanted
from steadybench.compare import recorded
from steadybench.compare.points import Comparison
from steadybench.compare.stored import Stored, compare_stored, environment_differences
from steadybench.pipeline.gather import Folder
from steadybench.pipeline.registry import CALIBRATION
from steadybench.pipeline.registry import SUITES as INSTALLED


def _stored_rows(results: str) -> Iterator[Stored]:
    folder = Folder(Path(results).expanduser())
    unlike = {
        CALIBRATION,
        recorded.SUITE.name,
        *(name for name, suite in INSTALLED.items() if suite.paired or not suite.timed),
    }
    for suite in (name for name in dict.fromkeys([*INSTALLED, *folder.suites]) if name not in unlike):
        table = folder.table(suite, last_merge_only=True)
        for row in table.rows:
            if row.cells["status"] != "ok" or row.cells.get("median_ms"):
                yield Stored(suite, row.wanted.params, row.wanted.mode, row.cells, row.rounds, table.naming)


def from_folders(args: argparse.Namespace, folders: Sequence[str]) -> tuple[list[Comparison], list[str]]:
    a, b = (list(_stored_rows(folder)) for folder in folders)
    rows = compare_stored(
        a, b, args.threshold / 100, lambda row: is_wanted(row, args), args.memory_threshold / 100
    )
    differences = [
        f"The environments differ in {difference}." for difference in environment_differences(a, b)
    ]
    return rows, [
        f"From stored rounds, with a threshold of {args.threshold:g}%. Intervals allow for the probes' change.",
        *(differences or ["The recorded environments are alike."]),
    ]
