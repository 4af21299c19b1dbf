"""Writes a suite's table from its records, and a digest of it for the planner and the closing summary."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.atomic import write_atomically
from steadybench.files.hashing import digest
from steadybench.measure.suite import resolve
from steadybench.pipeline.registry import CALIBRATION, LOAD, SUITES
from steadybench.pipeline.rows import STANDARD_COLUMNS, Row, make_rows, with_limits
from steadybench.pipeline.selection import Selection, merged_file, read_merged
from steadybench.records.index import Index
from steadybench.records.store import FAILURES
from steadybench.report.tables import write_csv


def fixed_columns(suite: str) -> list[str]:
    """Those that the table has even without rows."""
    own = SUITES[suite].columns if suite in SUITES else ()
    return list(dict.fromkeys(["case", "device", *own, *STANDARD_COLUMNS]))


def table_rows(selection: Selection, indexes: dict[str, Index]) -> list[Row]:
    suite, wanted = selection.suite, selection.wanted
    rows = list(
        make_rows(
            wanted[suite], indexes[suite], SUITES[suite].columns, wanted.get(LOAD, ()), indexes.get(LOAD)
        )
    )
    if suite == CALIBRATION or CALIBRATION not in wanted:
        return rows
    return with_limits(
        rows, list(make_rows(wanted[CALIBRATION], indexes[CALIBRATION], SUITES[CALIBRATION].columns))
    )


def _environments(rows: list[Row]) -> list[dict[str, Any]]:
    """The distinct ones, apart from readings that change by the minute."""
    distinct = {}
    for environment in {
        id(entry.environment): entry.environment for row in rows for entry in row.entries
    }.values():
        steady = {name: value for name, value in environment.items() if name not in ("load_average", "gpu")}
        distinct[digest(steady)] = environment
    return list(distinct.values())


def _failures(rows: list[Row]) -> list[list[Any]]:
    """[subject, device, status, cause, count of points], for the closing summary."""
    causes = Counter(
        (str(cells.get("checkpoint") or cells["case"]), cells["device"], cells["status"], cells["note"])
        for cells in (row.cells for row in rows)
        if cells["status"] in FAILURES
    )
    return [[*cause, count] for cause, count in causes.items()]


def merge(selection: Selection, results: Path) -> None:
    suite = SUITES[selection.suite]
    indexes = selection.read_indexes(results)
    rows = table_rows(selection, indexes)
    columns = dict.fromkeys([*fixed_columns(suite.name), *(name for row in rows for name in row.cells)])
    write_csv(results / f"{suite.name}.csv", (row.cells for row in rows), list(columns))
    if suite.export is not None:
        resolve(suite.export)([(row.cells, row.rounds) for row in rows], results)
    merged = {
        "state": selection.state(indexes),
        "statuses": Counter(row.cells["status"] for row in rows),
        "failures": _failures(rows),
        "first_note": rows[0].cells["note"],
        "environments": _environments(rows),
        "selection": selection.to_json(),
    }
    write_atomically(merged_file(results, suite.name), json.dumps(merged))


def stored_points(results: Path) -> Iterator[tuple[str, Row]]:
    """(suite, row) for each row of the tables in a results folder, with the rounds behind it."""
    merged = [found for suite in SUITES if (found := read_merged(results, suite))]
    if not merged:
        raise BenchmarkError(
            f"{results}: not a results folder. Give one in which the workflow has made a table."
        )
    for found in merged:
        selection = Selection.from_json(found["selection"])
        yield from ((selection.suite, row) for row in table_rows(selection, selection.read_indexes(results)))
