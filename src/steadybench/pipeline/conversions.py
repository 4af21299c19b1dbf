"""The jobs of the rule `convert`: one for each product that a due job needs and that is not there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from steadybench.measure.devices import Device
from steadybench.measure.suite import Json, Point, Product, Subject
from steadybench.pipeline.placement import job_resources, load_device
from steadybench.pipeline.registry import CONVERT
from steadybench.runner.job import Job, Run, job_name
from steadybench.runner.products import lacking

# For a scheduler's estimate. A conversion reads, works on and writes about as much as it holds.
_MB_PER_S = 100


@dataclass
class Conversions:
    config: Json
    known_hashes: Callable[[Sequence[str]], Json]
    _jobs: dict[str, Job] = field(default_factory=dict)  # by folder

    def before(self, subjects: Sequence[Subject], run: Run) -> list[Job]:
        """What must end before a job that loads `subjects`."""
        found = []
        for subject, product in ((each, product) for each in subjects for product in each.products):
            chain: list[Job] = []
            for each in lacking(product):
                if each.folder not in self._jobs:
                    self._jobs[each.folder] = self._job(each, subject, run, chain[-1:])
                chain.append(self._jobs[each.folder])
            found += chain
        return found

    def _job(self, product: Product, owner: Subject, run: Run, after: Sequence[Job]) -> Job:
        subject = Subject(
            *(CONVERT, product.name, "", (Point(CONVERT),)),
            files=owner.files,
            configs=owner.configs,
            timed=False,
            environment=owner.environment,
            memory_mb=product.memory_mb,
            seconds_per_point=product.memory_mb / _MB_PER_S,
            products=(product,),
        )
        key = Path(product.folder).name
        return Job(
            *(job_name(subject, Device(), 1, key), run, subject, Device(), 1, {}, [key], [0], [], []),
            after=[(CONVERT, job.name) for job in after],
            timeout_s=self.config["timeout_s"],
            hashes=self.known_hashes(list(owner.files)),
            resources=job_resources(subject, load_device(self.config["devices"]), self.config["timeout_s"]),
        )
