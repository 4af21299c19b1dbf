"""Which points the config's `profile` names."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.settings import list_of, nearest, text
from steadybench.measure.devices import Device
from steadybench.measure.suite import Json, Point, Subject
from steadybench.plugin.kinds import PlanContext, Suite
from steadybench.plugin.registry import installed, is_plugged_in

NAME = "profile"
MAX_POINTS = 100
_NAMING_KEYS = ("case", "name", "suite", "file")


def _suite_names() -> set[str]:
    found = installed(Suite)
    return {*found.working, *found.broken} - {NAME}


def _entry(value: Any) -> str:
    """A mapping is another way to write the same words."""
    if isinstance(value, Mapping):
        params = value.get("params")
        flat = {**value, **params} if isinstance(params, Mapping) else value
        words = (
            text(own) if key in _NAMING_KEYS else f"{key}={own if isinstance(own, bool) else text(own)}"
            for key, own in flat.items()
            if not (key == "params" and isinstance(own, Mapping))
        )
        value = " ".join(words)
    if isinstance(value, bool):
        raise ValueError("expected the name of a case or a suite; `*` names every case")
    entry = text(text(value).strip())
    return entry.lower() if entry.lower() in _suite_names() else entry


def parse(value: Any) -> list[str]:
    return list_of(_entry, allow_empty=True, split=True)(value)


def entries(config: Json) -> list[str]:
    """A suite's name asks for its kernel times instead."""
    return [entry for entry in config[NAME] if entry not in _suite_names()]


def _runs(suite: Suite, config: Json) -> bool:
    return suite.name in config["suites"] or bool(suite.joins and suite.joins(config))


def namesakes(config: Json) -> list[str]:
    """Of suites that do not run. A user's case may well be called `matmul` or `decode`."""
    suites = installed(Suite).working if config["cases"]["files"] else {}
    named = (
        suites[entry] for entry in config[NAME] if entry in suites and entry not in (NAME, "calibration")
    )
    return [suite.name for suite in named if not _runs(suite, config)]


def _fits(word: str, subject: Subject, point: Point, is_loose: bool) -> bool:
    key, is_setting, value = word.partition("=")
    if is_setting:
        cells = {**subject.columns, **point.columns, **point.params, "mode": point.mode, "case": point.case}
        if key in cells and str(cells[key]).lower() == value.lower():
            return True
    names = map(str, (point.case, subject.suite, subject.name, point.mode, *subject.columns.values()))
    if any(word in (name, name.rpartition("/")[2]) or word.endswith(f"/{name}") for name in names):
        return True
    return fnmatchcase(point.case, word) or (is_loose and word.lower() in point.case.lower())


def _named(entry: str, subjects: Sequence[Subject]) -> set[tuple[int, int]]:
    """The numbers of subjects and points. A case of just that name comes first, and a part of a name last."""
    points = [
        (one, two, own, point) for one, own in enumerate(subjects) for two, point in enumerate(own.points)
    ]
    words = entry.replace(":", " ").split()
    exact = {(one, two) for one, two, _, point in points if point.case == entry}
    strict, loose = (
        {
            (one, two)
            for one, two, own, point in points
            if words and all(_fits(word, own, point, how) for word in words)
        }
        for how in (False, True)
    )
    return exact or strict or loose


def _subjects_of(suites: Sequence[Suite], context: PlanContext, device: Device) -> list[Subject]:
    found: list[Subject] = []
    for suite in suites:  # a plug-in's fault is told in its own table
        with contextlib.suppress(Exception, SystemExit) if is_plugged_in(suite) else contextlib.nullcontext():
            found += [replace(each, suite=suite.name) for each in suite.subjects(context, device)]
    return found


def _unknown(entry: str, subjects: Sequence[Subject]) -> BenchmarkError:
    points = [point for subject in subjects for point in subject.points]
    word = next(iter(entry.replace(":", " ").split()), entry)
    if own := [point for point in points if point.case == word]:
        example = " ".join([word, *(f"{key}={value}" for key, value in own[0].params.items())])
        advice = f"One of its points is {example!r}."
    else:
        advice = f"The nearest is {nearest(word, [*(point.case for point in points), *_suite_names()])!r}."
    unlisted = ((each.name, each.points[0].outcome) for each in subjects if len(each.points) == 1)
    failed = (
        f" {name} failed: {outcome[1]}" for name, outcome in unlisted if outcome and outcome[0] != "skipped"
    )
    return BenchmarkError(f"`{NAME}`: {entry!r} names no case and no suite. {advice}{next(failed, '')}")


def selected(context: PlanContext, device: Device) -> list[Subject]:
    """Among the suites of this run, or else among those that bring their own cases."""
    config = context.config
    able = [suite for suite in installed(Suite).working.values() if suite.timed and not suite.paired]
    running = [suite for suite in able if _runs(suite, config)]
    subjects = _subjects_of(running, context, device)
    spare = [suite for suite in able if suite not in running and suite.backends]
    idle = namesakes(config)
    chosen = {
        (one, two)
        for one, subject in enumerate(subjects)
        for two, point in enumerate(subject.points)
        if subject.suite == "cases" and point.case in idle
    }
    for entry in entries(config):
        if not (found := _named(entry, subjects)):
            subjects, spare = subjects + _subjects_of(spare, context, device), []
            found = _named(entry, subjects)
        if not found:
            raise _unknown(entry, subjects)
        chosen |= found
    if len(chosen) > MAX_POINTS:
        raise BenchmarkError(
            f"`{NAME}` names {len(chosen):,} points, and the limit is {MAX_POINTS}. "
            "Give whole names, or add parameters, as in `relu layout=grid mode=hot_op`."
        )
    return [
        replace(subject, points=points)
        for one, subject in enumerate(subjects)
        if (points := tuple(point for two, point in enumerate(subject.points) if (one, two) in chosen))
    ]
