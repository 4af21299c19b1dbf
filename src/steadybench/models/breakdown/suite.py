"""The suite `breakdown`: which points exist, and what identifies each."""

from __future__ import annotations

from dataclasses import replace

from steadybench.files.settings import Schema, Setting, integer, list_of
from steadybench.measure.devices import Device
from steadybench.measure.suite import Point, Subject
from steadybench.models import pacer
from steadybench.models.breakdown import PART_COLUMNS, SUM_COLUMN, WATCHERS
from steadybench.models.needs import estimated
from steadybench.models.suite import DECODE, MAX_BATCH_SIZE, MAX_CONTEXT, SETTINGS
from steadybench.models.variants import NAMING
from steadybench.plugin.kinds import Derived, PlanContext, Suite

NAME = "breakdown"
SECTION: Schema = {
    "contexts": Setting(
        None, list_of(integer(1, MAX_CONTEXT), split=True), "turns the suite on. Unset: those of `decode`"
    ),
    "batch_size": Setting(1, integer(1, MAX_BATCH_SIZE), "sequences in the step"),
}
_WATCHING_S = 2.0  # for a scheduler's estimate


def _estimated(subject: Subject, device: Device) -> Subject:
    steps = estimated(subject, device)
    return replace(steps, seconds_per_point=steps.seconds_per_point + _WATCHING_S)


def _watched(decode: Subject, batch_size: int) -> Subject:
    engine = decode.columns["engine"]
    unable = ("skipped", f"a step of {engine} cannot be split; one of {', '.join(WATCHERS)} can")
    shapes = [{**point.params, "batch_size": batch_size} for point in decode.points]
    points = tuple(
        Point(NAME, shape, columns=shape, outcome=point.outcome or (None if engine in WATCHERS else unable))
        for point, shape in zip(decode.points, shapes, strict=True)
    )
    runs = engine in WATCHERS
    return replace(
        decode,
        suite=NAME,
        builder="steadybench.models.breakdown.builder:build",
        points=points,
        source={**decode.source, NAME: decode.builder},
        code=(decode.builder, *decode.code, *([WATCHERS[engine]] if runs else [])),
        needs=decode.needs if runs else None,
        products=decode.products if runs else (),
    )


def subjects(context: PlanContext, device: Device) -> list[Subject]:
    section = context.config[NAME]
    steps = {"contexts": section["contexts"]} if section["contexts"] else context.config["decode"]
    as_decode = replace(context, config={**context.config, "decode": steps})
    watched = (_watched(subject, section["batch_size"]) for subject in DECODE.subjects(as_decode, device))
    return [_estimated(subject, device) for subject in watched]


SUITE = Suite(
    NAME,
    subjects,
    SECTION,
    SETTINGS,
    ("checkpoint", "engine", "dtype", "context", "batch_size", *PART_COLUMNS, SUM_COLUMN),
    naming=NAMING,
    parameters=("context", "batch_size"),
    plots=(Derived(NAME, "steadybench.models.breakdown.plot:breakdown"),),
    joins=lambda config: config[NAME]["contexts"] is not None,
    arrange=pacer.paced,
    stands_in=DECODE.stands_in,
    estimate=_estimated,
    rank=16,
)
