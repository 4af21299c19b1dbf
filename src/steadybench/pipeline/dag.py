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
import shutil
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError, warn
from steadybench.files.atomic import write_atomically
from steadybench.files.bundle import launch_command
from steadybench.files.hashing import digest
from steadybench.files.terminal import printable
from steadybench.files.text import read_settings
from steadybench.pipeline import (
    BENCH_VARIABLE,
    CONFIG_FILES_VARIABLE,
    OWNER_VARIABLE,
    RESULTS,
    custom,
    job_file,
)
from steadybench.pipeline.claim import Busy, claimed
from steadybench.pipeline.closing import closing, merged_aside
from steadybench.pipeline.config import MAX_ROUNDS, load_config
from steadybench.pipeline.forecast import Task
from steadybench.pipeline.found import for_run
from steadybench.pipeline.given import as_typed_in
from steadybench.pipeline.internals import Jobs, Snakemake, measured_input
from steadybench.pipeline.merge import read_made
from steadybench.pipeline.placement import for_attempt, is_short, load_device, resource_names
from steadybench.pipeline.plan import Planner
from steadybench.pipeline.progress import Progress, shown
from steadybench.pipeline.registry import (
    CONVERT,
    LOAD,
    PLOTS,
    SUITES,
    TABLES,
    enabled_suites,
    plots_of,
    sources,
    with_derived,
)
from steadybench.pipeline.scheduler import check_scheduler, keep_slurm_conf, submit_command_in
from steadybench.records.manifest import manifest_path, save_format_1
from steadybench.records.store import encoded
from steadybench.runner.job import Job

WORK = RESULTS / "work"
SCRATCH = WORK / "scratch"  # what jobs keep for the length of one run
REPORT = RESULTS / "report.html"
WHOLE_MACHINE = 1000  # a timed job takes it all, whatever --cores says
LARGE_LOAD_MB = 4000
JOBS_PER_GROUP = 6  # on a cluster, short jobs share an allocation, so that queueing does not dominate
PATIENCE_S = 2.0  # with a scheduler that does not answer, before the user is told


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
    shutil.rmtree(SCRATCH, ignore_errors=True)
    return stack


def _clear_scratch() -> None:
    """Unless it is another run's."""
    if _claim_folder.cache_info().currsize:
        shutil.rmtree(SCRATCH, ignore_errors=True)


@functools.cache
def _require_scheduler(submit_line: str) -> None:
    """Snakemake would try each job three times, for minutes, before it said anything."""
    if not (command := submit_command_in(submit_line)):
        return
    waiting = "Waiting for the scheduler to answer. Nothing has been submitted yet."
    notice = threading.Timer(PATIENCE_S, print, [waiting], {"file": sys.stderr})
    notice.start()
    try:
        check_scheduler(command)
    except BenchmarkError as error:
        raise BenchmarkError(f"nothing was submitted: {error}") from error
    finally:
        notice.cancel()


def _print_result(text: str) -> None:
    """Whatever the locale can spell, and even under `| head`."""
    with suppress(BrokenPipeError), open(sys.stdout.fileno(), "wb", closefd=False) as stdout:
        stdout.write(f"{text}\n".encode(sys.stdout.encoding, errors="backslashreplace"))


