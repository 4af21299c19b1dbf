"""hatlib's CSV, and beside it a second one with what hatlib's columns have no room for."""

import csv
import io
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.files.atomic import write_atomically
from steadybench.hat.standalone import Result
from steadybench.hat.statistics import NAMES, NO_ROBUST_MEAN
from steadybench.hat.values import REFERENCE_OF
from steadybench.records.index import Row
from steadybench.report.tables import cell, write_csv

HATLIB_COLUMNS = ("function_name", *NAMES)
DETAIL_COLUMNS = (*HATLIB_COLUMNS, "status", "sizes", "timer", "checked", "note", "package", "measured_at")


def export(rows: Sequence[Row], results: Path) -> None:
    """hatlib's columns first, then what tells the table's rows apart. Each time is the median over rounds."""
    own = (row for row in rows if REFERENCE_OF not in row.wanted.params)
    timed = (row.cells for row in own if row.cells["status"] != "skipped")
    found = (
        {**cells, "function_name": cells["case"], "robust_mean": cells.get("robust_mean") or NO_ROBUST_MEAN}
        if cells["status"] == "ok"
        else {**cells, "function_name": cells["case"]}
        for cells in timed
    )
    write_csv(
        results / "hatlib" / "results.csv", found, (*HATLIB_COLUMNS, "sizes", "package", "device", "hardware")
    )


class ResultsFile:
    """Rows are appended, as hatlib's are, and are always in seconds."""

    def __init__(self, path: Path, package: Path) -> None:
        """Fails now, not after the timing, if the rows could not be added."""
        if path.exists() and not path.is_file():
            raise BenchmarkError(
                f"{path}: is not a regular file. Give --results_file a .csv file to append to."
            )
        self.path, self._package = path, package
        self.details = path.with_name(f"{path.stem}.details.csv")
        self._append(self.path, HATLIB_COLUMNS, [])
        self._append(self.details, DETAIL_COLUMNS, [])

    def add(self, result: Result) -> None:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        cells = {**vars(result), "package": str(self._package), "measured_at": now}
        self._append(self.details, DETAIL_COLUMNS, [[cell(cells[name]) for name in DETAIL_COLUMNS]])
        if result.status != "skipped":
            self._append(self.path, HATLIB_COLUMNS, [[cell(cells[name]) for name in HATLIB_COLUMNS]])

    @staticmethod
    def _append(path: Path, columns: Sequence[str], rows: list[list[str]]) -> None:
        try:
            old = path.read_bytes() if path.is_file() else b""
        except OSError as error:
            raise BenchmarkError(f"{path}: cannot be read ({error.strerror}).") from None
        header = old.decode("utf-8-sig", "replace").partition("\n")[0].strip().replace('"', "")
        if old.strip() and header != ",".join(columns):
            raise BenchmarkError(
                f"{path}: has other columns than {','.join(columns)}. Choose another --results_file."
            )
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows if old.strip() else [columns, *rows])
        separator = b"\n" if old.strip() and not old.endswith(b"\n") else b""
        write_atomically(
            path, (old if old.strip() else b"") + separator + text.getvalue().encode(errors="replace")
        )
