"""`cases.params`: the config's values for a case's params, in place of those in its file."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from steadybench.cases.loading import MAX_POINTS, _label
from steadybench.cases.made import tuples
from steadybench.errors import BenchmarkError
from steadybench.files import numbers
from steadybench.files.hashing import digest
from steadybench.files.settings import list_of, nearest, text
from steadybench.files.terminal import shown
from steadybench.measure.suite import Json

REPEAT = "#"  # the key of a label that tells it from an earlier one
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][-+]?\d{1,2})?")
_KINDS = {
    "int": "whole numbers",
    "float": "numbers",
    "bool": "true or false",
    "str": "text",
    "NoneType": "null",
}
_KINDS |= dict.fromkeys(("tuple", "list"), "lists, each inside the list of values, as in [[64, 64]]")


def _value(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_value(each) for each in value]
    if numbers.has_point_groups(value) and str(value).endswith("000"):
        raise ValueError(f"{value} could be two numbers{numbers.advice(value)}")
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        return int(value) if value.lstrip("-").isdigit() else float(value)
    if value is None or isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise ValueError(f"expected a number, text, true, false or a list, got {shown(value)}")


def _sweep(given: Any) -> Json | list[Json]:
    if isinstance(given, Mapping):
        if empty := [name for name, values in given.items() if values is None]:
            raise ValueError(f"`{empty[0]}` has no values; list some, or remove it")
        return {text(name): list_of(_value, split=True)(values) for name, values in given.items()}
    if isinstance(given, list) and given and all(isinstance(each, Mapping) for each in given):
        if len({frozenset(each) for each in given}) > 1:
            raise ValueError(
                "each entry of a list must give the same params; for a grid, leave out the dashes"
            )
        return [{text(name): _value(value) for name, value in each.items()} for each in given]
    raise ValueError(f"expected params with values, as in {{n: [64, 128]}}, got {shown(given)}")


def parse_sweeps(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise ValueError(
            f"expected cases with params, as in {{matmul: {{n: [64, 128]}}}}, got {shown(given)}"
        )
    found = {}
    for name, sweep in given.items():
        try:
            found[text(name)] = _sweep(sweep)
        except ValueError as error:
            raise ValueError(f"{shown(name)}: {error}") from None
    return found


def _axes(sweep: Json | list[Json]) -> list[list[Json]]:
    """Each holds values that go together. `m=n` gives one value to both."""

    def spread(values: Json) -> Json:
        return {name.strip(): value for key, value in values.items() for name in key.split("=")}

    if isinstance(sweep, list):
        return [list(map(spread, sweep))]
    return [[spread({key: value}) for value in values] for key, values in sweep.items()]


def _applies(key: str, case: Json, names: set[str]) -> bool:
    """A case's name means that case alone."""
    if key in names:
        return bool(key == case["name"])
    return key in (case["group"], case["title"]) or fnmatchcase(case["name"], key)


def require_used(sweeps: Json, files: Sequence[Sequence[Json]], is_whole: bool) -> None:
    """A misspelt name would leave the file's own values in place. If not `is_whole`, it may be another file's."""
    every = [case for cases in files for case in cases]
    names = {case["name"] for case in every}
    for key, sweep in sweeps.items():
        matched = [case for case in every if _applies(key, case, names)]
        if not matched and is_whole:
            hint = f"Did you mean {nearest(key, names)!r}?" if names else "Name its file in `cases.files`."
            raise BenchmarkError(f"`cases.params`: no case or group is named {shown(key)}. {hint}")
        known = list(dict.fromkeys(name for case in matched for name in case["kinds"]))
        for name in (name for axis in _axes(sweep) for name in axis[0] if name not in known):
            if matched and (is_whole or key in names):
                fix = f"It has: {', '.join(known)}." if known else "Give it `params` in its file first."
                raise BenchmarkError(f"`cases.params`: {shown(key)} has no param {shown(name)}. {fix}")


