"""Answers the questions that the workflow's rules ask.

Finished records stay out of Snakemake's DAG, and a job's output is only a marker. So nothing that Snakemake
does, such as rerunning an edited rule or cleaning up after a failed group, can repeat or delete a measurement.
"""

import functools
import json
import os
import random
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.atomic import write_atomically
from steadybench.files.bundle import launch_command
from steadybench.files.hashing import digest
from steadybench.pipeline import CONFIG_FILES_VARIABLE, OWNER_VARIABLE, RESULTS
from steadybench.pipeline.closing import closing_summary
from steadybench.pipeline.config import MAX_ROUNDS, load_config
from steadybench.pipeline.job import Job, job_file, jobs_folder
from steadybench.pipeline.placement import estimate_s, resource_names
from steadybench.pipeline.plan import Planner
from steadybench.pipeline.registry import LOAD, PLOTS, SUITES, TABLES, enabled_suites, plots_of, with_derived
from steadybench.pipeline.selection import read_merged

WORK = RESULTS / "work"
# On a cluster, jobs estimated at less than this share an allocation, so that queueing does not dominate.
SHORT_JOB_S = 120
JOBS_PER_GROUP = 6


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except BenchmarkError as error:
        print(f"steadybench: {error}", file=sys.stderr)
        raise SystemExit(2) from None


def marker(suite: str, job: str) -> str:
    return f"{jobs_folder(RESULTS)}/{job}.{suite}.done"


