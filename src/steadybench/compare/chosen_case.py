"""A side that is one case of its file, as in `file.py:f` or `lib.hat:a`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path

from steadybench.compare.points import OTHERS_PARAMS, Comparison, row_for
from steadybench.errors import BenchmarkError
from steadybench.files.settings import nearest
from steadybench.measure.suite import SHARED_CASE, Point, Subject

_CASE_FILE = "steadybench_function.py"


@dataclass(frozen=True)
class ChosenCase:
    name: str
    row: str  # what the sides' cases are called together
    lenders: Sequence[
        tuple[str, str]
    ] = ()  # the other sides' files and cases, whose inputs a function may take

    def of(self, subjects: Sequence[Subject]) -> list[Subject]:
        """Those that have the case, with only its points."""
        narrowed = (
            replace(
                subject,
                points=tuple(point for point in subject.points if point.case == self.name),
                source={**subject.source, SHARED_CASE: self.row},
                identity={**subject.identity, "case": self.name},
            )
            for subject in subjects
        )
        return [subject for subject in narrowed if subject.points]

    def missing(self, target: str, subjects: Sequence[Subject]) -> BenchmarkError:
        known = [point.case for subject in subjects for point in subject.points]
        hint = f"The nearest is `{nearest(self.name, known)}`." if known else "It has none."
        return BenchmarkError(f"{target}: has no function `{self.name}`. {hint}")

    def as_case_file(self, path: str, lenders: Sequence[tuple[str, str]], scratch: Path) -> str:
        """A file whose cases time the plain function of this name."""
        arguments = (
            os.path.realpath(path),
            self.name,
            [(os.path.realpath(file), name) for file, name in lenders],
        )
        file = scratch / "function" / _CASE_FILE
        file.parent.mkdir(exist_ok=True)
        file.write_text(
            f"from steadybench.compare.plain import cases_for\n\nCASES = cases_for{arguments!a}\n"
        )
        return str(file)


def with_others_params(sides: Sequence[Sequence[Subject]]) -> list[list[Subject]]:
    """A case that lacks a param of another side's, such as a tile size, meets it at each of its values."""
    widened = [list(subjects) for subjects in sides]
    for side, other in permutations(range(len(sides)), 2):
        theirs = [row_for(subject, point) for subject in sides[other] for point in subject.points]
        widened[side] = [
            replace(
                subject,
                points=tuple(copy for own in subject.points for copy in _meeting(subject, own, theirs)),
            )
            for subject in widened[side]
        ]
    return widened


def _meeting(subject: Subject, point: Point, theirs: Sequence[Comparison]) -> list[Point]:
    own = row_for(subject, point).params
    agreeing = (
        {name: value for name, value in row.params.items() if name not in own}
        for row in theirs
        if row.mode == point.mode and all(own.get(name, value) == value for name, value in row.params.items())
    )
    lacking = {repr(params): params for params in agreeing}
    if not lacking or repr({}) in lacking:
        return [point]
    earlier = point.columns.get(OTHERS_PARAMS, {})
    return [
        replace(point, columns={**point.columns, OTHERS_PARAMS: earlier | more}) for more in lacking.values()
    ]


def own_words(cause: str) -> str:
    """An error from importing what `as_case_file` wrote, without the mention of that file."""
    return (_CASE_FILE in cause and cause.partition("BenchmarkError: ")[2]) or cause


def split_case(given: str) -> tuple[str, str | None]:
    """The file and the case. A path that exists is whole, whatever colons it holds."""
    if not os.path.exists(os.path.expanduser(given)):
        for colon in reversed([place for place, character in enumerate(given) if character == ":"]):
            if os.path.exists(os.path.expanduser(given[:colon])):
                if not (name := given[colon:].lstrip(":")):
                    raise BenchmarkError(
                        f"{given}: no name follows the colon. Add a function's, or drop the colon."
                    )
                return given[:colon], name
    return given, None
