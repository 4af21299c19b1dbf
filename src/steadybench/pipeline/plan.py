"""From a config and the stored records to the jobs that are still to run."""

import re
import time
import uuid
from collections.abc import Container
from dataclasses import dataclass, field, replace
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.files.hashing import FileMemo
from steadybench.measure.devices import Device
from steadybench.measure.suite import Json, Subject, require_point_count
from steadybench.pipeline.job import Job, hashes_file
from steadybench.pipeline.keys import Keys
from steadybench.pipeline.placement import job_resources, load_device
from steadybench.pipeline.registry import CALIBRATION, LOAD, SUITES
from steadybench.pipeline.selection import Selection, Wanted
from steadybench.plugin.kinds import PlanContext
from steadybench.records.index import Index
from steadybench.records.store import read_records

MERGE_CODE = "steadybench.pipeline.rows"


@dataclass
class Task:
    """A subject on a device."""

    subject: Subject
    device: Device
    keys: list[str]
    rounds: int
    needs: "Task | None" = None

    def wanted(self) -> list[Wanted]:
        needs = self.needs.keys if self.needs else []
        return [
            Wanted(
                key,
                dict(point.params),
                point.mode,
                {"case": point.case, "device": self.device.name, **self.subject.columns, **point.columns},
                self.rounds,
                needs,
                point.outcome,
            )
            for key, point in zip(self.keys, self.subject.points, strict=True)
        ]


@dataclass
class SuitePlan:
    selection: Selection
    jobs: list[Job]  # its own, and those that it draws on
    state: str  # of the selection before those jobs


@dataclass
class Planner:
    """`forced` names the suites to measure again whatever is stored."""

    config: Json
    results: Path
    forced: Container[str] = ()
    jobs: dict[str, Job] = field(default_factory=dict)
    plans: dict[str, SuitePlan] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._context = PlanContext(self.config, self.results / "work", FileMemo(hashes_file(self.results)))
        self.keys = Keys(self._context.hashes)
        self._run = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
        self._tasks: dict[str, list[Task]] = {}
        self._claimed: dict[tuple[str, int], Job] = {}  # equal content under two names is measured once
        self._warned: set[str] = set()

    def tasks(self, suite: str) -> list[Task]:
        if suite not in self._tasks:
            tasks, count = [], 0
            for device in self.config["devices"]:
                for subject in SUITES[suite].subjects(self._context, device):
                    count += len(subject.points)
                    require_point_count(suite, count)
                    profile = subject.profile or suite in self.config["profile"]
                    tasks.append(self._task(replace(subject, profile=profile), device))
            if not count:
                raise BenchmarkError(
                    f"the config gives the suite `{suite}` nothing to measure. Give it input, or leave it out."
                )
            self._tasks[suite] = tasks
        return self._tasks[suite]

    def _task(self, subject: Subject, device: Device) -> Task:
        needs = self._task(subject.needs, Device()) if subject.needs else None
        rounds = (subject.rounds or self.config["rounds"]) if subject.timed else 1
        return Task(subject, device, self.keys.of(subject, device), rounds, needs)

    def plan(self, suite: str) -> SuitePlan:
        if suite not in self.plans:
            own = self.tasks(suite)
            tasks = {LOAD: [task.needs for task in own if task.needs], suite: own}
            if self.config["calibrate"]:
                tasks[CALIBRATION] = self.tasks(CALIBRATION)
            wanted = {
                name: [row for task in group for row in task.wanted()]
                for name, group in tasks.items()
                if group
            }
            indexes = {name: self._index(name, rows) for name, rows in wanted.items()}
            jobs = {
                job.name: job for name in wanted for task in tasks[name] for job in self._jobs(task, indexes)
            }
            selection = Selection(
                suite, wanted, self.keys.code(MERGE_CODE, *filter(None, [SUITES[suite].export]))
            )
            self.plans[suite] = SuitePlan(selection, list(jobs.values()), selection.state(indexes))
            self._context.hashes.save()
        return self.plans[suite]

    def _index(self, suite: str, rows: list[Wanted]) -> Index:
        records = read_records(self.results, suite, warn=suite not in self._warned)
        self._warned.add(suite)
        return Index(records, {row.key for row in rows}, samples=False)

    def _missing_rounds(self, task: Task, key: str, index: Index) -> list[int]:
        if task.subject.suite in self.forced or (task.needs and LOAD in self.forced):
            return list(range(1, task.rounds + 1))
        entries = {number: index.newest(key, number) for number in range(1, task.rounds + 1)}
        if any(entry and entry.settled and entry.status == "skipped" for entry in entries.values()):
            return []
        return [number for number, entry in entries.items() if entry is None or not entry.settled]

    def _is_declined(self, load: Task, index: Index) -> bool:
        """Whether the load has already ruled out everything that needs it."""
        for key, point in zip(load.keys, load.subject.points, strict=True):
            entry = index.newest(key, 1)
            if point.outcome or ((key, 1) not in self._claimed and entry and entry.status != "ok"):
                return True
        return False

    def _jobs(self, task: Task, indexes: dict[str, Index]) -> list[Job]:
        if task.needs and self._is_declined(task.needs, indexes[LOAD]):
            return []
        points = {
            key: point for key, point in zip(task.keys, task.subject.points, strict=True) if not point.outcome
        }
        missing = {key: self._missing_rounds(task, key, indexes[task.subject.suite]) for key in points}
        for number in range(1, task.rounds + 1):
            keys = [key for key in points if number in missing[key] and (key, number) not in self._claimed]
            if keys:
                subject = replace(task.subject, points=tuple(points[key] for key in keys), needs=None)
                job = self._new_job(task, subject, keys, number)
                self._claimed |= {(key, number): job for key in keys}
        return [self._claimed[key, number] for key in points for number in missing[key]]

    def _new_job(self, task: Task, subject: Subject, keys: list[str], number: int) -> Job:
        needs = [key for key in (task.needs.keys if task.needs else []) if (key, 1) in self._claimed]
        slots = [
            *((key, 1) for key in needs),
            *((key, earlier) for key in keys for earlier in range(1, number)),
        ]
        after = {(job.subject.suite, job.name) for job in map(self._claimed.get, slots) if job}
        slug = re.sub(r"[^A-Za-z0-9_]+", "-", f"{subject.name[:40]}-{task.device.name[:16]}").strip("-")
        name = f"{slug or subject.suite}-r{number}-{self._run}-{len(self.jobs)}"
        timeout_s = self.config["timeout_s"]
        placed = load_device(self.config["devices"]) if subject.suite == LOAD else task.device
        resources = job_resources(subject, placed, timeout_s)
        self.jobs[name] = Job(
            name, subject, keys, task.device, number, timeout_s, sorted(after), needs, resources
        )
        return self.jobs[name]
