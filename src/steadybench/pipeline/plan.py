"""From a config and the stored records to the jobs that are still to run."""

import functools
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from steadybench import __version__
from steadybench.measure.devices import Device
from steadybench.measure.suite import Json
from steadybench.pipeline.assignments import Assignment, Assignments
from steadybench.pipeline.contests import Contests
from steadybench.pipeline.conversions import Conversions
from steadybench.pipeline.merge import files_behind, indexes_of, state_of, table_rows
from steadybench.pipeline.partners import Field
from steadybench.pipeline.placement import job_resources, load_device
from steadybench.pipeline.registry import CALIBRATION, LOAD, PLOTS, SUITES, TABLES, enabled_suites, sources
from steadybench.pipeline.reuse import Missing, Site, stale_rounds
from steadybench.records.index import Index, Round
from steadybench.records.manifest import Manifest, Wanted, other_manifests
from steadybench.records.record import Record
from steadybench.records.retired import retire, retired
from steadybench.records.store import read_records, record_name
from steadybench.report.ratios import UNPACED
from steadybench.runner.job import Job, Run, cells_of, job_name
from steadybench.runner.keys import differences
from steadybench.runner.states import States

MAX_REASONS = 4  # in one line
FLAGGED, STRAYED = "its flagged points", "it has never taken turns with the pacer"


def _flagged(suite: str, wanted: dict[str, list[Wanted]], indexes: dict[str, Index]) -> list[str]:
    """A point that could not be paced would only be timed alone again."""
    rows = table_rows(suite, wanted, indexes, ())
    return [row.wanted.key for row in rows if set(row.cells.get("flags", "").split()) - {UNPACED}]


@dataclass
class SuitePlan:
    manifest: Manifest
    jobs: list[Job]  # its own, and those that it draws on
    state: str  # of the table, before those jobs


