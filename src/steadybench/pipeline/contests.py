"""Whom variants take turns with: the pacer of their own shape, or the one that its stored rows took."""

from collections.abc import Iterator, Mapping, Sequence

from steadybench.measure.suite import Partner, Point
from steadybench.pipeline.assignments import Assignment
from steadybench.pipeline.partners import Field, keyed_points, partner_of
from steadybench.records.contest import VARIANT, by_contest, contest_of
from steadybench.records.index import Round

Member = tuple[str, Point]  # with its key


def _cells(member: Member) -> Mapping[str, object]:
    return member[1].columns


class Contests(Field):
    def __post_init__(self) -> None:
        members = (member for each in self.assignments for member in keyed_points(each))
        self._members = by_contest(members, _cells)

    def _rivals(self, point: Point) -> Sequence[Member]:
        contest = contest_of(point.columns)
        return self._members.get(contest, ()) if contest else ()

    def pacer_of(self, point: Point) -> tuple[str, str] | None:
        rivals = self._rivals(point)
        return (rivals[0][0], rivals[0][1].columns[VARIANT]) if len(rivals) > 1 else None

    def origins(self, stored: Mapping[str, Sequence[Round]]) -> dict[str, str]:
        """A variant that failed has no ratios, so the first that has stands in for it."""
        found: dict[str, str] = {}
        for members in self._members.values():
            keys = [key for key, _ in members if key in stored]
            found |= dict.fromkeys(keys, keys[0]) if keys else {}
        return found

    def partners(self, assignment: Assignment) -> list[Partner]:
        contests = by_contest(keyed_points(assignment), _cells).values()
        offered = [member for members in contests for member in self._in_order(assignment, members)]
        return [partner_of(assignment, offered)]

    def _in_order(self, assignment: Assignment, members: Sequence[Member]) -> Iterator[Member]:
        """The stored ones first, so that a new value joins their ratios and measures nothing else again."""
        stored = {key: found for key, _ in members if (found := self.standing(assignment, key))}
        followed = {link.key for each in next(iter(stored.values()), ()) for link in each.links}
        if len(stored) < len(members):
            yield from sorted(members, key=lambda each: (each[0] not in stored, each[0] not in followed))
