"""Whom each paced job takes turns with.

A subject takes the pacer, and the runner-up if that breaks. The pacer takes one of its own points, which steadies
its curve. A pacer that is new beside stored results takes one of those instead, so that their ratios carry over.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from steadybench.measure.suite import Pacing, Partner, Point
from steadybench.pipeline.assignments import Assignment
from steadybench.records.index import Index, Round
from steadybench.stats.pacing import Chains
from steadybench.stats.verdicts import Estimate

CANDIDATES = 2


def keyed_points(assignment: Assignment) -> Iterator[tuple[str, Point]]:
    return zip(assignment.keys, assignment.subject.points, strict=True)


def _pacing(assignment: Assignment) -> Pacing:
    assert assignment.subject.pacing is not None
    return assignment.subject.pacing


def partner_of(assignment: Assignment, offered: Sequence[tuple[str, Point]], named: bool = True) -> Partner:
    subject = replace(assignment.subject, points=tuple(point for _, point in offered), needs=None)
    return Partner(subject, [key for key, _ in offered], subject.name if named else "")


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
            for key, point in keyed_points(pacer)
        }

    def pacer_of(self, point: Point) -> tuple[str, str] | None:
        """The key of the pacer's same point, and its name."""
        return self._pacers.get(Pacing.label(point))

    def origins(self, stored: Mapping[str, Sequence[Round]]) -> dict[str, str]:
        """For each of the `stored` keys, the stored one that its ratio should be traced to."""
        pacers = {key: self.pacer_of(point) for each in self.assignments for key, point in keyed_points(each)}
        return {
            key: pacer[0] for key, pacer in pacers.items() if key in stored and pacer and pacer[0] in stored
        }

    def strays(self, index: Index) -> set[str]:
        """The fewest stored points to measure again so that every ratio can be traced to the pacer.

        Results of separate runs, as of two engines, may never have taken turns with each other.
        """
        stored = {
            key: found
            for each in self.assignments
            for key in each.keys
            if (found := self.standing(each, key))
        }
        every = stored | index.former_pacers((each for found in stored.values() for each in found), stored)
        links = {
            key: {link.key for each in found for link in each.links if link.name}
            for key, found in every.items()
        }
        chains = Chains((key, other, Estimate(0, 0)) for key, others in links.items() for other in others)
        origins = self.origins(stored)
        seen = {key for origin in set(origins.values()) for key in chains.relative_to(origin)}
        strays = set()
        for key in origins:
            if key not in seen:
                seen |= (group := set(chains.relative_to(key)))
                members = [
                    own
                    for own in group & stored.keys()
                    if not any(each.paced and each.paced.gave_up for each in stored[own])
                ]
                # New rounds replace a point's own links, but not the others' links to it.
                strays |= {own for own in members if not links[own]} or set(members)
        return strays

    def partners(self, assignment: Assignment) -> list[Partner]:
        found: list[Partner] = []
        for candidate in self.assignments[:CANDIDATES]:
            if candidate.keys == assignment.keys:  # itself, or a copy of it
                bridges = self._bridges(assignment) if not found else []
                return [*found, *bridges, self._anchor(candidate)]
            found.append(partner_of(candidate, list(keyed_points(candidate))))
        return found

    def _bridges(self, pacer: Assignment) -> list[Partner]:
        open_keys = {Pacing.label(point): key for key, point in keyed_points(pacer)}
        found: list[Partner] = []
        for other in self.assignments:
            offered = []
            for key, point in keyed_points(other):
                own_key, stored = open_keys.get(label := Pacing.label(point)), self.standing(other, key)
                links = {link.key for each in stored for link in each.links}
                if stored and own_key and own_key not in {key, *links}:
                    offered.append((key, point))
                    del open_keys[label]
            found += [partner_of(other, offered)] if offered else []
        return found

    def _anchor(self, pacer: Assignment) -> Partner:
        """A point that is already on its curve, if there is one."""
        for each in self.lent:
            if _pacing(each).rank == _pacing(pacer).rank:
                return partner_of(each, list(keyed_points(each))[:1], named=False)
        stored = [item for item in keyed_points(pacer) if self.standing(pacer, item[0])]
        return partner_of(pacer, (stored or list(keyed_points(pacer)))[:1], named=False)