@dataclass
class Planner:
    config: Json
    results: Path
    forced: Container[str] = ()  # suites to measure again whatever is stored
    local: bool = True  # whether the jobs will run on this machine
    finished_too: bool = False  # also list the rounds that are stored, as jobs without points
    jobs: dict[str, Job] = field(default_factory=dict)
    plans: dict[str, SuitePlan] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.asked = Assignments(self.config, self.results)
        self._claimed: dict[tuple[str, int], Job] = {}  # equal content under two names is measured once
        self._latest: dict[tuple[str, str, str], tuple[str, Json]] = {}  # each subject's last time and basis
        self._reasons: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._sites: dict[str, tuple[Site, str | None]] = {}
        self._warned: set[str] = set()
        self._again: dict[str, str] = {}  # keys to measure again, and why
        self._changes: dict[str, str] = {}  # keys with stale rounds, and why
        self._replaced: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))  # by force
        self.states = States(self.results)
        self._conversions = Conversions(self.config, self.asked.hashes.known)

    @functools.cached_property
    def _run(self) -> Run:
        return Run.begin()

    def plan(self, suite: str) -> SuitePlan:
        if suite not in self.plans and (cause := self.asked.withheld(suite)):
            self._keep(suite, cause)
        if suite not in self.plans:
            groups = self._groups(suite)
            again = self.config["remeasure"] == "flagged"
            stale: dict[str, list[str]] = {}
            indexes = {
                name: self._index(name, group, again, stale) for name, group in groups.items() if group
            }
            timed = [each for name in groups.keys() - {LOAD} for each in groups[name]]
            idle = {id(each.needs) for each in timed} - {
                id(each.needs) for each in timed if not self._owner(each)
            }
            jobs: dict[str, Job] = {}
            wanted: dict[str, list[Wanted]] = {}
            for name in indexes:
                fields = self._fields(name, groups[name], indexes)
                if again and name not in (LOAD, CALIBRATION):
                    own = [row for each in groups[name] for row in self._rows(name, each, indexes, fields)]
                    self._again |= dict.fromkeys(_flagged(name, wanted | {name: own}, indexes), FLAGGED)
                for each_field in fields.values():
                    self._again |= dict.fromkeys(each_field.strays(indexes[name]), STRAYED)
                for each in groups[name]:
                    if each.subject.suite == name and not (self._owner(each) or id(each) in idle):
                        jobs |= {job.name: job for job in self._jobs(each, indexes, fields)}
                wanted[name] = [
                    row for each in groups[name] for row in self._rows(name, each, indexes, fields)
                ]
            products = [product for product in (TABLES | PLOTS).values() if sources(product, [suite])]
            manifest = Manifest(
                suite,
                wanted,
                list(SUITES[suite].columns),
                list(SUITES[suite].naming),
                {product.section: self.config[product.section] for product in products if product.section},
                stale=stale,
                others={
                    path.name: self.asked.hashes.get(path) for path in other_manifests(self.results, suite)
                },
            )
            self.plans[suite] = SuitePlan(
                manifest, list(jobs.values()), state_of(manifest, files_behind(manifest, indexes))
            )
        return self.plans[suite]

    def _keep(self, suite: str, cause: str) -> None:
        """Plans the table as its manifest has it, if there is one."""
        self._reasons[suite, f"nothing is measured: {cause}"].add("its stored rows stay")
        if manifest := next((each for each in self.asked.manifests if each.suite == suite), None):
            manifest = replace(manifest, records=[], dropped=[], written_at="")
            files = files_behind(manifest, indexes_of(manifest, self.results))
            self.plans[suite] = SuitePlan(manifest, [], state_of(manifest, files))

    def _index(
        self, suite: str, group: list[Assignment], with_results: bool, stale: dict[str, list[str]]
    ) -> Index:
        """Of the rounds that count. Adds to `stale`."""
        index = Index(self._records(suite), {key for each in group for key in each.keys}, with_results)
        index = index.without(retired(self.results, suite))
        found: dict[str, list[str]] = defaultdict(list)
        for key, stored, cause in stale_rounds(index, self.states):
            found[record_name(stored.file)].append(key)
            self._changes[key] = cause
        stale |= found
        for each in filter(self._is_forced, group):
            for key in each.keys if not self._owner(each) else ():
                for stored in self._site_of(each).own(index.rounds(key)):
                    self._replaced[suite][record_name(stored.file)].add(key)
        return index.without({name: set(keys) for name, keys in found.items()})

    def retire_replaced(self) -> None:
        """Call it once the jobs planned so far are really to run."""
        for suite, rounds in self._replaced.items():
            retire(self.results, suite, self._run.id, {name: sorted(keys) for name, keys in rounds.items()})

    def new_reasons(self) -> list[str]:
        """A line for each cause of measuring again, or of not measuring, since the last call."""
        reasons, self._reasons = self._reasons, defaultdict(set)
        return [
            f"{suite}: {min(names) if len(names) == 1 else f'{len(names)} subjects'}: {reason}"
            for (suite, reason), names in reasons.items()
        ]

    def _records(self, suite: str) -> Iterator[tuple[Path, Record]]:
        for path, record in read_records(self.results, suite, warning=suite not in self._warned):
            name = (suite, record.subject, record.device["name"])
            if record.points and record.points[-1].measured_at > self._latest.get(name, ("",))[0]:
                self._latest[name] = (
                    record.points[-1].measured_at,
                    record.basis or {"release": record.steadybench},
                )
            yield path, record
        self._warned.add(suite)

    def _site(self, device: Device) -> tuple[Site, str | None]:
        if device.name not in self._sites:
            site = Site.local(device) if self.local else Site(device)
            self._sites[device.name] = site, site.other_owner(self.results) if self.local else None
        return self._sites[device.name]

    def _owner(self, assignment: Assignment) -> str | None:
        """Why nothing may be measured here under this device's name."""
        owner = assignment.subject.suite != LOAD and self._site(assignment.device)[1]
        advice = "To measure here, give this machine's device another name"
        return (
            f"not measured here: the device {assignment.device.name} is {owner}. {advice}" if owner else None
        )

    def _groups(self, suite: str) -> dict[str, list[Assignment]]:
        """By the suite that keeps their records, each after those that it draws on."""
        own, groups = self.asked.of(suite), {}
        for lender in dict.fromkeys(each.subject.suite for each in own if each.subject.suite != suite):
            lent = [each for each in own if each.subject.suite == lender]
            # Its whole table where that has these rows, since a paced row rests on the others.
            whole = self.asked.of(lender) if lender in enabled_suites(self.config) else []
            covered = {key for each in whole for key in each.keys}
            groups[lender] = whole if all(covered.issuperset(each.keys) for each in lent) else lent
        loads = {id(each.needs): each.needs for each in own if each.needs}
        groups = {LOAD: list(loads.values()), **groups, suite: own}
        return groups | ({CALIBRATION: self.asked.of(CALIBRATION)} if self.config["calibrate"] else {})

    def _fields(self, suite: str, group: list[Assignment], indexes: dict[str, Index]) -> dict[str, Field]:
        """By device."""

        def standing(each: Assignment, key: str) -> list[Round]:
            index = indexes[each.subject.suite]
            due = self._missing(each, key, index).rounds
            return (
                [] if due else [found for found in index.standing(key, each.rounds) if found.status == "ok"]
            )

        able: dict[str, tuple[list[Assignment], list[Assignment]]] = defaultdict(lambda: ([], []))
        for each in group:
            runs = not all(point.outcome for point in each.subject.points)
            if (
                each.subject.pacing
                and runs
                and not (each.needs and self._is_declined(each.needs, indexes[LOAD]))
            ):
                able[each.device.name][each.subject.suite != suite].append(each)
        kind = Contests if any(each.has_variants for each in group) else Field
        return {device: kind(own, standing, lent) for device, (own, lent) in able.items()}

    def _rows(
        self, suite: str, assignment: Assignment, indexes: dict[str, Index], fields: dict[str, Field]
    ) -> Iterator[Wanted]:
        subject, needs = assignment.subject, assignment.needs.keys if assignment.needs else []
        lender, field = subject.suite if subject.suite != suite else None, fields.get(assignment.device.name)
        for key, point in zip(assignment.keys, subject.points, strict=True):
            outcome, cells = point.outcome, cells_of(subject, point, assignment.device)
            if reason := self._owner(assignment):
                outcome = outcome or (None if indexes[subject.suite].rounds(key) else ("skipped", reason))
                self._reasons[subject.suite, reason].add(subject.name)
            cells |= {"case": suite} if lender else {}
            pacer = field.pacer_of(point) if field else None
            yield Wanted(
                key, dict(point.params), point.mode, cells, assignment.rounds, needs, outcome, pacer, lender
            )

    def _is_declined(self, load: Assignment, index: Index) -> bool:
        """Whether the load has already ruled out everything that needs it."""
        return any(
            point.outcome
            or ((key, 1) not in self._claimed and any(last.status != "ok" for last in index.rounds(key)[-1:]))
            for key, point in zip(load.keys, load.subject.points, strict=True)
        )

    def _is_forced(self, assignment: Assignment) -> bool:
        return assignment.subject.suite in self.forced or bool(assignment.needs and LOAD in self.forced)

    def _site_of(self, assignment: Assignment) -> Site:
        return self._site(assignment.device)[0] if assignment.subject.suite != LOAD else self._load_site

    def _missing(self, assignment: Assignment, key: str, index: Index) -> Missing:
        again = self._again.get(key)
        forced = bool(again) or self._is_forced(assignment)
        found = self._site_of(assignment).missing(index, key, assignment.rounds, forced)
        if reason := again or (len(found.rounds) == assignment.rounds and self._changes.get(key)):
            return replace(found, reason=reason)
        return found

    def _jobs(self, assignment: Assignment, indexes: dict[str, Index], fields: dict[str, Field]) -> list[Job]:
        subject, index = assignment.subject, indexes[assignment.subject.suite]
        if assignment.needs and self._is_declined(assignment.needs, indexes[LOAD]):
            return []
        missing = {
            key: self._missing(assignment, key, index)
            for key, point in zip(assignment.keys, subject.points, strict=True)
            if not point.outcome
        }
        if subject.pacing and any(found.rounds for found in missing.values()):
            partners = fields[assignment.device.name].partners(assignment)
            pacing = replace(
                subject.pacing, partners=partners, rounds=max(len(found.rounds) for found in missing.values())
            )
            assignment = replace(assignment, subject=replace(subject, pacing=pacing))
        listed = []
        for number in range(1, assignment.rounds + 1):
            due = {
                key: found
                for key, found in missing.items()
                if number in found.rounds and (key, number) not in self._claimed
            }
            if due and not self._is_forced(assignment):
                self._explain(assignment, due, index)
            if due or (missing and self.finished_too):
                listed.append(self._job(assignment, due, number, index))
        return listed + [
            self._claimed[key, number] for key, found in missing.items() for number in found.rounds
        ]

    @functools.cached_property
    def _load_site(self) -> Site:
        return Site.local(Device()) if self.local else Site(Device())

    def _explain(self, assignment: Assignment, due: dict[str, Missing], index: Index) -> None:
        subject = assignment.subject
        causes = sorted({found.reason for found in due.values() if found.reason})
        latest = self._latest.get((subject.suite, subject.name, assignment.device.name))
        if latest and not any(map(index.ever, assignment.keys)):
            old = latest[1]
            release = f"steadybench {old.get('release')} -> {__version__}"
            causes = [release] if "release" in old else differences(old, assignment.basis)
        if causes:
            more = f"; and {len(causes) - MAX_REASONS} more" * (len(causes) > MAX_REASONS)
            self._reasons[subject.suite, f"measuring again: {'; '.join(causes[:MAX_REASONS])}{more}"].add(
                subject.name
            )

    def _job(self, assignment: Assignment, due: dict[str, Missing], number: int, index: Index) -> Job:
        name = job_name(assignment.subject, assignment.device, number, assignment.namesakes)
        if name in self.jobs:
            return self.jobs[name]
        points = dict(zip(assignment.keys, assignment.subject.points, strict=True))
        subject = replace(assignment.subject, points=tuple(points[key] for key in due), needs=None)
        needs = assignment.needs.keys if assignment.needs else []
        awaited = [key for key in needs if (key, 1) in self._claimed]
        slots = [
            *((key, 1) for key in awaited),
            *((key, earlier) for key in due for earlier in range(1, number)),
        ]
        after = {(job.subject.suite, job.name) for job in map(self._claimed.get, slots) if job}
        if self.finished_too:
            before = (assignment, number - 1) if number > 1 else (assignment.needs, 1)
            after |= {(job.subject.suite, job.name) for job in self._listed(*before)}
        suite, timeout_s = SUITES.get(subject.suite), self.config["timeout_s"]
        placed = load_device(self.config["devices"]) if subject.suite == LOAD else assignment.device
        partners = [each.subject for each in subject.pacing.partners] if subject.pacing else []
        converting = self._conversions.before([subject, *partners], self._run) if due else []
        self.jobs |= {job.name: job for job in converting}
        after |= {(job.subject.suite, job.name) for job in converting}
        job = self.jobs[name] = Job(
            *(name, self._run, subject, assignment.device, number, assignment.basis, list(due)),
            generations=[found.generation for found in due.values()],
            revisions=[max((each.revision + 1 for each in index.ever(key)), default=0) for key in due],
            variables=self.states.variables,
            columns=list(suite.columns if suite else ()),
            naming=list(suite.naming if suite else ()),
            timeout_s=timeout_s,
            needs=needs,
            after=sorted(after),
            awaited=awaited,
            hashes=self.asked.hashes.known(path for each in (subject, *partners) for path in each.files),
            resources=job_resources(subject, placed, timeout_s),
        )
        self._claimed |= {(key, number): job for key in due}
        return job

    def _listed(self, assignment: Assignment | None, number: int) -> list[Job]:
        name = assignment and job_name(assignment.subject, assignment.device, number, assignment.namesakes)
        return [self.jobs[name]] if name and name in self.jobs else []
