"""The `cases` suite: one subject for each of the user's files."""

import os
from collections.abc import Sequence
from pathlib import Path

from steadybench.cases.listing import list_file
from steadybench.files.patterns import distinct_names, find_files
from steadybench.files.settings import Setting, choice, list_of, text
from steadybench.measure.case import MODES
from steadybench.measure.devices import Device
from steadybench.measure.suite import Derived, Json, PlanContext, Point, Subject, Suite

BUILDER = "steadybench.cases.builder:build"
SECTION = {
    "files": Setting([], list_of(text, allow_empty=True), "Python files (or globs) that define CASES"),
    "modes": Setting(
        list(MODES), list_of(choice(*MODES), split=True), "the modes to time, where a case has them"
    ),
}


def subjects(context: PlanContext, device: Device) -> list[Subject]:
    section = context.config["cases"]
    paths = find_files(section["files"], ".py", "cases.files")
    return [
        file_subject(path, context, name, section.get("modes", MODES))
        for path, name in zip(paths, distinct_names(paths), strict=True)
    ]


def file_subject(path: Path, context: PlanContext, name: str = "", modes: Sequence[str] = MODES) -> Subject:
    """The points of one file. If it cannot be imported, that is its only row."""
    path, name = path.resolve(), name or path.name
    listing = list_file(path, context)
    if "outcome" in listing:
        point = Point(path.stem, outcome=tuple(listing["outcome"]))
        return Subject("cases", name, BUILDER, (point,), identity={"file": name}, columns={"file": name})
    points = (
        Point(point["case"], point["params"], point["mode"], _columns(point))
        for point in listing["points"]
        if point["mode"] in modes
    )
    modules = {os.path.relpath(file, path.parent): content for file, content in listing["files"].items()}
    return Subject(
        suite="cases",
        name=name,
        builder=BUILDER,
        points=tuple(points),
        identity={"file": path.name, "modules": modules},
        source={"path": str(path)},
        columns={"file": name},
        libraries=tuple(listing["libraries"]),
        files=listing["files"],
    )


def _columns(point: Json) -> Json:
    params = point["params"]
    return {
        "group": point["group"],
        "mode": point["mode"],
        "params": " ".join(f"{key}={value}" for key, value in params.items()),
        **{f"param_{key}": value for key, value in params.items() if key != "#"},
    }


SUITES = (
    Suite(
        name="cases",
        subjects=subjects,
        section=SECTION,
        columns=("file", "group", "mode", "params"),
        plots=(Derived("cases", "steadybench.cases.plots:cases_plot"),),
        joins=lambda config: bool(config["cases"]["files"]),
    ),
)
