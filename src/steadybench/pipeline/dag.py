"""Answers the questions that the workflow's rules ask.

The planner decides what is due, by content. A job's output is only a marker, and a run's DAG holds no finished
job. So nothing that Snakemake does, such as rerunning an edited rule or cleaning up after a failed group, can
repeat or delete a measurement.
"""

import functools
import json
import os
import random
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.atomic import write_atomically
from steadybench.files.bundle import launch_command
from steadybench.files.hashing import digest
from steadybench.pipeline import CONFIG_FILES_VARIABLE, OWNER_VARIABLE, RESULTS, job_file
from steadybench.pipeline.claim import Busy, claimed
from steadybench.pipeline.closing import closing_summary
from steadybench.pipeline.config import MAX_ROUNDS, load_config
from steadybench.pipeline.internals import Snakemake, measured_input
from steadybench.pipeline.merge import read_made
from steadybench.pipeline.placement import estimate_s, resource_names
from steadybench.pipeline.plan import Planner
from steadybench.pipeline.registry import (
    LOAD,
    PLOTS,
    SUITES,
    TABLES,
    enabled_suites,
    plots_of,
    sources,
    with_derived,
)
from steadybench.records.manifest import manifest_path, save_format_1
from steadybench.records.store import encoded
from steadybench.runner.job import Job

WORK = RESULTS / "work"
WHOLE_MACHINE = 1000  # a timed job takes it all, and any other job 1, whatever --cores says
# On a cluster, jobs estimated at less than this share an allocation, so that queueing does not dominate.
SHORT_JOB_S = 120
JOBS_PER_GROUP = 6


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except BenchmarkError as error:
        print(f"steadybench: {error}", file=sys.stderr)
        raise SystemExit(1 if isinstance(error, Busy) else 2) from None


def marker(suite: str, job: str) -> str:
    return f"{WORK}/jobs/{job}.{suite}.done"


@functools.cache  # a workflow may import this one twice
def _claim_folder() -> ExitStack:
    """For as long as this process lives."""
    stack = ExitStack()
    stack.enter_context(claimed(RESULTS))
    return stack


