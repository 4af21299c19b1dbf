"""One round of some points of one subject on one device, as a supervisor gets it."""

import json
import os
import re
import subprocess
import time
import uuid
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from steadybench.files.atomic import write_atomically
from steadybench.files.hashing import digest
from steadybench.files.text import read_json
from steadybench.measure.devices import Device
from steadybench.measure.suite import Json, Point, Subject
from steadybench.runner.crew import DEFAULT_TIMEOUT_S
from steadybench.runner.states import variable_digests

MAX_GIT_S = 10


@dataclass(frozen=True)
class Run:
    """What the jobs of one run share."""

    id: str  # unique across runs and machines, so that their records can share a folder
    commit: str | None

    def stem(self, job: str) -> str:
        """Of the job's record and traces."""
        return f"{job}-{self.id}"

    @staticmethod
    def begin() -> "Run":
        return Run(f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}", _commit())


def _commit() -> str | None:
    """Of the repository that holds the current folder."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        said = os.fsdecode(subprocess.run(command, capture_output=True, check=True, timeout=MAX_GIT_S).stdout)
    except (OSError, subprocess.SubprocessError):
        return None
    head = re.search(r"^# branch.oid ([0-9a-f]+)$", said, re.MULTILINE)
    return head and head[1] + "-dirty" * bool(re.search("^[^#]", said, re.MULTILINE))


def job_name(subject: Subject, device: Device, number: int, namesakes: int | str = 0) -> str:
    """The same in every run. The hash tells apart names that differ only in what a file's name cannot hold."""
    slug = re.sub(r"[^A-Za-z0-9_]+", "-", f"{subject.name[:40]}-{device.name[:16]}").strip("-")
    return f"{slug or subject.suite}-r{number}-{digest([subject.suite, subject.name, device.name, namesakes])[:8]}"


def cells_of(subject: Subject, point: Point, device: Device) -> dict[str, Any]:
    """Those of a point's row that are known before measuring."""
    return {"case": point.case, "device": device.name, **subject.columns, **point.columns}


@dataclass
class Job:
    name: str
    run: Run
    subject: Subject
    device: Device
    round: int
    basis: Json
    keys: list[str]  # these two have one for each of the subject's points
    generations: list[int]
    columns: list[str]  # these two are the suite's
    naming: list[str]
    timeout_s: float = DEFAULT_TIMEOUT_S
    needs: list[str] = field(default_factory=list)  # keys of its load points
    after: list[tuple[str, str]] = field(default_factory=list)  # (suite, name) of jobs that must end first
    awaited: list[str] = field(default_factory=list)  # keys that those jobs must have found ok
    hashes: Json = field(default_factory=dict)  # what the planner remembers of its files
    revisions: list[int] = field(default_factory=list)  # one for each point, or none
    variables: dict[str, str] = field(default_factory=variable_digests)  # the planner's
    resources: dict[str, Any] = field(default_factory=dict)  # for a scheduler

    @property
    def title(self) -> str:
        where = f" on {self.device.name}, round {self.round}" if self.subject.timed else ""
        count = f" ({len(self.keys)} point{'s' * (len(self.keys) != 1)})" if self.subject.timed else ""
        return f"{self.subject.suite}: {self.subject.name}{where}{count}"

    def write(self, path: Path) -> None:
        write_atomically(path, json.dumps(asdict(self)))

    @staticmethod
    def read(path: Path) -> "Job":
        data = read_json(path)
        parts = {"subject": Subject.from_json(data["subject"]), "device": Device(**data["device"])}
        return Job(**data | parts | {"run": Run(**data["run"])})
