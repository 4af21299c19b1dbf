"""Which functions of a package are variants of one another."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from steadybench.hat.package import Package
from steadybench.hat.signature import Function, Layout
from steadybench.hat.values import REFERENCE_OF, describe, lookup, matches, ranges_of, value_names
from steadybench.measure.suite import Json, Point, Subject
from steadybench.plugin.variants import Entrant, Family, has_rivals

ACCERA_HASH = re.compile(r"_[0-9a-f]{16}$")  # after the name, for each schedule of one function


def families(subject: Subject, package: Package, section: Json) -> Iterator[Family]:
    points: dict[str, list[Point]] = defaultdict(list)
    for point in (point for point in subject.points if not point.outcome):
        points[point.case].append(point)
    # A reference is called with every argument, though a setting means nothing to it.
    source = {**subject.source, "settings_of": {name: own[0].params for name, own in points.items()}}
    related = defaultdict(list)
    for function in map(package.function, points):
        related[_bond(function, section)].append(function)
    for (name, _), functions in related.items():
        if patterns := section["variants"].get(name):  # the first that is listed is the baseline
            functions.sort(key=lambda each: [not matches(each.name, own) for own in patterns])
        name = name if len(functions) > 1 or patterns else functions[0].name
        entrants = list(_entrants(functions, points, section))
        is_tuned = any(setting in value_names(each) for each in functions for setting in section["settings"])
        if has_rivals(entrants) or is_tuned:
            yield Family(name, entrants, source)


def _bond(function: Function, section: Json) -> tuple[str, Hashable]:
    """A name, and all else that variants must share. A signature alone does not tell a sum from a product."""
    name = function.name
    shapes = tuple(
        a.extent.shape for a in function.arguments if isinstance(a.extent, Layout) and not a.is_scalar
    )
    for family, patterns in section["variants"].items():
        if any(matches(name, pattern) for pattern in patterns):
            return family, shapes
    reference = lookup(name, section["references"])
    signature = tuple(
        (
            a.name * a.is_scalar,
            a.element.dtype,
            a.passing,
            a.extent if isinstance(a.extent, Layout) else a.extent.term,
        )
        for a in function.arguments
    )
    data = (lookup(name, section["inputs"]), repr(list(ranges_of(function, section["ranges"]).values())))
    title = reference.rpartition(":")[2] if reference else ACCERA_HASH.sub("", name)
    return title, (reference, signature, function.returns and function.returns.dtype, data)


def _entrants(
    functions: Sequence[Function], points: dict[str, list[Point]], section: Json
) -> Iterator[Entrant]:
    """A value that only some of them take is a setting."""
    common = [
        name
        for name in value_names(functions[0])
        if name not in section["settings"] and all(name in value_names(each) for each in functions)
    ]
    referenced = set()
    for function in functions:
        reference = lookup(function.name, section["references"])
        for point in points[function.name]:
            sizes = {name: point.params[name] for name in common}
            shape = describe(sizes)
            # NumPy's time must not stand under a GPU's name, and only the function can size its results.
            if reference and shape not in referenced and not (function.launch or function.output_sizes):
                referenced.add(shape)
                name = f"{reference.rpartition(':')[2]} (reference)"
                own = Point(name, {**sizes, REFERENCE_OF: function.name}, columns={"sizes": shape})
                yield Entrant(own, shape, name, is_added=True)
            settings = describe({name: value for name, value in point.params.items() if name not in common})
            yield Entrant(point, shape, f"{function.name} {settings}".strip())