class Dag:
    """Only Snakemake's main process plans. On a cluster node, a job knows nothing but its own file."""

    step = shlex.join(launch_command("steadybench.pipeline.steps"))

    def __init__(self, workflow: Any, overrides: Mapping[str, Any]) -> None:
        self._snakemake = Snakemake(workflow)
        self._snakemake.limit("machine", WHOLE_MACHINE)
        os.environ[OWNER_VARIABLE] = str(os.getpid())
        self.config: dict[str, Any] = {"devices": []}
        if self._snakemake.is_main_process:
            files = self._snakemake.config_files
            given = (
                [] if files is None else [*files, *json.loads(os.environ.get(CONFIG_FILES_VARIABLE, "[]"))]
            )
            with _plain_errors():
                self.config = load_config(map(Path, given), overrides)

    @functools.cached_property
    def _planner(self) -> Planner:
        snakemake = self._snakemake
        if snakemake.executes:
            with _plain_errors():
                _claim_folder()
                save_format_1(RESULTS)
        forced = [
            suite
            for suite in (LOAD, *SUITES)
            if snakemake.forces_all
            or any(file.endswith(f".{suite}.done") for file in snakemake.forced_outputs)
        ]
        return Planner(self.config, RESULTS, forced, snakemake.is_local, snakemake.only_describes)

    @property
    def _tables(self) -> list[str]:
        return with_derived(enabled_suites(self.config))

    def targets(self, _: Any) -> list[str]:
        plots = [
            f"{plot}.{suffix}" for plot in plots_of(self._tables) for suffix in self.config["plot_formats"]
        ]
        return [
            str(RESULTS / name)
            for name in (*(f"{table}.csv" for table in self._tables), *plots, "report.html")
        ]

    def job(self, wildcards: Any) -> Job:
        if self._snakemake.is_main_process:
            return self._planner.jobs[wildcards.job]
        return Job.read(job_file(RESULTS, wildcards.job))

    def title(self, wildcards: Any) -> str:
        return self.job(wildcards).title

    def attempt(self, wildcards: Any, attempt: int) -> int:
        return attempt

    def measured_files(self, wildcards: Any) -> list[Any]:
        """The checkpoint, case files, packages or point clouds that the job loads."""
        subject = self.job(wildcards).subject
        return [measured_input(path) for path in (*subject.configs, *subject.files) if os.path.exists(path)]

    def earlier_jobs(self, wildcards: Any) -> list[str]:
        return [marker(suite, name) for suite, name in self.job(wildcards).after]

    def priority(self, wildcards: Any) -> int:
        """Round 1 of everything, then round 2, each in a seeded shuffle: the intervals must see the drift."""
        job = self.job(wildcards)
        stage = job.round if job.subject.timed else 0
        return 1000 * (MAX_ROUNDS + 1 - stage) + random.Random(job.name).randrange(1000)

    def group(self, wildcards: Any) -> str | None:
        job = self.job(wildcards)
        if (
            self._snakemake.only_describes
            or estimate_s(job.subject) > SHORT_JOB_S
            or "runtime" in job.device.resources
        ):
            return None
        name = f"round{job.round if job.subject.timed else 0}-{digest(vars(job.device))[:6]}"
        self._snakemake.size_group(name, JOBS_PER_GROUP)
        return name

    def resources(self) -> dict[str, Callable[[Any], Any]]:
        """What the job's device asks for, else the profile's default."""

        def getter(name: str) -> Callable[[Any], Any]:
            default = self._snakemake.default_resource(name)
            return lambda wildcards: self.job(wildcards).resources.get(name, default)

        return {name: getter(name) for name in resource_names(self.config["devices"])}

    def merge_inputs(self, wildcards: Any) -> list[str]:
        if wildcards.suite not in self._planner.plans:
            with _plain_errors():
                self._plan(wildcards.suite)
        return [marker(job.subject.suite, job.name) for job in self._planner.plans[wildcards.suite].jobs]

    def _plan(self, suite: str) -> None:
        planner, table, known = self._planner, RESULTS / f"{suite}.csv", set(self._planner.jobs)
        plan = planner.plan(suite)
        due = [job for name, job in planner.jobs.items() if name not in known and job.keys]
        code = planner.asked.keys.code.hashes(
            "steadybench.pipeline.merge", SUITES[suite].export or "", timed=False
        )
        made = read_made(table)
        same = (made.get("state"), made.get("code")) == (plan.state, code) and manifest_path(
            RESULTS, suite
        ).exists()
        # A table that could fail the run is merged again, so that a rerun ends the same way.
        if not same or made["failures"] or "ok" not in made["statuses"]:
            self._snakemake.force(str(table))
        for job in due:
            self._snakemake.force(marker(job.subject.suite, job.name))
        for line in planner.new_reasons():
            print(line, file=sys.stderr)
        if self._snakemake.executes:
            for job in due:
                # A scheduler may take a marker from an earlier run for this job's success.
                Path(marker(job.subject.suite, job.name)).unlink(missing_ok=True)
                job.write(job_file(RESULTS, job.name))
            write_atomically(WORK / f"{suite}.plan.json", encoded([plan.manifest, code]))
        # A dry run spares the real one the reading of weights, unless that one is under way.
        if self._snakemake.executes or not any(Path(".snakemake/locks").glob("*")):
            planner.asked.hashes.save()

    def _recipe(self, output: str) -> dict[str, Any]:
        """All that a table, a plot or the page is made from, apart from the content of its inputs."""
        path, tables = Path(output), self._tables
        if path.suffix == ".html":
            code = ["steadybench.report.page", *(name for suite in SUITES.values() for name in suite.answers)]
            recipe: dict[str, Any] = {"tables": tables, "plots": plots_of(tables)}
        else:
            product = (TABLES if path.suffix == ".csv" else PLOTS)[path.stem]
            # One that is asked for by name gets its sources even if the config leaves them all out.
            code, tables = (
                [product.function],
                sources(product, tables) or sources(product, [*SUITES, *TABLES]),
            )
            recipe = {"tables": tables, "settings": self.config[product.section] if product.section else {}}
        return json.loads(
            json.dumps(recipe | {"code": self._planner.asked.keys.code.hashes(*code, timed=False)})
        )

    def recipe(self, wildcards: Any, output: Any) -> str:
        return shlex.quote(json.dumps(self._recipe(output[0])))

    def inputs_of(self, pattern: str) -> Callable[[Any], list[str]]:
        """`pattern` is the rule's output."""

        def tables_and_plots(wildcards: Any) -> list[str]:
            recipe = self._recipe(output := pattern.format(**wildcards))
            if read_made(Path(output)) != recipe:
                self._snakemake.force(output)
            names = [
                *(f"{name}.csv" for name in recipe["tables"]),
                *(f"{name}.png" for name in recipe.get("plots", ())),
            ]
            return [str(RESULTS / name) for name in names]

        return tables_and_plots

    def close(self) -> None:
        """Tidy up, print the summary, and exit with status 1 if the run does not count as a success."""
        for name in self._planner.jobs:
            job_file(RESULTS, name).unlink(missing_ok=True)
        summary, success = closing_summary(RESULTS, self._planner.plans, self.config["strict"])
        print(summary, file=sys.stderr)
        if not success:
            raise SystemExit(1)
