"""Where a file of cases is imported: which of them do the same work, and what their params are like."""

import itertools
import numbers
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from steadybench.cases.adopted.listed import Adopted
from steadybench.cases.likeness import Likeness
from steadybench.cases.loading import UserPoint
from steadybench.cases.recipe import Recipe
from steadybench.measure.case import BenchmarkCase
from steadybench.records.sound import MAX_NAME_CHARACTERS, text


def _by_case(entries: Iterable[UserPoint]) -> list[list[UserPoint]]:
    found = defaultdict(list)
    for entry in entries:
        found[id(entry.case)].append(entry)
    return list(found.values())


def describe(entries: Sequence[UserPoint]) -> list[dict[str, Any]]:
    """For the planner, which never imports the file. Cases of one `family` may be variants of one another."""
    groups = _by_case(entries)
    cases = [own[0].case for own in groups]
    families = _families(cases)
    members = defaultdict(list)
    for case, family in zip(cases, families, strict=True):
        members[family].append(case)
    titles = {family: text(_title(own), MAX_NAME_CHARACTERS) for family, own in members.items()}
    references = {
        (family, id(case.recipe.reference))
        for case, family in zip(cases, families, strict=True)
        if case.recipe
    }
    declared = {case.variant_of for case in cases}
    found = []
    for case, own, family in zip(cases, groups, families, strict=True):
        recipe, settings = case.recipe, _settings(case, own)
        is_reference = bool(recipe) and (family, id(recipe.function)) in references
        found.append(
            {
                "name": case.name,
                "group": case.group,
                "labels": [entry.label for entry in own],
                "kinds": _kinds(own),
                # A benchmark for another tool gets its params from that tool.
                "takes_values": not isinstance(case, Adopted),
                "family": family,
                "title": titles[family],
                "settings": settings,
                "is_tuned": bool(case.settings or (recipe and any(map(recipe.is_kept_apart, settings)))),
                "is_baseline": (case.name in declared or is_reference) and not settings,
                "reference": _reference_name(recipe),
            }
        )
    return found


def _settings(case: BenchmarkCase, entries: Sequence[UserPoint]) -> list[str]:
    declared = [case.settings] if isinstance(case.settings, str) else list(case.settings)
    names = dict.fromkeys(name for entry in entries for name in entry.params if isinstance(name, str))
    return [name for name in names if name in declared or (case.recipe and case.recipe.is_setting(name))]


def _name_of(function: Any) -> str:
    name = getattr(function, "__name__", "")
    return text(name, MAX_NAME_CHARACTERS) if isinstance(name, str) and name != "<lambda>" else ""


def _reference_name(recipe: Recipe | None) -> str | None:
    """None unless it is worth timing. One that ignores its arguments only recites an answer."""
    reference = recipe and recipe.of_reference
    if not (recipe and reference) or reference.are_all_ignored or reference.is_vacuous:
        return None
    name = _name_of(recipe.reference)
    return f"{name} (reference)" if name not in ("", "reference") else "reference"


def _title(cases: Sequence[BenchmarkCase]) -> str:
    """What the user called the family, else how its names start, else its reference's name, else its first few."""
    names = list(dict.fromkeys(case.name for case in cases))
    recipes = [case.recipe for case in cases if case.recipe] if len(cases) > 1 else []
    groups = {recipe.group for recipe in recipes}
    words = zip(*(re.split(r"(?=[\W_])", name) for name in names), strict=False)
    titles = (
        *(case.variant_of for case in cases),
        *(groups if len(groups) == 1 else ()),
        "".join(own[0] for own in itertools.takewhile(lambda own: len(set(own)) == 1, words)),
        *(name for recipe in recipes if not (name := _name_of(recipe.reference)).startswith("ref")),
    )
    return next(filter(None, titles), " / ".join(names[:3]))


def _kinds(entries: Sequence[UserPoint]) -> dict[str, list[str]]:
    """The types of each param's values, as far as a config can write them."""
    kinds: dict[str, set[str]] = defaultdict(set)
    for name, value in (item for entry in entries for item in entry.params.items()):
        kind = type(value).__name__ if type(value) in (bool, str, tuple, list, type(None)) else "object"
        if isinstance(value, numbers.Real) and kind == "object" and not hasattr(value, "name"):  # no enum
            kind = "int" if isinstance(value, numbers.Integral) else "float"
        kinds[text(name, MAX_NAME_CHARACTERS)].add(kind)
    return {name: sorted(own) for name, own in kinds.items()}


def _families(cases: Sequence[BenchmarkCase]) -> list[int]:
    """For each case, the number of the first one that it is related to."""
    parents = list(range(len(cases)))

    def root(number: int) -> int:
        while parents[number] != number:
            parents[number] = number = parents[parents[number]]
        return number

    for related in (*_by_declaration(cases), *_by_inputs(cases, Likeness())):
        roots = {root(number) for number in related}
        for each in roots:
            parents[each] = min(roots)
    return [root(number) for number in range(len(cases))]


def _by_declaration(cases: Sequence[BenchmarkCase]) -> Iterable[list[int]]:
    found: dict[str, list[int]] = {str(case.variant_of): [] for case in cases if case.variant_of}
    for number, case in enumerate(cases):
        found.get(str(case.variant_of or case.name), []).append(number)
    return found.values()


def _by_inputs(cases: Sequence[BenchmarkCase], likeness: Likeness) -> Iterator[list[int]]:
    """Functions that get the same arguments, and that share a reference.

    A group is no bond: it may hold a sort and a sum. The arguments are looked at last, as they may be large.
    """
    recipes = {n: case.recipe for n, case in enumerate(cases) if case.recipe and not case.variant_of}
    answers = {
        n: likeness(recipe.reference)
        for n, recipe in recipes.items()
        if len(recipes) > 1 and recipe.of_reference and not recipe.of_reference.is_vacuous
    }
    of_function = {id(recipes[number].reference): answer for number, answer in answers.items()}
    shared = defaultdict[Hashable, list[int]](list)
    for number, recipe in recipes.items():
        for answer in {answers.get(number), of_function.get(id(recipe.function))} - {None}:
            shared[answer].append(number)
    for candidates in shared.values():
        alike = defaultdict(list)
        for number in candidates if len(candidates) > 1 else ():
            alike[likeness(recipes[number].inputs), likeness(recipes[number].arguments)].append(number)
        yield from alike.values()