def _as_in_file(case: Json, name: str, value: Any) -> Any:
    """Of the type that the file's values have, so that an equal one keeps its results."""
    if not case["takes_values"]:
        raise BenchmarkError(
            f"`cases.params`: {shown(case['name'])} is written for another tool. Change its params in its file."
        )
    kinds = case["kinds"][name]
    own = [label[name] for label in case["labels"] if name in label]
    if isinstance(value, list):
        fits = "tuple" in kinds or "list" in kinds
        value = tuples(value) if "tuple" in kinds else value
    elif isinstance(value, bool) or value is None:
        fits = type(value).__name__ in kinds or value is None
    elif isinstance(value, str):
        fits = "str" in kinds or value in own or kinds == ["NoneType"]
    elif "int" in kinds and value == int(value):
        fits, value = True, int(value)
    elif "float" in kinds:
        fits, value = True, float(value)
    else:
        fits, value = (True, str(value)) if kinds == ["str"] else (kinds == ["NoneType"], value)
    if not fits:
        wanted = " or ".join(dict.fromkeys(_KINDS[kind] for kind in kinds if kind in _KINDS))
        named = f"the objects that its file names ({', '.join(dict.fromkeys(map(str, own)))})"
        raise BenchmarkError(
            f"`cases.params`: {shown(case['name'])} takes {named if 'object' in kinds else wanted} for "
            f"{name}, not {shown(value)}{numbers.advice(value)}."
        )
    return value


@dataclass(frozen=True)
class Swept:
    """A point of a case: one of the file's, with some values changed."""

    number: int  # of its case
    label: Json
    base: Json  # the label of the file's point
    repeat: int  # which of its case's points that read the same
    changes: Json = field(default_factory=dict)


def points_of(cases: Sequence[Json], sweeps: Json) -> list[Swept]:
    """`cases` are those of one file, as `kinship.describe` has them."""
    names, seen = Counter(case["name"] for case in cases), Counter[str]()
    found: list[Swept] = []
    for number, case in enumerate(cases):
        seen[case["name"]] += 1
        keys = sorted((key for key in sweeps if _applies(key, case, set(names))), key=names.__contains__)
        axes = _own_axes(case, [axis for key in keys for axis in _axes(sweeps[key])])
        namesake = seen[case["name"]] if names[case["name"]] > 1 else 0
        found += itertools.islice(_points(number, case, axes, namesake), MAX_POINTS + 1)
        if len(found) > MAX_POINTS:
            raise BenchmarkError(
                f"`cases.params` makes over {MAX_POINTS:,} points in a file. Use fewer values."
            )
    return found


def _own_axes(case: Json, axes: Sequence[Sequence[Json]]) -> list[list[Json]]:
    """With only the case's params. Of two axes that set one, the later counts."""
    found, free = [], set(case["kinds"])
    for axis in reversed(axes):
        own = ({k: _as_in_file(case, k, v) for k, v in values.items() if k in free} for values in axis)
        found.append(list({repr(values): values for values in own}.values()))
        free -= set(axis[0])
    return [axis for axis in reversed(found) if axis[0]]


def _points(number: int, case: Json, axes: Sequence[Sequence[Json]], namesake: int) -> Iterator[Swept]:
    """A point that the file has too keeps its label. A new one never takes that of another case's point."""
    changed, counts = {name for axis in axes for name in axis[0]}, Counter[str]()
    in_file: dict[tuple[str, int], Json] = {}
    bases: dict[tuple[str, int], tuple[Json, Json]] = {}
    for label in case["labels"]:
        values = {name: value for name, value in label.items() if name != REPEAT}
        counts[same := digest(values)] += 1
        in_file[same, counts[same]] = label
        rest = {name: value for name, value in values.items() if name not in changed}
        bases.setdefault((digest(rest), counts[same]), (label, values))
    for chosen in itertools.product(*axes):
        changes = {name: value for values in chosen for name, value in values.items()}
        labels = {name: _label(value) for name, value in changes.items()}
        for (_, repeat), (base, own) in bases.items():
            if label := in_file.get((digest({**own, **labels}), repeat)) or (not changes and base):
                yield Swept(number, label, label, repeat)
            else:
                mark = {REPEAT: f"{namesake or 1}.{repeat}"} if changes and (namesake or repeat > 1) else {}
                yield Swept(number, {**own, **labels} | mark, base, repeat, changes)