class Dag:
    """Only Snakemake's main process plans. On a cluster node, a job knows nothing but its own file."""

    step = shlex.join(launch_command("steadybench.pipeline.steps"))

    def __init__(self, workflow: Any, overrides: Mapping[str, Any]) -> None:
        self._workflow = workflow
        os.environ[OWNER_VARIABLE] = str(os.getpid())
        if workflow.is_main_process:
            files = [
                *workflow.config_settings.configfiles,
                *json.loads(os.environ.get(CONFIG_FILES_VARIABLE, "[]")),
            ]
            with _plain_errors():
                # Under `module`, Snakemake's config files are the importing workflow's.
                own = workflow.modifier.is_main_snakefile()
                self.config = load_config(map(Path, files if own else []), overrides)
        else:
            self.config = {"devices": []}

    @functools.cached_property
    def _planner(self) -> Planner:
        # Planning writes some of the rules' inputs, which Snakemake's cached listing of a folder would miss.
        self._workflow.iocache.deactivate()
        settings = self._workflow.dag_settings  # not yet set while the Snakefile is read
        everything = (LOAD, *SUITES)
        # Told by their outputs, because under `module` the rules may be renamed.
        outputs = {
            str(file)
            for rule in self._workflow.rules
            if rule.name in settings.forcerun
            for file in rule.output
        }
        forced = [suite for suite in everything if any(file.endswith(f".{suite}.done") for file in outputs)]
        return Planner(self.config, RESULTS, everything if settings.forceall else forced)

    @property
    def _executing(self) -> bool:
        return self._workflow.executor_plugin is not None and not self._workflow.dryrun

    def targets(self, _: Any) -> list[str]:
        formats = self.config["plot_formats"]
        plots = [
            f"{plot}.{suffix}"
            for plot in plots_of(with_derived(enabled_suites(self.config)))
            for suffix in formats
        ]
        tables = [f"{table}.csv" for table in with_derived(enabled_suites(self.config))]
        return [str(RESULTS / name) for name in (*tables, *plots, "report.html")]

    def job(self, wildcards: Any) -> Job:
        if self._workflow.is_main_process:
            return self._planner.jobs[wildcards.job]
        return Job.read(RESULTS, wildcards.job)

    def title(self, wildcards: Any) -> str:
        return self.job(wildcards).title

    def attempt(self, wildcards: Any, attempt: int) -> int:
        return attempt

    def earlier(self, wildcards: Any) -> list[str]:
        return [marker(suite, name) for suite, name in self.job(wildcards).after]

    def priority(self, wildcards: Any) -> int:
        """Round 1 of everything, then round 2, each in a seeded shuffle: the intervals must see the drift."""
        job = self.job(wildcards)
        stage = job.round if job.subject.timed else 0
        return 1000 * (MAX_ROUNDS + 1 - stage) + random.Random(f"{job.keys[0]} {job.round}").randrange(1000)

    def group(self, wildcards: Any) -> str | None:
        job = self.job(wildcards)
        if estimate_s(job.subject) > SHORT_JOB_S or "runtime" in job.device.resources:
            return None
        name = f"round{job.round if job.subject.timed else 0}-{digest(vars(job.device))[:6]}"
        self._workflow.group_settings.group_components.setdefault(name, JOBS_PER_GROUP)
        return name

    def resources(self) -> dict[str, Callable[[Any], Any]]:
        """What the job's device asks for, else the profile's default."""
        defaults = self._workflow.resource_settings.default_resources or {}

        def getter(name: str) -> Callable[[Any], Any]:
            fixed = name in defaults and not defaults[name].is_evaluable()
            default = defaults[name].value if fixed else None
            return lambda wildcards: self.job(wildcards).resources.get(name, default)

        return {name: getter(name) for name in resource_names(self.config["devices"])}

    def merge_inputs(self, wildcards: Any) -> list[str]:
        """The pending jobs, and a file that is renewed whenever the table is out of date."""
        trigger = WORK / f"{wildcards.suite}.changed"
        if wildcards.suite not in self._planner.plans:
            with _plain_errors():
                self._plan(wildcards.suite, trigger)
        jobs = self._planner.plans[wildcards.suite].jobs
        return [str(trigger), *(marker(job.subject.suite, job.name) for job in jobs)]

    def _plan(self, suite: str, trigger: Path) -> None:
        known = set(self._planner.jobs)
        plan = self._planner.plan(suite)
        merged = read_merged(RESULTS, suite)
        # A table that could fail the run is merged again, so that a rerun ends the same way.
        settled = merged.get("state") == plan.state and not merged["failures"] and "ok" in merged["statuses"]
        if plan.jobs or not settled or not trigger.exists():
            write_atomically(trigger, str(time.time_ns()))  # Snakemake ignores a mere touch
        if self._executing:
            for name in self._planner.jobs.keys() - known:
                self._planner.jobs[name].write(RESULTS)
            self._write_if_changed(self._selection_file(suite), plan.selection.to_json())

    def _selection_file(self, suite: str) -> Path:
        """Named by its content, so that a second run's plan cannot replace a running one's."""
        return jobs_folder(RESULTS) / f"{suite}-{self._planner.plans[suite].selection.digest}.selection.json"

    def selection(self, wildcards: Any) -> str:
        return str(self._selection_file(wildcards.suite))

    def _write_if_changed(self, path: Path, content: Any) -> str:
        text = json.dumps(content)
        if not path.exists() or path.read_bytes() != text.encode():
            with _plain_errors():
                write_atomically(path, text)
        return str(path)

    def product_inputs(self, wildcards: Any) -> dict[str, Any]:
        """A product is made again when its tables, its code or its settings change."""
        product = (TABLES | PLOTS)[wildcards.name]
        # One that is asked for by name gets its sources even if the config leaves them all out.
        tables = [
            name for name in product.tables if name in with_derived(enabled_suites(self.config))
        ] or product.tables
        settings = self.config[product.section] if product.section else {}
        return self._inputs(
            product.name, product.function, {"tables": tables, "plots": [], "settings": settings}
        )

    def report_inputs(self, _: Any) -> dict[str, Any]:
        recipe = {
            "tables": with_derived(enabled_suites(self.config)),
            "plots": plots_of(with_derived(enabled_suites(self.config))),
        }
        return self._inputs("report", "steadybench.report.page", recipe)

    def _inputs(self, name: str, code: str, recipe: dict[str, Any]) -> dict[str, Any]:
        return {
            "recipe": self._write_if_changed(
                WORK / f"{name}.recipe.json", recipe | {"code": self._planner.keys.code(code)}
            ),
            "tables": [f"{RESULTS}/{table}.csv" for table in recipe["tables"]],
            "plots": [f"{RESULTS}/{plot}.png" for plot in recipe["plots"]],
        }

    def close(self) -> None:
        """Tidy up, print the summary, and exit with status 1 if the run does not count as a success."""
        planner = self._planner
        for job in planner.jobs.values():
            Path(marker(job.subject.suite, job.name)).unlink(missing_ok=True)
            job_file(RESULTS, job.name).unlink(missing_ok=True)
        for suite in planner.plans:
            self._selection_file(suite).unlink(missing_ok=True)
        summary, success = closing_summary(RESULTS, planner.plans, self.config["strict"])
        print(summary, file=sys.stderr)
        if not success:
            raise SystemExit(1)
