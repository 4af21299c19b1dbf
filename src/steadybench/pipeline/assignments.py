"""What a config asks for: each suite's subjects on each device, with their keys."""

import functools
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.files.hashing import FileMemo
from steadybench.measure.devices import Device
from steadybench.measure.suite import Json, Subject, require_point_count
from steadybench.pipeline.registry import CALIBRATION, LOAD, SUITES, enabled_suites, failed_subject
from steadybench.plugin.kinds import PlanContext
from steadybench.plugin.registry import blame, is_plugged_in
from steadybench.records import contest
from steadybench.records.manifest import Manifest, read_manifests
from steadybench.runner.keys import Keys, point_keys

PACED_METHOD = "steadybench.runner.paced:take_round"


@dataclass
class Assignment:
    """A subject on a device. Each round that it lacks is a job."""

    subject: Subject
    device: Device
    basis: Json
    keys: list[str]
    rounds: int
    namesakes: int  # earlier subjects of this name on this device
    needs: "Assignment | None" = None

    @property
    def has_variants(self) -> bool:
        return _has_variants(self.subject)


def _has_variants(subject: Subject) -> bool:
    return subject.pacing is not None and subject.pacing.kind == contest.KIND


class Assignments:
    def __init__(self, config: Json, results: Path) -> None:
        self.config = config
        self.hashes = FileMemo(results / "work" / "hashes.json")
        self.keys = Keys(self.hashes)
        self._context = PlanContext(config, results / "work", self.hashes, results=results)
        self._results = results
        self._assignments: dict[str, list[Assignment]] = {}
        self._names: Counter[tuple[str, ...]] = Counter()
        self._loads: dict[tuple[str, ...], Assignment] = {}  # which several suites and devices share

    def of(self, suite: str) -> list[Assignment]:
        if suite not in self._assignments:
            found, count = [], 0
            for device in self.config["devices"]:
                for subject in self._subjects(suite, device):
                    count += len(subject.points)
                    require_point_count(suite, count)
                    profile = subject.profile or subject.suite in self.config["profile"]
                    if subject.suite in self.config["cold_l2"]:
                        subject = subject.with_cold_l2(device)
                    if self.config["energy"] is not None:
                        subject = replace(subject, energy=subject.suite in self.config["energy"])
                    method = PACED_METHOD if subject.pacing and not _has_variants(subject) else subject.method
                    found.append(self._assign(replace(subject, profile=profile, method=method), device))
            if not count:
                raise BenchmarkError(
                    f"the config gives the suite `{suite}` nothing to measure. Give it input, or leave it out."
                )
            self._assignments[suite] = found
        return self._assignments[suite]

    def has_column(self, suite: str, name: str) -> bool:
        return any(name in point.columns for each in self.of(suite) for point in each.subject.points)

    @functools.cached_property
    def manifests(self) -> list[Manifest]:
        return read_manifests(self._results)

    @functools.cached_property
    def _absent(self) -> dict[str, str]:
        """What each suite lacks, if stand-ins would take the place of the user's own rows."""
        absent = {
            name: cause
            for name, suite in SUITES.items()
            if suite.stands_in and (cause := suite.stands_in(self.config))
        }
        for name in absent.keys() & set(enabled_suites(self.config)):
            if stored := next((each for each in self.manifests if each.suite == name), None):
                column = SUITES[name].naming[0]
                subjects = SUITES[name].subjects(self._context, self.config["devices"][0])
                if {row.cells.get(column) for row in stored.wanted[name]} - {
                    None,
                    *(each.columns.get(column) for each in subjects),
                }:
                    return absent
        return {}

    def withheld(self, suite: str) -> str | None:
        """Why nothing is to be measured for the suite, and its table is to stay as it was."""
        if suite == CALIBRATION and self._absent.keys() >= set(enabled_suites(self.config)) - {suite}:
            return next(iter(self._absent.values()), None)
        return self._absent.get(suite)

    def _arranged(self, suite: str, device: Device) -> Sequence[Subject]:
        subjects = [replace(each, suite=suite) for each in SUITES[suite].subjects(self._context, device)]
        arrange = SUITES[suite].arrange
        return arrange(self._context, subjects) if arrange else subjects

    def _subjects(self, suite: str, device: Device) -> Sequence[Subject]:
        if cause := self.withheld(suite):
            return [failed_subject(suite, cause, "skipped")]
        if not is_plugged_in(SUITES[suite]):
            return self._arranged(suite, device)
        try:
            subjects = [each for each in self._arranged(suite, device) if each.points]
            json.dumps(list(map(asdict, subjects)))  # as they must be, to reach a worker
        except BenchmarkError as error:
            return [failed_subject(suite, str(error))]
        except (Exception, SystemExit) as error:
            return [failed_subject(suite, blame(f"the suite {suite}", error))]
        return subjects or [failed_subject(suite, "the config gives it nothing to measure", "skipped")]

    def _assign(self, subject: Subject, device: Device) -> Assignment:
        basis = self.keys.basis(subject, device)
        keys, name = point_keys(basis, subject), (subject.suite, subject.name, device.name)
        if (*name, *keys) in self._loads:
            return self._loads[*name, *keys]
        needs = self._assign(replace(subject.needs, suite=LOAD), Device()) if subject.needs else None
        rounds = (subject.rounds or self.config["rounds"]) if subject.timed else 1
        found = Assignment(subject, device, basis, keys, rounds, self._names[name], needs)
        self._names[name] += 1
        if subject.suite == LOAD:
            self._loads[*name, *keys] = found
        return found
