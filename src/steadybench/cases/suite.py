"""The `cases` suite: one subject for each of the user's files."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from steadybench.cases import sweeps, variants
from steadybench.cases.listing import files_of, list_file
from steadybench.cases.made import MADE, instructions, point_id
from steadybench.files.patterns import distinct_names, place_of
from steadybench.files.settings import Setting, choice, list_of, text
from steadybench.measure.case import MODES
from steadybench.measure.devices import Device
from steadybench.measure.remote import WorkerFailure
from steadybench.measure.suite import Json, Point, Subject
from steadybench.plugin.kinds import Derived, PlanContext, Suite, Target
from steadybench.plugin.variants import BEST, Family, arranged

BUILDER = "steadybench.cases.builder:build"
LISTER = "steadybench.cases.survey:list_cases"
SECTION = {
    "files": Setting(
        [], list_of(text, allow_empty=True), "files, folders or globs: CASES, pytest-benchmark, asv"
    ),
    "modes": Setting(
        list(MODES), list_of(choice(*MODES), split=True), "the modes to time, where a case has them"
    ),
    "params": Setting({}, sweeps.parse_sweeps, "CASE: {PARAM: [values]}, in place of the values in its file"),
}


def subjects(context: PlanContext, device: Device) -> list[Subject]:
    section = context.config["cases"]
    paths = files_of(section["files"], context)
    described = [list_file(path.resolve(), context).get("cases") for path in paths]
    sweeps.require_used(_sweeps(context), list(filter(None, described)), is_whole=all(described))
    return [
        file_subject(path, context, name, section.get("modes", MODES))
        for path, name in zip(paths, distinct_names(paths), strict=True)
    ]


def file_subject(path: Path, context: PlanContext, name: str = "", modes: Sequence[str] = MODES) -> Subject:
    path = path.resolve()
    return _subject(path, list_file(path, context), name or path.name, modes, _sweeps(context))


def _sweeps(context: PlanContext) -> Json:
    return context.config.get("cases", {}).get("params", {})


def _arrange(context: PlanContext, found: Sequence[Subject]) -> list[Subject]:
    def families(subject: Subject) -> list[Family]:
        cases = list_file(Path(subject.source["path"]), context).get("cases", ()) if subject.source else ()
        return variants.families(subject, cases, sweeps.points_of(cases, _sweeps(context)), _columns)

    return arranged(context, found, families)


def _only(config: Json, path: str) -> Json:
    return {**config, "cases": {**config["cases"], "files": [path]}}


def _listed(context: PlanContext, ask: Callable[[Subject, str], Any]) -> Subject:
    """By a worker, since what the file imports may exist only in one side's environment."""
    section = context.config["cases"]
    path = Path(section["files"][0]).resolve()
    try:
        listing = ask(Subject("cases", path.name, BUILDER, (), source={"path": str(path)}), LISTER)
        listing["files"] = {file: context.hashes.get(Path(file)) for file in listing.get("files", ())}
    except WorkerFailure as failure:
        listing = {"outcome": [failure.status, failure.notes]}
    sweeps.require_used(_sweeps(context), [listing.get("cases", ())], is_whole=False)
    return _subject(path, listing, path.name, section["modes"], _sweeps(context))


def _swept(listing: Json, given: Json) -> tuple[list[Json], Json]:
    """The listing's points with the config's values, and how the builder makes those that the file lacks."""
    if not (given and (cases := listing.get("cases"))):
        return listing["points"], {}
    in_file = defaultdict(list)  # one for each mode
    for point in listing["points"]:
        in_file[point_id(point["case"], point["params"])].append(point)
    points, made = list[Json](), dict[str, Json]()
    for each in sweeps.points_of(cases, given):
        how = instructions(name := cases[each.number]["name"], each.base, each.changes)
        points += [{**point, "params": each.label} for point in in_file[how["base"]]]
        made |= {point_id(name, each.label): how} if each.changes else {}
    return points, {MADE: made}


def _subject(path: Path, listing: Json, name: str, modes: Sequence[str], given: Json) -> Subject:
    """The points of one file. If it cannot be imported, that is its only row."""
    if "outcome" in listing:
        point = Point(path.stem, outcome=tuple(listing["outcome"]))
        return Subject("cases", name, BUILDER, (point,), identity={"file": name}, columns={"file": name})
    listed, made = _swept(listing, given)
    points = (
        Point(point["case"], point["params"], point["mode"], _columns(point))
        for point in listed
        if point["mode"] in modes
    )
    modules = {os.path.relpath(file, path.parent): content for file, content in listing["files"].items()}
    return Subject(
        suite="cases",
        name=name,
        builder=BUILDER,
        points=tuple(points),
        identity={"file": place_of(path), "modules": modules},
        source={"path": str(path), **made},
        columns={"file": name},
        libraries=tuple(listing["libraries"]),
        code=tuple(listing.get("code", ())),
        files=listing["files"],
        home=str(path.parent),
    )


def _columns(point: Json) -> Json:
    params = point["params"]
    return {
        **({"group": point["group"]} if point["group"] else {}),  # a test may name its own as it runs
        **point.get("columns", {}),
        "mode": point["mode"],
        "params": " ".join(f"{key}={value}" for key, value in params.items()),
        **{f"param_{key}": value for key, value in params.items() if key != "#"},
    }


SUITE = Suite(
    name="cases",
    subjects=subjects,
    section=SECTION,
    columns=("file", "group", "mode", "params"),
    plots=(Derived("cases", "steadybench.cases.plots:cases_plot"),),
    tables=(BEST,),
    answers=("steadybench.cases.answers:answers", "steadybench.report.page.variants:answers"),
    arrange=_arrange,
    joins=lambda config: bool(config["cases"]["files"]),
    naming=("file",),
    parameters=("mode", "params"),
    target=Target(
        "a file of cases",
        lambda given: given.lower().endswith(".py") and os.path.isfile(given),
        _only,
        _listed,
    ),
    rank=50,
)
