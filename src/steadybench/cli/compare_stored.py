"""From two results folders to the rows of `steadybench compare`."""

import argparse
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

from steadybench.cli.compare_flags import is_wanted
from steadybench.compare import recorded
from steadybench.compare.heats import Rows
from steadybench.compare.points import SIDES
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


def from_folders(args: argparse.Namespace, folders: Sequence[str]) -> tuple[Rows, list[str]]:
    stored = [list(_stored_rows(folder)) for folder in folders]
    twos = list(combinations(range(len(folders)), 2))
    settings = args.threshold / 100, lambda row: is_wanted(row, args), args.memory_threshold / 100, len(twos)
    differences = [
        f"The environments differ in {difference}."
        for other in range(1, len(folders))
        for difference in environment_differences(stored[0], stored[other], SIDES[other])
    ]
    return {(a, b): compare_stored(stored[a], stored[b], *settings) for a, b in twos}, [
        f"From stored rounds, with a threshold of {args.threshold:g}%. Intervals allow for the probes' change.",
        *(differences or ["The recorded environments are alike."]),
    ]
