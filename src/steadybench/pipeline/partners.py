"""Whom each paced job takes turns with.

A subject takes the pacer, and the runner-up if that breaks. The pacer takes one of its own points, which steadies
its curve. A pacer that is new beside stored results takes one of those instead, so that their ratios carry over.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from steadybench.measure.suite import Pacing, Partner, Point
from steadybench.pipeline.assignments import Assignment
from steadybench.records.index import Round

CANDIDATES = 2


def _points(assignment: Assignment) -> Iterator[tuple[str, Point]]:
    return zip(assignment.keys, assignment.subject.points, strict=True)


def _pacing(assignment: Assignment) -> Pacing:
    assert assignment.subject.pacing is not None
    return assignment.subject.pacing


def _partner(assignment: Assignment, offered: Sequence[tuple[str, Point]], named: bool = True) -> Partner:
    subject = replace(assignment.subject, points=tuple(point for _, point in offered), needs=None)
    return Partner(subject, [key for key, _ in offered], _pacing(assignment).name if named else "")


@dataclass
class Field:
    """The paced subjects of one suite on one device that can run."""

    assignments: Sequence[Assignment]
    standing: Callable[[Assignment, str], Sequence[Round]]  # a key's good rounds; none if it is due
    lent: Sequence[Assignment] = ()  # their points that another suite measures

    def __post_init__(self) -> None:
        self.assignments = sorted(self.assignments, key=lambda each: _pacing(each).rank)
        self._pacers = {
            Pacing.label(point): (key, _pacing(pacer).name)
            for pacer in self.assignments[:1]
            for key, point in _points(pacer)
        }

    def pacer_of(self, point: Point) -> tuple[str, str] | None:
        """The key of the pacer's same point, and its name."""
        return self._pacers.get(Pacing.label(point))

    def partners(self, assignment: Assignment) -> list[Partner]:
        found: list[Partner] = []
        for candidate in self.assignments[:CANDIDATES]:
            if candidate.keys == assignment.keys:  # itself, or a copy of it
                bridges = self._bridges(assignment) if not found else []
                return [*found, *bridges, self._anchor(candidate)]
            found.append(_partner(candidate, list(_points(candidate))))
        return found

    def _bridges(self, pacer: Assignment) -> list[Partner]:
        open_keys = {Pacing.label(point): key for key, point in _points(pacer)}
        found: list[Partner] = []
        for other in self.assignments:
            offered = []
            for key, point in _points(other):
                own_key, stored = open_keys.get(label := Pacing.label(point)), self.standing(other, key)
                links = {link.key for each in stored for link in each.links}
                if stored and own_key and own_key not in {key, *links}:
                    offered.append((key, point))
                    del open_keys[label]
            found += [_partner(other, offered)] if offered else []
        return found

    def _anchor(self, pacer: Assignment) -> Partner:
        """A point that is already on its curve, if there is one."""
        for each in self.lent:
            if _pacing(each).rank == _pacing(pacer).rank:
                return _partner(each, list(_points(each))[:1], named=False)
        stored = [item for item in _points(pacer) if self.standing(pacer, item[0])]
        return _partner(pacer, (stored or list(_points(pacer)))[:1], named=False)
