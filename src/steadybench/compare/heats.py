"""Any number of sides, loaded together. One heat gives each two of them a pair, so time grows with the sides."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

from steadybench.compare.live import TURNS_SHARE, Contest, Group, LiveComparison
from steadybench.compare.points import Comparison, Match, match_points
from steadybench.measure.suite import Point, Subject
from steadybench.runner.crew import Unmeasured
from steadybench.runner.loop import Runner
from steadybench.runner.pairs import Heat, heats_by_processes, heats_by_turns

Rows = dict[tuple[int, int], list[Comparison]]  # for each two sides, the earlier as A


def match_sides(sides: Sequence[Sequence[Subject]]) -> tuple[list[Match], Rows]:
    """`match_points` for each two."""
    matches, alone = list[Match](), Rows()
    for a, b in combinations(range(len(sides)), 2):
        shared, alone[a, b] = match_points(sides[a], sides[b])
        matches += [replace(match, sides=(a, b)) for match in shared]
    return matches, alone


def by_sides(matches: Sequence[Match], rows: Sequence[Comparison], alone: Rows) -> Rows:
    """The rows that a comparison gave for `matches`, followed by those of `alone`."""
    found: Rows = {two: [] for two in alone}
    for two, row in zip((match.sides for match in matches for _ in match.points), rows, strict=True):
        found[two].append(row)
    return {two: [*own, *alone[two]] for two, own in found.items()}


class _Field:
    """One point's next heat. A side stays out once it has failed or all its contests are decided."""

    def __init__(self, contests: Sequence[Contest]) -> None:
        self.alive = [contest for contest in contests if contest.readings or contest.open]
        self.sides = tuple(sorted({side for each in contests if each.open for side in each.match.sides}))
        self.contests = [contest for contest in self.alive if set(contest.match.sides) <= set(self.sides)]
        self.apart = any(contest.apart for contest in self.contests)
        self.subjects: dict[int, Subject] = {}
        self.points: dict[int, Point] = {}
        for contest in sorted(self.contests, key=lambda contest: contest.fingerprinted):
            for place, side in enumerate(contest.match.sides):
                self.subjects[side], self.points[side] = contest.match.subjects[place], contest.point(place)

    @property
    def crew(self) -> tuple[object, ...]:
        """Equal for points that the same workers can serve."""
        return self.sides, self.apart, *(id(self.subjects[side]) for side in self.sides)


@dataclass
class LiveHeats(LiveComparison):
    """`run` takes the matches of `match_sides`. Every point of every two sides has its share of the risk."""

    turns_share: float = TURNS_SHARE
    _runners: dict[tuple[int, ...], Runner] = field(default_factory=dict)

    def _groups(self, matches: Sequence[Match]) -> list[Group]:
        memory_mb: dict[int, float] = defaultdict(float)
        for match in matches:
            for side, subject in zip(match.sides, match.subjects, strict=True):
                memory_mb[side] = max(memory_mb[side], subject.memory_mb)
        self._runners[tuple(range(max(memory_mb, default=0) + 1))] = self.runner
        groups = (self._group(match, sum(memory_mb.values())) for match in matches)
        contests = [contest for group in groups for contest in group.contests]
        for contest in contests:  # or the first side could lead by returning noise
            contest.rule = replace(contest.rule, either_way=True)
        return [Group(contests)]

    def _one_pass(self, group: Group, open_points: int) -> None:
        by_point, by_crew = defaultdict(list), defaultdict(list)
        for contest in group.contests:
            by_point[contest.row.name].append(contest)
        fields = [each for each in map(_Field, by_point.values()) if each.sides]
        for each in fields:
            by_crew[each.crew].append(each)
        for alike in by_crew.values():
            heats = list(self._heats(alike, group.passes, self.turns_share * self.budget_s / len(fields)))
            for each, heat in zip(alike, heats, strict=True):
                self._share_out(each, heat)
        for sides, runner in self._runners.items():
            self.runner.installed |= runner.installed
            for place, environment in list(runner.environments.items()):
                self.runner.environments.setdefault(sides[place], environment)
        group.passes += 1

    def _heats(
        self, fields: Sequence[_Field], passes: int, max_turns_s: float
    ) -> Iterator[Heat | Unmeasured]:
        sides = fields[0].sides
        subjects = [
            replace(
                fields[0].subjects[side], points=tuple(each.points[side] for each in fields), profile=False
            )
            for side in sides
        ]
        unchecked = any(not contest.readings for each in fields for contest in each.contests)
        check = unchecked or any(subject.check_every_round for subject in subjects)
        # A runner knows a side by its place in the crew, so fewer sides need one of their own.
        runner = self._runners.setdefault(sides, Runner(self.runner.bench))
        if fields[0].apart:
            return heats_by_processes(runner, subjects, passes % len(sides), check)
        return heats_by_turns(runner, subjects, passes % len(sides), check, max_turns_s)

    def _share_out(self, point: _Field, heat: Heat | Unmeasured) -> None:
        """A side that fails leaves all its contests. The others lose only this heat."""
        if not isinstance(heat, Unmeasured):
            for contest in point.contests:
                a, b = map(point.sides.index, contest.match.sides)
                self._take(contest, heat[a, b])
        elif heat.crowded and not point.apart:
            for contest in point.contests:
                self._take(contest, heat)
        else:
            failures = dict(zip(point.sides, heat.failures, strict=True))
            for contest in point.alive:
                if any(own := [failures.get(side) for side in contest.match.sides]):
                    self._fail(contest, Unmeasured(own))
