"""All that steadybench uses of Snakemake beyond its documented syntax. Check this file against a new release."""

import functools
import logging
import os
import signal
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

from snakemake.common import dict_to_key_value_args
from snakemake.io import ancient, flag, is_flagged
from snakemake.logging import logger
from snakemake.settings.enums import Quietness

_MAY_VANISH = "may_vanish"
_DEFAULT_RATE_LIMIT = (100, 1)  # jobs, in so many seconds
# What Snakemake says of every run and job. Whatever is not listed here still reaches the terminal.
_ROUTINE_EVENTS = {"job_info", "job_started", "job_finished", "progress", "resources_info", "run_info"}
_ROUTINE_MESSAGES = ("Building DAG", "Using shell:", "Group jobs: inactive", "Select jobs", "Elapsed time:")


class Watcher(Protocol):
    def started(self, name: Hashable) -> None: ...

    def ended(self, name: Hashable, success: bool) -> None: ...


# Each job's rule, wildcards and first output, by the name under which a watcher hears of it.
Jobs = Mapping[Hashable, tuple[str, Mapping[str, str], str]]


def measured_input(path: str) -> Any:
    """The planner, not its date, decides if a job is due. If it vanishes, the supervisor says so in its rows."""
    return flag(ancient(path), _MAY_VANISH)


@functools.cache
def _let_inputs_vanish() -> None:
    """Snakemake would end the whole run, though training often deletes its older checkpoints."""
    from snakemake.scheduling.job_scheduler import JobScheduler

    start = JobScheduler.run

    def run(scheduler: Any, jobs: Iterable[Any], executor: Any = None) -> None:
        for job in (member for each in jobs for member in (each.jobs if each.is_group() else [each])):
            job.input[:] = [
                file for file in job.input if not is_flagged(file, _MAY_VANISH) or os.path.exists(file)
            ]
        start(scheduler, jobs, executor)

    JobScheduler.run = run


@functools.cache
def _spare_minutes() -> dict[str, int]:
    """By a group's name: what each of its jobs adds to its `runtime`, but the group needs only once."""
    from snakemake.jobs import GroupJob

    spares: dict[str, int] = {}
    summed = GroupJob.resources.fget

    def resources(group: Any) -> Any:
        is_new, asked = group._resources is None, summed(group)
        if not (is_new and group.groupid in spares):
            return asked
        shorter = group._resources["runtime"] - spares[group.groupid] * (len(group.jobs) - 1)
        group._resources["runtime"] = max(shorter, *(job.resources["runtime"] for job in group.jobs))
        return summed(group)

    GroupJob.resources = property(resources)
    return spares


def _stop_polling(scheduler: Any) -> None:
    """For its rate limit, each job leaves a timer that has all waiting jobs looked at again every second.

    That work would run beside the timed jobs, and the last timer would hold up the exit.
    """
    limiter = scheduler.job_rate_limiter
    if limiter and (limiter.max_jobs, limiter.timespan) == _DEFAULT_RATE_LIMIT:
        scheduler.job_rate_limiter = None


def _tell(watcher: Watcher, scheduler: Any) -> None:
    run, succeed, fail = scheduler.run, scheduler.finish_callback, scheduler.error_callback

    def started(jobs: list[Any], executor: Any = None) -> None:
        for job in jobs:
            watcher.started(job)
        run(jobs, executor)

    def ended(success: bool, job: Any) -> None:
        watcher.ended(job, success)
        (succeed if success else fail)(job)

    scheduler.run = started
    scheduler.finish_callback = functools.partial(ended, True)
    scheduler.error_callback = functools.partial(ended, False)


