"""The rows that results folders hold, from their records alone."""

import functools
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.patterns import distinct_names
from steadybench.pipeline.merge import table_rows
from steadybench.pipeline.registry import CALIBRATION, LOAD, SUITES
from steadybench.records import format1
from steadybench.records.index import Index, Row
from steadybench.records.manifest import Manifest, Wanted, read_manifests
from steadybench.records.record import Record
from steadybench.records.retired import retired
from steadybench.records.store import read_records, stored_suites
from steadybench.report.rows import NO_RECORD


@dataclass
class Table:
    columns: Sequence[str] = ()
    naming: Sequence[str] = ()
    rows: list[Row] = field(default_factory=list)
    left_out: int = 0  # stored points that no row shows

    def point(self, row: Row) -> str:
        """Equal for two measurements of one point, whatever their keys."""
        names = [row.cells.get(name) for name in ("case", "device", *self.naming)]
        return json.dumps([names, row.wanted.params, row.wanted.mode], sort_keys=True)


def _rows_of(manifest: Manifest, indexes: dict[str, Index], columns: Sequence[str]) -> list[Row]:
    counted = {name: index.without(manifest.stale) for name, index in indexes.items()}
    return table_rows(manifest.suite, manifest.wanted, counted, columns)


class Folder:
    """Without `as_of`, each table as its manifest has it, and the points that no manifest knows.

    With that time, the latest measurement of each point up to then, whether or not a config still asks for it.
    """

    def __init__(self, results: Path, as_of: str | None = None) -> None:
        self._results, self._as_of = results, as_of
        self._manifests = read_manifests(results)
        self.suites = sorted({*stored_suites(results), *(each.suite for each in self._manifests)} - {LOAD})
        if not self.suites:
            raise BenchmarkError(f"{results}: not a results folder. Give the one that holds `records/`.")
        self.settings = {
            name: values for each in self._manifests[::-1] for name, values in each.settings.items()
        }
        self._described: dict[str, dict[str, Wanted]] = defaultdict(dict)
        self._layouts: dict[str, Record | Manifest] = {each.suite: each for each in self._manifests[::-1]}
        self._load_keys: dict[str | None, set[str]] = defaultdict(set)
        self._of_format_1: set[str] = set()  # keys
        self._shared = {name: self._index(name) for name in (LOAD, CALIBRATION)}

    def _index(self, suite: str) -> Index:
        return Index(self._records(suite), None).without({} if self._as_of else retired(self._results, suite))

    def _records(self, suite: str) -> Iterator[tuple[Path, Record]]:
        """Notes on the way what each key's latest record says of its row."""
        described = self._described[suite]
        said_at: dict[str, str] = {}
        for path, record in read_records(self._results, suite, warning=True):
            record.points = [
                point for point in record.points if not self._as_of or point.measured_at <= self._as_of
            ]
            self._layouts.setdefault(suite, record)
            self._of_format_1.update(point.key for point in record.points if record.format == 1)
            if suite == LOAD:
                self._load_keys[record.subject] |= {point.key for point in record.points}
            elif record.format == 1 and len(keys := self._load_keys[format1.load_subject(record)]) == 1:
                record.needs = list(keys)  # of several, which one it was is not known
            for point in record.points:
                rounds = max(record.round, described[point.key].rounds if point.key in described else 0)
                if point.measured_at >= said_at.get(point.key, ""):
                    said_at[point.key], result = point.measured_at, point.result
                    described[point.key] = Wanted(
                        point.key, result.params, result.mode, point.cells, 0, record.needs
                    )
                described[point.key].rounds = rounds
            yield path, record

    def table(self, suite: str, last_merge_only: bool = False) -> Table:
        indexes = {suite: self._shared.get(suite) or self._index(suite), **self._shared}
        for lender in {name for each in self._manifests if each.suite == suite for name in each.wanted} - set(
            indexes
        ):
            indexes[lender] = self._index(lender)
        layout = SUITES.get(suite) or self._layouts.get(suite)
        table = Table(layout.columns, layout.naming) if layout else Table()
        manifests = [each for each in self._manifests if each.suite == suite]
        if last_merge_only and manifests:
            table.rows = _rows_of(manifests[0], indexes, table.columns)
            return table
        shown: dict[str, set[str]] = defaultdict(set)
        for group in self._groups(suite, manifests, indexes, table.columns):
            named = [(table.point(row), row.cells.get("hardware", ""), row) for row in group]
            for point, hardware, row in named:
                if not (point in shown and (not hardware or hardware in shown[point])):
                    table.rows.append(row)
            for point, hardware, _ in named:
                shown[point].add(hardware)
        listed = {} if self._as_of else {row.key for each in manifests for row in each.wanted[suite]}
        first_at = {
            key: rounds[0].measured_at
            for key in self._described[suite]
            if (rounds := indexes[suite].rounds(key))
        }
        table.rows.sort(key=lambda row: "" if row.wanted.key in listed else first_at.get(row.wanted.key, ""))
        if any(manifest.format > 1 for manifest in self._manifests):  # rows of two releases may meet
            for row in table.rows:
                row.cells |= {"steadybench": format1.RELEASE} if row.wanted.key in self._of_format_1 else {}
        table.left_out = len(first_at.keys() - {row.wanted.key for row in table.rows})
        return table

    def _groups(
        self, suite: str, manifests: Sequence[Manifest], indexes: dict[str, Index], columns: Sequence[str]
    ) -> Iterator[list[Row]]:
        """Rows, the latest first. Those of one group never take each other's place."""
        others = dict(self._described[suite])
        covered: set[str | None] = set()
        for manifest in manifests[::-1] if self._as_of else manifests:
            own = manifest.wanted[suite]
            if self._as_of:  # only for cells that a record lacks
                others |= {row.key: row for row in own if row.key in others and manifest.format == 1}
            else:
                rows = _rows_of(manifest, indexes, columns)
                rows = [row for row in rows if row.cells["note"] != NO_RECORD]  # as after pruning
                hardware = {row.cells.get("hardware") or None for row in rows}
                if manifest.format > 1:  # a clone's manifest takes over from the one that it came with
                    new = hardware - covered if hardware - covered - {None} or not covered else set()
                    rows = [row for row in rows if (row.cells.get("hardware") or None) in new]
                    covered |= hardware - {None}
                yield rows
                for key in (*manifest.dropped, *(row.key for row in own)):
                    others.pop(key, None)
        calibration = [] if suite == CALIBRATION or not others else self._calibration
        wanted = {CALIBRATION: calibration, suite: list(others.values())}
        rows = table_rows(
            suite, self._as_planned(suite, wanted, manifests) if self._as_of else wanted, indexes, columns
        )
        rows = [row for row in rows if row.cells["note"] != NO_RECORD]  # all its rounds were retired
        yield from (
            [row] for row in sorted(rows, key=lambda row: row.cells.get("measured_at", ""), reverse=True)
        )

    def _as_planned(
        self, suite: str, wanted: dict[str, list[Wanted]], manifests: Sequence[Manifest]
    ) -> dict[str, list[Wanted]]:
        """With what records cannot tell: each row's pacer, and the rows that another suite measured."""
        pacers = {
            row.key: row.pacer
            for each in manifests[::-1]
            for rows in each.wanted.values()
            for row in rows
            if row.pacer
        }
        listed = {
            key for each in manifests for key in (*each.dropped, *(row.key for row in each.wanted[suite]))
        }
        wanted = dict(wanted)
        for lender in {row.lender for each in manifests for row in each.wanted[suite] if row.lender}:
            wanted[lender] = list(self._described[lender].values())
            lent = (row for row in wanted[lender] if row.key in listed)
            wanted[suite] = [
                *(replace(row, cells={**row.cells, "case": suite}, lender=lender) for row in lent),
                *wanted[suite],
            ]
        return {
            name: [replace(row, pacer=pacers.get(row.key)) for row in rows] for name, rows in wanted.items()
        }

    @functools.cached_property
    def _calibration(self) -> list[Wanted]:
        return list({row.wanted.key: row.wanted for row in self.table(CALIBRATION).rows}.values())


