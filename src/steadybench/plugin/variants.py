"""Moves a subject's variants to a paced subject of their own. Its other points stay as they were."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from steadybench.measure.suite import Json, Pacing, Point, Subject
from steadybench.plugin.kinds import Derived, PlanContext
from steadybench.records import contest

METHOD = "steadybench.runner.variants:take_round"
BEST = Derived(
    "best",
    "steadybench.report.best:best_table",
    ("cases", "hat"),
    closing="steadybench.report.best:closing",
    only_with=contest.BASELINE,
)


@dataclass(frozen=True)
class Entrant:
    point: Point
    shape: str
    name: str  # no other of its shape has it
    is_added: bool = False  # a reference that is timed only to be measured against


@dataclass(frozen=True)
class Family:
    name: str
    entrants: Sequence[Entrant]  # at each shape, speed-ups are over an added reference, else the first
    source: Json | None = None  # the subject's, if the builder needs more for these points


def spelt(values: Json) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


def has_rivals(entrants: Sequence[Entrant]) -> bool:
    return any(count > 1 for count in Counter(each.shape for each in entrants if not each.is_added).values())


def arranged(
    context: PlanContext, subjects: Sequence[Subject], families_of: Callable[[Subject], Sequence[Family]]
) -> list[Subject]:
    config = context.config
    if config["pacer"].lower() == "none":
        return list(subjects)
    families = [families_of(subject) for subject in subjects]
    names = _distinct_names(subjects, families)
    pacing = Pacing(0, "", contest.KIND, config["precision"] / 100, config["pacing_budget_s"])
    found = []
    for subject, own in zip(subjects, families, strict=True):
        moved = {id(each.point) for family in own for each in family.entrants}
        if rest := tuple(point for point in subject.points if id(point) not in moved):
            found.append(replace(subject, points=rest))
        if own:
            points = tuple(point for family in own for point in _points(family, next(names), config["pacer"]))
            source = own[-1].source or subject.source
            name = f"{subject.name}, variants"
            found.append(
                replace(subject, name=name, points=points, source=source, pacing=pacing, method=METHOD)
            )
    return found


def _distinct_names(subjects: Sequence[Subject], families: Sequence[Sequence[Family]]) -> Iterator[str]:
    """Two families are never taken for one, even in different files."""
    homes = Counter(name for own in families for name in {family.name for family in own})
    taken: set[str] = set()
    for subject, own in zip(subjects, families, strict=True):
        for family in own:
            name = stem = f"{subject.name}: " * (homes[family.name] > 1) + family.name
            number = 1
            while name in taken:
                name = f"{stem} #{(number := number + 1)}"
            taken.add(name)
            yield name


def _points(family: Family, name: str, pacer: str) -> Iterator[Point]:
    shapes: dict[str, list[Entrant]] = {}
    for each in family.entrants:
        shapes.setdefault(each.shape, []).append(each)
    for shape, entrants in shapes.items():
        entrants.sort(key=lambda each: (pacer not in (each.name, each.point.case), not each.is_added))
        for each in entrants:
            cells = {contest.FAMILY: name, contest.SHAPE: shape, contest.VARIANT: each.name}
            cells[contest.BASELINE] = entrants[0].name
            cells |= {contest.STANDING: contest.REFERENCE} if each.is_added else {}
            yield replace(each.point, columns={**each.point.columns, **cells})
