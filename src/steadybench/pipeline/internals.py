"""All that steadybench uses of Snakemake beyond its documented syntax. Check this file against a new release."""

import functools
import os
from collections.abc import Iterable
from typing import Any

from snakemake.io import ancient, flag, is_flagged

_MAY_VANISH = "may_vanish"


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


class Snakemake:
    """Of its properties, only the first two are known while the Snakefile is read."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        _let_inputs_vanish()

    @property
    def is_main_process(self) -> bool:
        return self._workflow.is_main_process

    @property
    def config_files(self) -> list[str] | None:
        """None under `module`, where they are the importing workflow's."""
        own = self._workflow.modifier.is_main_snakefile()
        return list(self._workflow.config_settings.configfiles) if own else None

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
    def forces_all(self) -> bool:
        return self._workflow.dag_settings.forceall

    @property
    def forced_outputs(self) -> list[str]:
        """Of the rules after -R. Their names would not do, as `module` may change them."""
        names = self._workflow.dag_settings.forcerun
        return [str(file) for rule in self._workflow.rules if rule.name in names for file in rule.output]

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

    def size_group(self, name: str, jobs: int) -> None:
        self._workflow.group_settings.group_components.setdefault(name, jobs)
