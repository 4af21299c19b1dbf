"""Writes a suite's table and manifest from its records, and a digest for the planner and the closing summary."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from steadybench.errors import warn
from steadybench.files.atomic import write_atomically
from steadybench.files.hashing import digest
from steadybench.measure.suite import Json, resolve
from steadybench.pipeline import made_file
from steadybench.pipeline.registry import CALIBRATION, LOAD, SUITES
from steadybench.plugin.registry import blame, is_own
from steadybench.records.contest import FAMILY, VARIANT
from steadybench.records.index import Index, Row
from steadybench.records.manifest import Manifest, Wanted, manifest_path, origin_file, read_manifest
from steadybench.records.result import FAILURES
from steadybench.records.retired import retired
from steadybench.records.store import encoded, read_records
from steadybench.report.limits import add_limits
from steadybench.report.ratios import add_ratios
from steadybench.report.rows import column_names, make_rows
from steadybench.report.tables import write_csv


def read_made(output: Path) -> dict[str, Any]:
    """Empty if it was never made."""
    try:
        return dict(json.loads(made_file(output).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def indexes_of(manifest: Manifest, results: Path) -> dict[str, Index]:
    return {
        name: Index(read_records(results, name), {row.key for row in rows})
        .without(retired(results, name))
        .without(manifest.stale)
        for name, rows in manifest.wanted.items()
    }


def files_behind(manifest: Manifest, indexes: Mapping[str, Index]) -> list[str]:
    files = set()
    for name, rows in manifest.wanted.items():
        standing = [stored for row in rows for stored in indexes[name].standing(row.key, row.rounds)]
        former = indexes[name].former_pacers(standing, (row.key for row in rows))
        files |= {(name, stored.file) for rounds in (standing, *former.values()) for stored in rounds}
    return [f"{name}/{file}" for name, file in sorted(files)]


def state_of(manifest: Manifest, files: Sequence[str]) -> str:
    """Changes exactly when the table would: records never change, so their names stand for them."""
    return digest([encoded(manifest), files])


def _with_borrowed(wanted: Sequence[Wanted], own: Sequence[Row], lent: Sequence[Row]) -> list[Row]:
    def name(point: Wanted) -> str:
        return repr([point.key, {**point.cells} | {"case": ""}])

    found = defaultdict(list)
    for row in (*own, *lent):
        found[name(row.wanted)].append(row)
    return [
        replace(row, wanted=point, cells=row.cells | {"case": point.cells["case"]})
        for point in wanted
        for row in found[name(point)]
    ]


def table_rows(
    suite: str, wanted: Mapping[str, Sequence[Wanted]], indexes: Mapping[str, Index], columns: Sequence[str]
) -> list[Row]:
    def rows_of(name: str, points: Sequence[Wanted], lent: Sequence[Row] = ()) -> list[Row]:
        rows = list(make_rows(points, indexes[name], columns, wanted.get(LOAD, ()), indexes.get(LOAD)))
        add_ratios(rows, indexes[name], lent)
        return rows

    lenders = dict.fromkeys(row.lender for row in wanted[suite] if row.lender)
    lent = [row for name in lenders for row in rows_of(name, wanted[name])]
    rows = rows_of(suite, [row for row in wanted[suite] if not row.lender], lent)
    rows = _with_borrowed(wanted[suite], rows, lent) if lenders else rows
    if suite != CALIBRATION and CALIBRATION in wanted:
        calibration = make_rows(wanted[CALIBRATION], indexes[CALIBRATION], SUITES[CALIBRATION].columns)
        add_limits([row.cells for row in rows], [row.cells for row in calibration])
    return rows


def write_suite(folder: Path, suite: str, rows: Sequence[Row], columns: Sequence[str]) -> None:
    """The table, and the suite's export."""
    names = column_names(columns, rows, timed=suite not in SUITES or SUITES[suite].timed)
    write_csv(folder / f"{suite}.csv", (row.cells for row in rows), names)
    if export := suite in SUITES and SUITES[suite].export:
        try:
            resolve(export)(rows, folder)
        except (Exception, SystemExit) as error:
            if is_own(export):
                raise
            warn(blame(f"the export {export}", error))


def environments(rows: Iterable[Row]) -> list[Json]:
    """The distinct ones, apart from readings that change by the minute."""
    used = {id(stored.environment): stored.environment for row in rows for stored in row.rounds}
    return list(
        {repr(replace(each, load_average=None, gpu=None)): asdict(each) for each in used.values()}.values()
    )


def _failures(rows: Sequence[Row], naming: Sequence[str]) -> list[list[Any]]:
    """[subject, device, status, cause, count of points], for the closing summary."""

    def name(cells: Json) -> str:
        """A case that is named after a suite tells nothing apart."""
        if cells.get(FAMILY) and cells.get(VARIANT):
            return str(cells[VARIANT])
        return str(
            cells.get(naming[0], cells["case"]) if naming and cells["case"] in SUITES else cells["case"]
        )

    failed = (row.cells for row in rows if row.cells["status"] in FAILURES)
    causes = Counter((name(cells), cells["device"], cells["status"], cells["note"]) for cells in failed)
    return [[*cause, count] for cause, count in causes.items()]


def _keep(manifest: Manifest, results: Path) -> None:
    path = manifest_path(results, manifest.suite)
    write_atomically(origin_file(results), path.suffixes[-2].lstrip("."))
    if old := read_manifest(path):
        once = {*old.dropped, *(row.key for row in old.wanted[old.suite])}
        manifest.dropped = sorted(once - {row.key for row in manifest.wanted[manifest.suite]})
        manifest.written_at = old.written_at
    if old is None or encoded(old) != encoded(manifest):
        manifest.written_at = datetime.now(UTC).isoformat(timespec="microseconds")
        write_atomically(path, encoded(manifest))


def merge(manifest: Manifest, results: Path, code: Json | None = None) -> None:
    """`code` is the hash of the merging code, to be noted."""
    indexes = indexes_of(manifest, results)
    rows = table_rows(manifest.suite, manifest.wanted, indexes, manifest.columns)
    write_suite(results, manifest.suite, rows, manifest.columns)
    files = files_behind(manifest, indexes)
    made = {
        "state": state_of(manifest, files),
        "code": code,
        "statuses": Counter(row.cells["status"] for row in rows),
        "failures": _failures(rows, manifest.naming),
        "first_note": rows[0].cells["note"],
        "environments": environments(rows),
    }
    del rows, indexes  # the two manifests need the room
    _keep(replace(manifest, records=files), results)
    write_atomically(made_file(results / f"{manifest.suite}.csv"), json.dumps(made))
