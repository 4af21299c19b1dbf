"""The `head_to_head` suite: each checkpoint against the config's `baseline`, as live pairs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace

from steadybench.compare.checkpoints import DEFAULT_SUITES, at_longest
from steadybench.compare.settings import DEFAULT_BUDGET_S, DEFAULT_THRESHOLD_PERCENT
from steadybench.errors import BenchmarkError
from steadybench.files.settings import Setting, choice, nearest, percent, positive_number, text
from steadybench.measure.devices import Device
from steadybench.measure.suite import Json, Point, Subject
from steadybench.models import suite as models
from steadybench.models.ablation.columns import sweep_cells
from steadybench.models.needs import estimated
from steadybench.models.variants import NAMING
from steadybench.plugin.kinds import SHARED_MB, Derived, PlanContext, Suite

NAME = "head_to_head"
SETTINGS = {
    "baseline": Setting(None, text, "a checkpoint's name: each other one is timed head to head against it")
}
SECTION = {
    "budget_s": Setting(DEFAULT_BUDGET_S, positive_number, "seconds for each checkpoint, engine and dtype"),
    "threshold": Setting(DEFAULT_THRESHOLD_PERCENT, percent, "percent below which a change counts as none"),
    "points": Setting(
        "longest", choice("longest", "all"), "longest: one prefill and one decode step; all: the whole sweeps"
    ),
}
COLUMNS = (
    *("checkpoint", "baseline", "engine", "dtype", "context", "batch_size"),
    *(
        "ratio",
        "ci_low",
        "ci_high",
        "verdict",
        "threshold_pct",
        "pairs",
        "method",
        "baseline_ms",
        "checkpoint_ms",
    ),
)


def _suites(config: Json) -> Sequence[str]:
    enabled = [name for name in models.NAMES if name in config["suites"]]
    if config[NAME]["points"] == "all":
        return enabled or models.NAMES
    return [name for name in enabled if name in DEFAULT_SUITES] or enabled or DEFAULT_SUITES


def subjects(context: PlanContext, device: Device) -> list[Subject]:
    baseline, section = context.config["baseline"], context.config[NAME]
    if baseline is None:
        raise BenchmarkError(f"the suite `{NAME}` needs `baseline`. Set it to the name of a checkpoint.")
    sides: dict[tuple[str, ...], list[Subject]] = defaultdict(list)
    for suite in (models.PREFILL, models.DECODE, models.BATCH):
        for subject in suite.subjects(context, device) if suite.name in _suites(context.config) else ():
            sides[tuple(subject.columns[name] for name in NAMING)].append(subject)
    names = list(dict.fromkeys(name for name, *_ in sides))
    if baseline not in names:
        raise BenchmarkError(
            f"`baseline`: no checkpoint is named {baseline!r}. Did you mean {nearest(baseline, names)!r}?"
        )
    if names == [baseline]:
        point = Point(NAME, outcome=("skipped", "the baseline is the only checkpoint"))
        return [Subject(NAME, baseline, "", (point,), columns={"baseline": baseline})]
    # A ready-made file has an engine and a dtype of its own, which the baseline may lack.
    first = next(own for (name, *_), own in sides.items() if name == baseline)
    return [
        _estimated(_against(sides.get((baseline, *kind)) or first, own, section), device)
        for (name, *kind), own in sides.items()
        if name != baseline
    ]


def _against(baseline: Sequence[Subject], own: Sequence[Subject], section: Json) -> Subject:
    """Both hold one subject for each suite."""
    pairs = [list(pair) for pair in zip(baseline, own, strict=True)]
    if section["points"] == "longest":
        pairs = [at_longest(pair) for pair in pairs]
    points = tuple(
        replace(point, outcome=point.outcome or (other.outcome and _of_baseline(*other.outcome)))
        for first, second in pairs
        for other, point in zip(first.points, second.points, strict=True)
    )
    a, b = pairs[0]
    return Subject(
        suite=NAME,
        name=f"{b.name} against {a.columns['checkpoint']}",
        builder=b.builder,
        method="steadybench.compare.head_to_head:take_pairs",
        points=points,
        # The number of points sets the width of each one's interval.
        identity={
            "baseline": a.identity,
            "checkpoint": b.identity,
            "settings": section,
            "points": len(points),
        },
        source={second.suite: [asdict(first), asdict(second)] for first, second in pairs},
        columns={
            **{name: b.columns[name] for name in NAMING},
            **sweep_cells(b.columns),
            "baseline": a.columns["checkpoint"],
            "threshold_pct": section["threshold"],
        },
        libraries=tuple(dict.fromkeys((*a.libraries, *b.libraries))),
        code=(a.builder, *a.code, *b.code),
        products=(*a.products, *b.products),
        files={**a.files, **b.files},
        configs=(*a.configs, *b.configs),
        rounds=1,
    )


def _estimated(subject: Subject, device: Device) -> Subject:
    """Both sides are held at once. Each point gets a pair whatever the budget, and the last may overrun it."""
    memory_mb, pass_s = 0, 0.0
    for case in dict.fromkeys(point.case for point in subject.points if point.case in subject.source):
        points = tuple(point for point in subject.points if point.case == case)
        a, b = (
            estimated(replace(Subject.from_json(each), points=points), device)
            for each in subject.source[case]
        )
        memory_mb = max(memory_mb, a.memory_mb + b.memory_mb - SHARED_MB)
        pass_s += (a.seconds_per_point + b.seconds_per_point) * len(points)
    if not memory_mb:
        return subject
    budget_s = subject.identity["settings"]["budget_s"]
    return replace(subject, memory_mb=memory_mb, seconds_per_point=(budget_s + pass_s) / len(subject.points))


def _of_baseline(status: str, note: str) -> tuple[str, str]:
    return status, f"the baseline: {note}"


SUITE = Suite(
    name=NAME,
    subjects=subjects,
    section=SECTION,
    settings=SETTINGS,
    columns=COLUMNS,
    plots=(Derived(NAME, "steadybench.compare.plots:forest_plot"),),
    joins=lambda config: config["baseline"] is not None,
    naming=(*NAMING, "baseline"),
    parameters=("context", "batch_size"),
    answers=("steadybench.compare.answers:answers",),
    paired=True,
    estimate=_estimated,
    rank=15,
)