def combined(folders: dict[Path, dict[str, Table]]) -> dict[str, Table]:
    """One table for each suite. Rows are never pooled across folders, and each says which it came from.

    Plots and answers keep rows apart by `hardware`. So where folders have hardware of one name, but from other
    hosts or for the same point, the folder's name joins it.
    """
    tables: dict[str, Table] = {}
    seen: dict[Any, dict[Any, str]] = defaultdict(dict)  # for each point, the folder of each result
    hosts: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    clashing = set()
    for label, own in zip(
        distinct_names([path.resolve() for path in folders]), folders.values(), strict=True
    ):
        for suite, table in own.items():
            rows = tables.setdefault(suite, Table(table.columns, table.naming)).rows
            for row in table.rows:
                hardware = row.cells.get("hardware", "")
                results = seen[suite, table.point(row), hardware]
                if results.setdefault((row.cells.get("measured_at"), row.cells["status"]), label) != label:
                    continue  # a copy of the same records
                clashing |= {hardware} if set(results.values()) != {label} and suite != CALIBRATION else set()
                if own_hosts := {stored.environment.host or "" for stored in row.rounds}:
                    hosts[hardware][label] |= own_hosts
                row.cells |= (
                    {"results": label, "host": " ".join(sorted(own_hosts))} if len(folders) > 1 else {}
                )
                rows.append(row)
    clashing |= {
        name for name, found in hosts.items() if not set.intersection(*found.values()) and len(found) > 1
    }
    for row in (row for table in tables.values() for row in table.rows):
        if row.cells.get("hardware") and row.cells["hardware"] in clashing:
            row.cells["hardware"] += f" ({row.cells['results']})"
    return tables
