"""One round of the missing points of one subject on one device, as the planner hands it to a supervisor."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from steadybench.files.atomic import write_atomically
from steadybench.files.text import read_json
from steadybench.measure.devices import Device
from steadybench.measure.suite import Subject


def jobs_folder(results: Path) -> Path:
    return results / "work" / "jobs"


def job_file(results: Path, name: str) -> Path:
    return jobs_folder(results) / f"{name}.json"


def hashes_file(results: Path) -> Path:
    return results / "work" / "hashes.json"


@dataclass
class Job:
    name: str  # unique across runs and machines, so that their records can share a folder
    subject: Subject
    keys: list[str]  # one for each of the subject's points
    device: Device
    round: int
    timeout_s: float
    after: list[tuple[str, str]]  # (suite, name) of the jobs in this run that must end first
    needs: list[str]  # keys that those jobs must have found ok
    resources: dict[str, Any]

    @property
    def title(self) -> str:
        where = f" on {self.device.name}, round {self.round}" if self.subject.timed else ""
        count = f" ({len(self.keys)} point{'s' * (len(self.keys) != 1)})" if self.subject.timed else ""
        return f"{self.subject.suite}: {self.subject.name}{where}{count}"

    def write(self, results: Path) -> None:
        write_atomically(job_file(results, self.name), json.dumps(asdict(self)))

    @staticmethod
    def read(results: Path, name: str) -> "Job":
        data = read_json(job_file(results, name))
        return Job(
            **data | {"subject": Subject.from_json(data["subject"]), "device": Device(**data["device"])}
        )
