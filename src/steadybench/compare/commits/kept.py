"""What earlier runs of `steadybench history` left: each commit's pairs with an anchor, in their records."""

import contextlib
import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from steadybench.compare import recorded
from steadybench.compare.commits.jobs import Jobs, job_subject
from steadybench.compare.commits.line import Commit
from steadybench.compare.points import Comparison
from steadybench.files.atomic import write_atomically
from steadybench.files.hashing import digest
from steadybench.measure.environment import machine
from steadybench.measure.suite import Json
from steadybench.records.record import Pair, Record
from steadybench.records.result import BenchmarkResult
from steadybench.records.store import read_records
from steadybench.runner.keys import Keys, differences
from steadybench.runner.states import States
from steadybench.toolchain.build import compiler_version

MARK = "history"  # in the identity of its jobs


@dataclass
class Entry:
    """One point of one commit."""

    row: Comparison  # which names the point
    result: BenchmarkResult  # the latest
    pairs: list[Pair] = field(default_factory=list)  # none after a failure
    details: Json = field(default_factory=dict)  # of its first pairs

    @property
    def log_ratios(self) -> list[float]:
        return [pair.log_ratio for pair in self.pairs]


@dataclass
class Measured:
    """One commit."""

    listed: list[Comparison] = field(default_factory=list)  # all its points, wanted or not
    entries: dict[str, Entry] = field(default_factory=dict)  # by their row's name
    failure: BenchmarkResult | None = None  # why it has no points

    def add(self, record: Record) -> None:
        self.listed = [Comparison(*each) for each in record.basis["identity"]["points"]]
        self.failure = None if self.listed else record.points[0].result
        for point in record.points if self.listed else ():
            result = point.result
            row = Comparison(point.cells["suite"], result.case, result.params, result.mode)
            earlier = self.entries.get(row.name)
            if earlier and earlier.pairs and point.pairs:
                earlier.pairs += point.pairs
            else:
                self.entries[row.name] = Entry(row, result, list(point.pairs), result.details)


class Kept:
    def __init__(self, jobs: Jobs) -> None:
        copies = jobs.copies
        self._jobs, self._keys, self._states = jobs, Keys(jobs.hashes), States(jobs.results)
        hardware = machine(copies.bench.device).hardware
        compiles = copies.build or not copies.holds_cases
        self.identity = {MARK: {"machine": hardware and hardware.label}}
        self.identity[MARK]["compiler"] = compiler_version(cxx=False) if compiles else None
        self._records: dict[str, list[Record]] = defaultdict(list)  # by their two commits
        for _, record in read_records(jobs.results, recorded.SUITE.name, warning=True):
            self.add(record)
        self.changes: dict[str, None] = {}  # why records that were there do not count
        self.read: set[str] = set()  # from the working tree, for those that do

    def add(self, record: Record) -> None:
        if record.points and MARK in (identity := record.basis.get("identity", {})):
            self._records[repr(identity["commits"])].append(record)

    def of(self, anchor: Commit, commit: Commit) -> Measured | None:
        records = sorted(
            self._records[repr([anchor.hash, commit.hash])], key=lambda r: r.points[0].measured_at
        )
        changes = [self._change(record, anchor, commit) for record in records]
        if all(changes):
            self.changes |= dict.fromkeys(filter(None, changes[-1:]))
            return None
        measured = Measured()
        for record in (record for record, change in zip(records, changes, strict=True) if not change):
            measured.add(record)
            self.read |= self._jobs.in_working_tree(record.used.states, record.used.root)
        return measured

    def _change(self, record: Record, anchor: Commit, commit: Commit) -> str | None:
        """The first thing that is not as it was when the record was made."""
        stored = record.basis["identity"]
        identity = {**stored, **self.identity, **self._jobs.conditions(anchor, commit)}
        if identity["versions"] != stored["versions"]:
            return f"{identity['file']} changed"
        subject = job_subject(identity, list(record.basis.get("libraries", ())))
        basis = self._keys.basis(subject, self._jobs.copies.bench.device)
        return next(iter(differences(record.basis, basis)), None) or self._states.change(record.used)


class Memory:
    """Each file's anchor, and the commits whose steps a finished run has settled. They get no further pairs."""

    def __init__(self, results: Path, file: str) -> None:
        self._path, self._file = results / "work" / "history.json", file
        self._all: dict[str, Json] = {}
        self.anchor: str | None = None
        self.settled: set[str] = set()
        self.borrowed: set[str] = set()  # as in `Jobs`; only a run that has the copies can tell
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
            self._all = dict(json.loads(self._path.read_bytes()))
            self.anchor, self.settled = str(self._all[file]["anchor"]), set(self._all[file]["settled"])
            self.borrowed = set(self._all[file]["borrowed"])

    @staticmethod
    def mark(anchor: Commit, commit: Commit, entry: Entry) -> str:
        """Another once the point has been measured anew."""
        return digest([anchor.hash, commit.hash, entry.row.name, entry.log_ratios[:1]])[:12]

    def save(self) -> None:
        self._all[self._file] = {
            "anchor": self.anchor,
            "settled": sorted(self.settled),
            "borrowed": sorted(self.borrowed),
        }
        write_atomically(self._path, json.dumps(self._all))
