"""The `profile` suite: other suites' points again, under a profiler and with keys of their own."""

from dataclasses import replace

from steadybench.errors import BenchmarkError
from steadybench.explain import selection
from steadybench.explain.selection import NAME
from steadybench.files.settings import Setting
from steadybench.measure.devices import Device
from steadybench.measure.suite import Json, Point, Subject
from steadybench.plugin.kinds import Derived, PlanContext, Suite

POINT_COLUMNS = ("suite", "subject", "mode", "params")
PART_COLUMNS = ("name", "kind", "own_ms", "share_pct", "calls", "where", "operations")
METHOD = "steadybench.explain.job:take_round"
WORKER_S = 3.0  # for a scheduler's estimate


def _profiled(subject: Subject, workers: int) -> Subject:
    points = tuple(
        replace(
            point,
            columns={
                "mode": point.mode,
                "params": " ".join(f"{key}={own}" for key, own in point.params.items()),
            },
        )
        for point in subject.points
    )
    return replace(
        subject,
        name=f"{subject.suite}-{subject.name}",
        points=points,
        method=METHOD,
        identity={"suite": subject.suite, "workers": workers, **subject.identity},
        source={
            **subject.source,
            NAME: {"suite": subject.suite, "workers": workers, "identity": subject.identity},
        },
        columns={"suite": subject.suite, "subject": subject.name},
        rounds=1,
        profile=False,
        pacing=None,
        seconds_per_point=workers * (subject.seconds_per_point + WORKER_S),
    )


def _idle(name: str) -> Subject:
    """No error, since one config may serve runs with and without that suite."""
    point = Point(name, outcome=("skipped", f"the suite {name} is not in `suites`, and no case has its name"))
    return Subject(name, name, METHOD, (point,))


def _is_asked(config: Json) -> bool:
    return bool(selection.entries(config) or selection.namesakes(config))


def subjects(context: PlanContext, device: Device) -> list[Subject]:
    if not _is_asked(context.config):
        raise BenchmarkError(
            f"`{NAME}` names no case. Give one, as in `{NAME}: unet`, or `cases:matmul` if a suite has its name."
        )
    found = selection.selected(context, device)
    named = {point.case for each in found for point in each.points}
    found += [_idle(name) for name in selection.namesakes(context.config) if name not in named]
    return [_profiled(each, each.rounds or context.config["rounds"]) for each in found]


SUITE = Suite(
    NAME,
    subjects,
    settings={
        NAME: Setting(
            [],
            selection.parse,
            "cases whose time to split by function or layer; a suite's name adds kernel time and a trace to its rows",
        )
    },
    columns=POINT_COLUMNS,
    naming=("suite", "subject"),
    parameters=("mode", "params"),
    plots=(Derived(NAME, "steadybench.explain.plot:own_times"),),
    answers=("steadybench.explain.answers:answers",),
    joins=_is_asked,
    export="steadybench.explain.export:export",
    closing="steadybench.explain.closing:lines",
    timed=False,
    has_parts=True,
    rank=60,
)