class Dag:
    """Only Snakemake's main process plans. On a cluster node, a job knows nothing but its own file."""

    step = shlex.join(launch_command("steadybench.pipeline.steps"))

    def __init__(self, workflow: Any, overrides: Mapping[str, Any]) -> None:
        self._snakemake = Snakemake(workflow)
        self._snakemake.limit("machine", WHOLE_MACHINE)
        os.environ[OWNER_VARIABLE] = str(os.getpid())
        self.config: dict[str, Any] = {"devices": []}
        self._bench = json.loads(os.environ.pop(BENCH_VARIABLE, "{}"))
        if self._snakemake.is_main_process:
            with _plain_errors():
                self.config = self._load_config(overrides)
            self._snakemake.show_progress(self._progress)
            self._snakemake.after_run(if_idle=self.close, always=_clear_scratch)
        elif self._snakemake.starts_job_steps:
            keep_slurm_conf()

    def _load_config(self, config: Mapping[str, Any]) -> dict[str, Any]:
        own = self._snakemake.config_files
        files = [] if own is None else [*own, *json.loads(os.environ.get(CONFIG_FILES_VARIABLE, "[]"))]
        for path in own or ():
            read_settings(Path(path))  # its limits, before Snakemake's reading of it is walked
        rest, assignments = self._snakemake.split_config(config)
        overrides = self._bench or (rest and as_typed_in(map(Path, self._snakemake.all_config_files), rest))
        return load_config(map(Path, files), overrides, assignments)

    @functools.cached_property
    def _planner(self) -> Planner:
        snakemake = self._snakemake
        if snakemake.executes:
            with _plain_errors():
                _claim_folder()
                save_format_1(RESULTS)
                if not self._bench:
                    custom.remember(self.config)
        forced = [
            suite
            for suite in (LOAD, *SUITES)
            if snakemake.forces_all
            or any(file.endswith(f".{suite}.done") for file in snakemake.forced_outputs)
        ]
        self.config["devices"] = for_run(self.config["devices"], snakemake.is_local, bool(self._bench))
        return Planner(self.config, RESULTS, forced, snakemake.is_local, snakemake.only_describes)

    @property
    def _tables(self) -> list[str]:
        return with_derived(enabled_suites(self.config))

    @property
    def _tables_due(self) -> list[str]:
        """Without those that would have no rows, which only the points can tell."""
        with _plain_errors():
            return with_derived(enabled_suites(self.config), self._planner.asked.has_column)

    def targets(self, _: Any) -> list[str]:
        if self._bench:
            return [job for suite in self.config["suites"] for job in self._markers(suite)]
        plots = [
            f"{plot}.{suffix}" for plot in plots_of(self._tables) for suffix in self.config["plot_formats"]
        ]
        names = (*(f"{table}.csv" for table in self._tables_due), *plots, *self._custom_files, REPORT.name)
        return [str(RESULTS / name) for name in names]

    @functools.cached_property
    def _custom_files(self) -> list[str]:
        wanted = custom.wanted(self.config, self._tables)
        for kind in custom.SECTIONS:
            for name, entry in self.config[kind].items():
                if (kind, name) not in wanted:
                    warn(
                        f"`{kind}.{name}` is left out, as this run makes no {entry['table']}.csv. See `suites`."
                    )
        formats = self.config["plot_formats"]
        return [file for key, entry in wanted.items() for file in custom.files_of(*key, entry, formats)]

    def job(self, wildcards: Any) -> Job:
        if self._snakemake.is_main_process:
            return self._planner.jobs[wildcards.job]
        return Job.read(job_file(RESULTS, wildcards.job))

    def title(self, wildcards: Any) -> str:
        return self.job(wildcards).title

    def attempt(self, wildcards: Any, attempt: int) -> int:
        return attempt

    def machine_share(self, wildcards: Any) -> int:
        """Large models are converted and loaded one at a time, or they might not fit.

        So are all on a cluster, where a group would otherwise ask for the sum of its jobs' cores and memory.
        """
        subject = self.job(wildcards).subject
        if subject.suite not in (CONVERT, LOAD) or subject.home:  # the user's code always runs alone
            return WHOLE_MACHINE
        if not (self._snakemake.is_main_process and self._snakemake.is_local):
            return WHOLE_MACHINE
        return WHOLE_MACHINE // 2 + 1 if subject.memory_mb > LARGE_LOAD_MB else 1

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
        if self._snakemake.only_describes or "runtime" in self._chosen(job) or not is_short(job):
            return None
        # A load is on the plain CPU, whatever it asks for, and Snakemake refuses a group whose words differ.
        words = {name: value for name, value in job.resources.items() if isinstance(value, str)}
        name = f"round{job.round if job.subject.timed else 0}-{digest([vars(job.device), words])[:6]}"
        self._snakemake.size_group(name, JOBS_PER_GROUP, int(job.timeout_s // 60))
        return name

    def _chosen(self, job: Job) -> Mapping[str, Any]:
        """What the user has asked for on this job's behalf."""
        is_load = job.subject.suite in (CONVERT, LOAD) and self.config["devices"]
        return (load_device(self.config["devices"]) if is_load else job.device).resources

    def resources(self) -> dict[str, Callable[[Any, int], Any]]:
        """What the job's device asks for, else the profile's default."""

        def getter(name: str) -> Callable[[Any, int], Any]:
            default = self._snakemake.default_resource(name)

            def value(wildcards: Any, attempt: int) -> Any:
                job = self.job(wildcards)
                asked = job.resources.get(name, default)
                # A conversion does all its work in every attempt.
                attempt = min(attempt, 2) if job.subject.suite == CONVERT else attempt
                return asked if name in self._chosen(job) else for_attempt(name, asked, attempt)

            return value

        return {name: getter(name) for name in resource_names(self.config["devices"])}

    def merge_inputs(self, wildcards: Any) -> list[str]:
        return self._markers(wildcards.suite)

    def _markers(self, suite: str) -> list[str]:
        if suite not in self._planner.plans:
            with _plain_errors():
                self._plan(suite)
        return [marker(job.subject.suite, job.name) for job in self._planner.plans[suite].jobs]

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
            print(printable(line), file=sys.stderr)
        if self._snakemake.executes:
            if due and not self._snakemake.is_local:
                _require_scheduler(self._snakemake.submit_line)
            planner.retire_replaced()
            for job in due:
                # A scheduler may take a marker from an earlier run for this job's success.
                Path(marker(job.subject.suite, job.name)).unlink(missing_ok=True)
                job.write(job_file(RESULTS, job.name))
            write_atomically(WORK / f"{suite}.plan.json", encoded([plan.manifest, code]))
        # A dry run spares the real one the reading of weights, unless that one is under way.
        if self._snakemake.executes or not any(Path(".snakemake/locks").glob("*")):
            planner.asked.hashes.save()
            planner.states.save()

    def _recipe(self, output: str) -> dict[str, Any]:
        """All that a table, a plot or the page is made from, apart from the content of its inputs."""
        path, tables = Path(output), self._tables
        recipe: dict[str, Any]
        if path.parent != RESULTS:
            with _plain_errors():
                entry = custom.entry_of(self.config, path)
            code = ["steadybench.pipeline.chosen"]
            recipe = {"tables": [entry["table"]] * custom.is_ours(entry), "entry": {**entry, "formats": []}}
            if not custom.is_ours(entry):
                recipe["content"] = self._planner.asked.hashes.get(custom.source_of(entry))
        elif path.suffix == ".html":
            code = ["steadybench.report.page", *(name for suite in SUITES.values() for name in suite.answers)]
            own = [f"{kind}/{name}" for kind, name in custom.wanted(self.config, tables) if kind == "plots"]
            recipe = {"tables": self._tables_due, "plots": [*own, *plots_of(tables)]}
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
            if read_made(custom.flattened(Path(output)) if "entry" in recipe else Path(output)) != recipe:
                self._snakemake.force(output)
            names = [
                *(f"{name}.csv" for name in recipe["tables"]),
                *(f"{name}.png" for name in recipe.get("plots", ())),
            ]
            return [str(RESULTS / name) for name in names]

        return tables_and_plots

    @contextmanager
    def _progress(self, jobs: Jobs) -> Iterator[Progress]:
        tasks = {
            name: Task.measuring(self._planner.jobs[wildcards["job"]])
            if "job" in wildcards
            else Task.other(rule, output)
            for name, (rule, wildcards, output) in jobs.items()
            if output
        }
        with shown(progress := Progress(tasks)):
            yield progress

    def close(self) -> None:
        """Tidy up, print the answer, and exit with status 1 if the run does not count as a success."""
        if "_planner" not in vars(self):  # no target was ours
            return
        for name in self._planner.jobs:
            job_file(RESULTS, name).unlink(missing_ok=True)
        plans, strict = self._planner.plans, self.config["strict"]
        if self._bench:
            with _plain_errors(), merged_aside(RESULTS, (plan.manifest for plan in plans.values())) as aside:
                end = closing(RESULTS, plans, strict, aside=aside)
        else:
            current = self._snakemake.current_outputs
            tables = [name for name in (*plans, *TABLES) if str(RESULTS / f"{name}.csv") in current]
            end = closing(RESULTS, tables, strict, REPORT if str(REPORT) in current else None)
        if end.answer and self._bench:
            _print_result(end.answer)
        elif end.answer:
            print(f"\n{end.answer}\n", file=sys.stderr)
        if end.summary:
            print(end.summary, file=sys.stderr)
        made = (Path(file) for file in sorted(self._snakemake.current_outputs))
        own = (path for path in made if path.parent in (RESULTS / kind for kind in custom.SECTIONS))
        faults = dict.fromkeys(filter(None, (read_made(custom.flattened(path)).get("fault") for path in own)))
        for fault in faults:
            print(f"steadybench: {printable(fault)}", file=sys.stderr)
        if faults or not end.success:
            raise SystemExit(1)