class Snakemake:
    """Of its properties, only the first four are known while the Snakefile is read."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        _let_inputs_vanish()

    @property
    def is_main_process(self) -> bool:
        return self._workflow.is_main_process

    @property
    def starts_job_steps(self) -> bool:
        """Whether this is the process on a Slurm node that calls `srun`."""
        return not self.is_main_process and "slurm-jobstep" in sys.argv

    @property
    def config_files(self) -> list[str] | None:
        """None under `module`, where they are the importing workflow's."""
        own = self._workflow.modifier.is_main_snakefile()
        return list(self._workflow.config_settings.configfiles) if own else None

    @property
    def all_config_files(self) -> list[str]:
        """With those of `configfile:` lines, and of an importing workflow."""
        return list(self._workflow.configfiles)

    def split_config(self, config: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """(what came from neither `config_files` nor `--config`, the words after `--config`)."""
        settings = self._workflow.config_settings
        if self.config_files is None:
            return dict(config), []
        read = settings.overwrite_config
        rest = {key: value for key, value in config.items() if key not in read or read[key] != value}
        words = list(settings.config_args or ())
        if words == dict_to_key_value_args(settings.config, repr_obj=True):  # Snakemake's API made them up
            return rest | dict(settings.config), []
        return rest, words

    @property
    def only_describes(self) -> bool:
        """As for --dag, --summary and --report."""
        return self._workflow.executor_plugin is None

    @property
    def executes(self) -> bool:
        return not (self.only_describes or self._workflow.dryrun)

    @property
    def is_local(self) -> bool:
        # A dry run takes the executor's place, and leaves only this sign of a cluster's.
        if self._workflow.dryrun:
            return not self._workflow.execution_settings.use_threads
        return self._workflow.local_exec

    @property
    def submit_line(self) -> str:
        """How a cluster's executor submits a job. Empty for one that we do not know."""
        if self._workflow.executor_plugin.name == "slurm":
            return "sbatch"
        return getattr(self._workflow.executor_settings, "submit_cmd", None) or ""

    @property
    def forces_all(self) -> bool:
        return self._workflow.dag_settings.forceall

    @property
    def forced_outputs(self) -> list[str]:
        """Of the rules after -R. Their names would not do, as `module` may change them."""
        names = self._workflow.dag_settings.forcerun
        return [str(file) for rule in self._workflow.rules if rule.name in names for file in rule.output]

    @property
    def current_outputs(self) -> set[str]:
        """Those that this run has made, or has found to be up to date."""
        dag, touched = self._workflow.dag, self._workflow.touch
        jobs = (job for job in dag.jobs if not dag.needrun(job) or (dag.finished(job) and not touched))
        return {str(file) for job in jobs for file in job.output}

    def after_run(self, if_idle: Callable[[], None], always: Callable[[], None]) -> None:
        """`if_idle` stands in for `onsuccess`, which is left out when there was nothing to do."""
        workflow, execute, is_own = self._workflow, self._workflow.execute, self.config_files is not None

        def execute_and_close(**options: Any) -> Any:
            try:
                result = execute(**options)
                idle = result is None and self.executes and not any(workflow.dag.needrun_jobs(False))
                if idle and is_own and not workflow.execution_settings.no_hooks:
                    if_idle()
                return result
            except BrokenPipeError:
                if self.executes:
                    raise
                # As for `-n | head`. Snakemake would print two tracebacks.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                raise SystemExit(128 + signal.SIGPIPE) from None
            finally:
                always()

        workflow.execute = execute_and_close

    def show_progress(self, watch: Callable[[Jobs], AbstractContextManager[Watcher]]) -> None:
        """In place of Snakemake's routine lines, in a local run whose user chose no other output.

        Snakemake's log file keeps them all. Under `module`, the output is the importing workflow's affair.
        """
        workflow, settings = self._workflow, self._workflow.output_settings
        handler = next((each for each in logger.handlers if each.name == "DefaultStreamHandler"), None)
        chosen = settings.verbose or settings.printshellcmds or settings.debug_dag
        quiet = {Quietness.ALL, Quietness.PROGRESS, Quietness.RULES} & set(settings.quiet or ())
        if self.config_files is None:
            return

        def is_local_run() -> bool:
            return self.executes and self.is_local and not workflow.touch

        def is_shown() -> bool:
            return (
                bool(handler)
                and not (chosen or quiet)
                and is_local_run()
                and not workflow.execution_settings.debug
            )

        def is_news(record: logging.LogRecord) -> bool:
            if record.levelno != logging.INFO or not is_shown():
                return True
            message = str(record.msg)
            if message.startswith("Complete log(s):"):
                return any(workflow.dag.needrun_jobs())  # it matters if the run did not get through
            event = getattr(getattr(record, "event", None), "value", None)
            return event not in _ROUTINE_EVENTS and not message.startswith(_ROUTINE_MESSAGES)

        if handler:
            handler.addFilter(is_news)

        from snakemake.scheduling.job_scheduler import JobScheduler

        schedule = JobScheduler.schedule

        def schedule_and_show(scheduler: Any) -> bool:
            if scheduler.workflow is not workflow or not is_local_run():
                return schedule(scheduler)
            _stop_polling(scheduler)
            if not is_shown():
                return schedule(scheduler)
            jobs = {
                job: (job.rule.name, job.wildcards_dict, str(job.output[0]) if job.output else "")
                for job in workflow.dag.needrun_jobs()
            }
            with watch(jobs) as watcher:
                _tell(watcher, scheduler)
                return schedule(scheduler)

        JobScheduler.schedule = schedule_and_show

    def force(self, output: str) -> None:
        """Has the job of `output` run, without touching a file."""
        self._workflow.iocache.deactivate()  # its listing of a folder would miss what planning changes there
        self._workflow.dag.forcefiles.add(output)

    def limit(self, resource: str, amount: int) -> None:
        """Unlike a profile's limit, this survives a user's --resources."""
        self._workflow.register_resource(resource, amount)

    def default_resource(self, name: str) -> Any:
        defaults = self._workflow.resource_settings.default_resources or {}
        return defaults[name].value if name in defaults and not defaults[name].is_evaluable() else None

    def size_group(self, name: str, jobs: int, spare_minutes: int) -> None:
        """Its time limit is the sum of its jobs', with the `spare_minutes` that each has counted once."""
        _spare_minutes()[name] = spare_minutes
        self._workflow.group_settings.group_components.setdefault(name, jobs)
